"""Readers: files and frames in, validated batches out."""
