"""How alarms reach Redis and placement requests reach a filter worker."""
