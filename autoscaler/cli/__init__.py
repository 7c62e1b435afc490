"""Parses the command line, runs operations, and prints their results."""
