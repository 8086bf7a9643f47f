"""Mergeable summaries and interval formulas."""
