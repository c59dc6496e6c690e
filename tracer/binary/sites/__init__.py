"""Finds the instructions at which a function can be probed."""
