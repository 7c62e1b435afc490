"""Reads, checks and compares fleet files."""
