"""Holds the built-in filters, one to a file."""
