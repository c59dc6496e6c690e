"""Recordings in S3-compatible storage; docs/reference/fleet.md describes the layout."""
