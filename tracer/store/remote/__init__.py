"""Recordings in S3-compatible storage; docs/fleet.md describes the layout."""
