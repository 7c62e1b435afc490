"""Runs virtual machines through libvirt. Only `child` and `host` import the extra's libraries."""
