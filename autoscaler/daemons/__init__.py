"""The long-running processes, and how each is put together."""
