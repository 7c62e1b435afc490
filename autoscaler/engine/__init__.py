"""Decides actions, and advances nodes through their phases."""
