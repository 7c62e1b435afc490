"""Serves the HTTP API: its routes, who may call them, and the server around them."""
