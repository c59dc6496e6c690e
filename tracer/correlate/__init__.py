"""Kernel records in, table rows out."""
