"""Defines the frozen values that every other package shares."""
