"""Engines run a step over every batch of a log and merge the summaries."""
