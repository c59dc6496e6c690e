"""Analyses of steps: their times, their stages, and which were slow."""
