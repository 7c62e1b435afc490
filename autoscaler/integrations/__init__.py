"""Calls outside systems other than drivers: node hooks and metric sources."""
