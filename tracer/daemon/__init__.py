"""The service that stays up; docs/reference/daemon.md describes it."""
