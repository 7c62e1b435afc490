"""Runs nodes as Nova servers. openstacksdk, a slow extra, is imported on first use."""
