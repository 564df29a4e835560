"""Anything that a user passes, as one checked `Dataset`."""
