"""Deciding actions and advancing nodes."""
