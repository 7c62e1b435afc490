"""Nova servers as nodes. openstacksdk is imported on first use, since it is an extra, and slow."""
