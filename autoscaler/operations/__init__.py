"""Every command and query that an operator can run, whichever way it comes in."""
