"""Keeps a target to the processes that its owner may see, for as long as it is traced."""

import os
from collections.abc import Callable, Sequence

from tracer.daemon.rights import Credentials, Peer, credentials_of, owner_of
from tracer.model.errors import TracerError
from tracer.session.access_policy import AccessPolicy, Refused
from tracer.target.process import Process, Unreadable

_MAX_REMEMBERED = 64
_MAX_ENTRY_BYTES = 8 << 20


class Guarded(Process):
    """A process that can no longer be read once its access policy would not admit it.

    We hear of an exec only some time after it, and until then would read a setuid program's
    memory, or open files with its rights, at places that the old program chose. An exec that gains
    privilege first makes the process non-dumpable. So each read is followed by a look at that.
    """

    def __init__(self, pid: int, obstacle: Callable[[Credentials], str | None]) -> None:
        self.owner: tuple[int, int] | None = None  # None while nothing is checked
        self.refusal: str | None = None
        self._obstacle = obstacle
        super().__init__(pid)

    def check(self) -> bool:
        """Look at all of its credentials. False if it is refused, or exiting."""
        before, self.owner = self.owner, None
        try:
            if self.refusal or (credentials := credentials_of(self)) is None:
                return False
            self.refusal = self._obstacle(credentials)
            before = before if self.refusal else credentials.owner
            return not self.refusal
        finally:
            self.owner = before

    def read(self, address: int, size: int) -> bytes:
        data = super().read(address, size)
        if not self._is_as_admitted():
            raise Unreadable(f"Process {self.pid} may no longer be read.")
        return data

    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes | None]:
        found = super().read_many(ranges)
        return found if self._is_as_admitted() else [None] * len(ranges)

    def open_entry(self, name: str, flags: int = os.O_RDONLY) -> int:
        fd = super().open_entry(name, flags)
        if not self._is_as_admitted():
            os.close(fd)
            raise ProcessLookupError
        return fd

    def read_entry(self, name: str, limit: int = _MAX_ENTRY_BYTES) -> bytes:
        content = super().read_entry(name, limit)
        return content if self._is_as_admitted() else b""

    def read_link(self, name: str) -> bytes | None:
        link = super().read_link(name)
        return link if self._is_as_admitted() else None

    def _is_as_admitted(self) -> bool:
        if self.owner is None:
            return True
        return not self.refusal and (owner_of(self) == self.owner or self.check())


class TargetAccessPolicy(AccessPolicy):
    """Admits the processes that a target's owner could ptrace."""

    def __init__(self, user: Peer | None, yama: int) -> None:
        """Without a `user`, every process is admitted, and what they were is remembered."""
        self.uid = user.uid if user else None
        self._user = user
        self._yama = yama
        self._met: set[Credentials] = set()

    def open(self, pid: int) -> Guarded:
        process = Guarded(pid, self._obstacle)
        if process.check():
            return process
        process.close()
        if process.refusal:
            raise Refused(f"You may not trace process {pid}: {process.refusal}.", "Use sudo.")
        raise TracerError(f"Process {pid} has exited.")

    def objection(self, process: Process) -> str | None:
        return process.refusal if isinstance(process, Guarded) and not process.check() else None

    def required_owner(self, process: Process) -> tuple[int, int] | None:
        return process.owner if self._user and isinstance(process, Guarded) else None

    def met_only_what_is_open_to(self, peer: Peer, yama: int) -> bool:
        if len(self._met) >= _MAX_REMEMBERED:
            return False
        return not any(peer.obstacle(each, yama, is_descendant=False) for each in self._met)

    def _obstacle(self, credentials: Credentials) -> str | None:
        # Yama's question of descent is put when the target is asked for; its children descend too.
        obstacle = self._user and self._user.obstacle(credentials, self._yama, is_descendant=True)
        if not obstacle and len(self._met) < _MAX_REMEMBERED:
            self._met.add(credentials)
        return obstacle or None
