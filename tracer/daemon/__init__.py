"""The service that stays up; docs/daemon.md describes it."""
