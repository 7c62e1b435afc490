"""Runs nodes as containers or virtual machines of Incus or LXD."""
