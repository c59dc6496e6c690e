"""Applies a `Selection` to recordings: in SQL for totals, and as a filter for the timeline."""
