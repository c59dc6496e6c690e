"""Calls into Linux and its C library."""
