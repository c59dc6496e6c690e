"""Queries behind the timeline page."""
