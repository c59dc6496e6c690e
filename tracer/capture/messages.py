"""What the tracer and its supervisor say to each other. Both ends are ours, so pickle is safe."""

import functools
import itertools
import pickle
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tracer.capture.supervisor.calibration import Costs
from tracer.capture.supervisor.uprobes import ProbeSite
from tracer.model.errors import TracerError

if TYPE_CHECKING:  # the supervisor starts sooner without it, and seldom has a note
    from tracer.model.notes import Note

_LENGTH = struct.Struct("I")


class ProbeGroup(NamedTuple):
    """The sites of one function or interval, which go in and out together."""

    function: int
    tier: int
    entries: tuple[ProbeSite, ...]
    exits: tuple[ProbeSite, ...]
    # Goes into every window, used or not: it is needed to make sense of the others.
    supporting: bool = False
    is_marker: bool = False  # of steps, from the start
    is_allocator: bool = False  # its sites run a program of their own


@dataclass(frozen=True)
class Start:
    """Comes with the maps."""


@dataclass(frozen=True)
class Started:
    """The supervisor has loaded the programs and measured what a hit costs."""

    backend: str
    costs: Costs


@dataclass(frozen=True)
class Watch:
    """Comes with a pidfd."""

    slot: int
    pid: int
    follow: bool
    overlooks: int  # see `enum overlooks`
    budget: float | None = None  # as a ratio
    samples_at_once: bool = True  # or else from the first `Apply`
    # If its entries in /proc no longer have this user and group, it has gained privilege since it
    # was admitted, and the answer is `Refused`.
    owner: tuple[int, int] | None = None
    job: int = 0  # the same for all the processes of a session


@dataclass(frozen=True)
class Refused:
    """The process gained privilege before it was enrolled, and gets no probes."""

    slot: int


@dataclass(frozen=True)
class SetBudget:
    """Govern a process by another budget, as a ratio; None for off."""

    slot: int
    budget: float | None


@dataclass(frozen=True)
class SetMarkers:
    """Put step markers on these functions, beside those that always have one."""

    slot: int
    functions: frozenset[int]
    is_chosen: bool  # one of them marks the step, so windows are to be whole steps
    job: int | None  # ranks with the same number trace the same steps


class PackedGroups:
    """A file's groups, packed once and unpacked once however many processes have the file."""

    def __init__(self, groups: Sequence[ProbeGroup]) -> None:
        # Plain tuples pickle several times as fast as named ones.
        plain = [(*group[:2], *map(_plain, group[2:4]), *group[4:]) for group in groups]
        self._packed = pickle.dumps(plain)

    @functools.cached_property
    def by_tier(self) -> dict[int, list[ProbeGroup]]:
        groups: dict[int, list[ProbeGroup]] = {}
        for function, tier, entries, exits, *rest in pickle.loads(self._packed):
            group = ProbeGroup(function, tier, _sites(entries), _sites(exits), *rest)
            groups.setdefault(tier, []).append(group)
        return groups

    def __iter__(self) -> Iterator[ProbeGroup]:
        return itertools.chain.from_iterable(self.by_tier.values())


def _plain(sites: Sequence[ProbeSite]) -> list[tuple[int, ...]]:
    return list(map(tuple, sites))


def _sites(plain: Sequence[tuple[int, ...]]) -> tuple[ProbeSite, ...]:
    return tuple(map(ProbeSite._make, plain))


@dataclass(frozen=True)
class AddLibrary:
    """Comes with the file."""

    slot: int
    cookie: int
    name: str
    groups: PackedGroups
    plan: int  # the same number means the same groups


@dataclass(frozen=True)
class RemoveLibrary:
    """Take out the probes of a library that was unloaded."""

    slot: int
    cookie: int


@dataclass(frozen=True)
class Apply:
    """Probe the libraries added so far, and answer with `Applied`."""

    slot: int
    idle: bool  # the process is known to be making no calls, so there is no need to look


@dataclass(frozen=True)
class Applied:
    """The answer to `Apply`."""

    slot: int
    time_ns: int


@dataclass(frozen=True)
class Sweep:
    """Clear the breakpoints that children inherited from this process, and have no link for."""

    slot: int
    forked_ns: int  # the newest of them


@dataclass(frozen=True)
class StartSampling:
    """Sample the process while its plans are being made. An `Apply` follows."""

    slot: int


@dataclass(frozen=True)
class Rest:
    """The process is idle: sample it sparsely, and give it no probes until the first `Apply`."""

    slot: int


@dataclass(frozen=True)
class Unwatch:
    """Take out a process's probes, and answer with `Unwatched`."""

    slot: int
    disown: bool = False  # it lives on, and neither it nor its new children concern us


@dataclass(frozen=True)
class Unwatched:
    """The slot may be used again."""

    slot: int


@dataclass(frozen=True)
class ParentNext:
    """Make the tracer's own children members, and hold members from now on; or stop doing the
    first. Echoed when done."""

    enabled: bool


@dataclass(frozen=True)
class Switched:
    """A tier began to record (no reason), or stopped."""

    slot: int
    tier: int
    time_ns: int
    reason: str | None


@dataclass(frozen=True)
class Disturbed:
    """Probes on calls began to go in, or the last of them are out."""

    slot: int
    time_ns: int
    is_disturbed: bool


@dataclass(frozen=True)
class Noted:
    """A note for the session that has this process."""

    slot: int
    note: "Note"


@dataclass(frozen=True)
class Fault:
    """One process has lost its probes."""

    slot: int
    error: TracerError


@dataclass(frozen=True)
class Failed:
    """The supervisor gives up."""

    error: TracerError


# The replies that concern one traced process.
AboutProcess = Disturbed | Applied | Switched | Noted | Refused | Fault


class Channel:
    """One end of the socket between the tracer and its supervisor."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._sending = threading.Lock()

    def send(self, message: object, fds: Sequence[int] = ()) -> None:
        body = pickle.dumps(message)
        with self._sending:
            socket.send_fds(self.socket, [_LENGTH.pack(len(body))], fds)
            self.socket.sendall(body)

    def receive(self) -> tuple[Any, list[int]]:
        """Raises `EOFError` once the other end is gone."""
        try:
            header, fds, _, _ = socket.recv_fds(self.socket, _LENGTH.size, 32)
            (length,) = _LENGTH.unpack(header)
            body = bytearray()
            while len(body) < length:
                body += self.socket.recv(length - len(body)) or _end_of_stream()
        except (OSError, struct.error):
            raise EOFError from None
        return pickle.loads(body), fds


def _end_of_stream() -> bytes:
    raise EOFError
