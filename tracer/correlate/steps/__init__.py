"""Finds the steps of each process, and makes the rows of the `steps` table."""
