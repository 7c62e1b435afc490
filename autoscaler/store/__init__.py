"""Keeps all state in Redis. No other package talks to Redis."""
