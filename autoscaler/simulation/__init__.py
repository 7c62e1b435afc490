"""Replaying a load history through the engine, with no server and on a virtual clock."""
