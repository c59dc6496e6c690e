"""Which processes a session may follow."""

from tracer.model.errors import TracerError
from tracer.target.process import Process


class Refused(TracerError):
    """The process is there, but is not for this session."""


class AccessPolicy:
    """Decides which processes a session may open. This base admits all, as root may."""

    uid: int | None = None  # of the ordinary user on whose behalf it admits

    def open(self, pid: int) -> Process:
        return Process(pid)

    def objection(self, process: Process) -> str | None:
        """Why a process that was admitted would not be now."""
        return None

    def required_owner(self, process: Process) -> tuple[int, int] | None:
        """See `messages.Watch`."""
        return None
