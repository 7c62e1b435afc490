"""From a sender's bytes to alarms."""
