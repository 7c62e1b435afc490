"""The built-in filters, one to a file."""
