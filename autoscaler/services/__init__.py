"""Wiring and life cycle of the long-running processes."""
