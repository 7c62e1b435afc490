"""Parses senders' messages into alarms."""
