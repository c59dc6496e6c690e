"""Matches collectives and clocks across the ranks of a job."""
