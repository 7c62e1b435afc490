"""Runs nodes as virtual machines on Proxmox VE."""
