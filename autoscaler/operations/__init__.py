"""The command layer: each command and query of the command line and the API, as a typed value."""
