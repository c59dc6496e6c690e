"""Reads DWARF: source lines and unwind tables."""
