"""Keeps the `memory` table current, and has page faults sampled while a process grows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracer.session.gpu_allocator import GpuAllocator, GpuTotals
from tracer.session.tracee import Tracee
from tracer.store.activity import MemoryTotal
from tracer.target.memory import Cgroups, Resident, Room, resident

_SECOND = 10**9
_INTERVAL_NS = _SECOND // 4
_INTERVAL_PER_PROCESS_NS = _SECOND // 20  # a reading costs 50 µs: 0.1% of a core
_ROOM_INTERVAL_NS = _SECOND
_REPEAT_NS = 5 * _SECOND  # a size that has not changed is written this often
_GROWTH_BYTES = 2 << 20
_GROWING_NS = 15 * _SECOND  # since its last new high
_FORGIVEN = 0.75  # below this part of its high, a process has shrunk, and growth counts anew


@dataclass
class _Watched:
    last: Resident
    written_ns: int
    high_bytes: int
    grew_ns: int | None = None
    allocator: GpuAllocator = field(default_factory=GpuAllocator)
    gpus: dict[str, GpuTotals] = field(default_factory=dict)
    room: Room = Room()  # noqa: RUF009 (it is a tuple)


class MemoryWatch:
    """Polls processes for their size, the less often the more there are."""

    def __init__(self, host: str, clock_offset_ns: int) -> None:
        self._host = host
        self._clock_offset_ns = clock_offset_ns
        self._cgroups: Cgroups | None = None
        self._watched: dict[Tracee, _Watched] = {}
        self._rooms: dict[bytes, Room] = {}  # by membership
        self._due_ns = self._rooms_due_ns = 0

    def poll(self, tracees: Collection[Tracee], now: int) -> list[dict[str, Any]]:
        """Return the new rows, if a reading is due."""
        if now < self._due_ns:
            return []
        self._due_ns = now + max(_INTERVAL_NS, len(tracees) * _INTERVAL_PER_PROCESS_NS)
        if now >= self._rooms_due_ns:
            self._rooms, self._rooms_due_ns = {}, now + _ROOM_INTERVAL_NS
        self._watched = {each: self._watched[each] for each in tracees if each in self._watched}
        return [row for each in tracees if each.matters for row in self._read(each, now)]

    def totals(self, devices: Mapping[int, Mapping[str, tuple[int, int]]]) -> list[MemoryTotal]:
        """Sum the latest readings by rank. `devices` has the totals that probes saw, by pid."""
        totals: dict[tuple[str, str], MemoryTotal] = {}
        for tracee, watched in self._watched.items():
            rank, room = "" if tracee.view.rank is None else str(tracee.view.rank), watched.room
            total = totals.setdefault((rank, "cpu"), MemoryTotal(rank, "cpu"))
            total.held_bytes += watched.last.resident_bytes
            if total.available_bytes is None or (room.available_bytes or 0) < total.available_bytes:
                total.limit_bytes, total.available_bytes = room.limit_bytes, room.available_bytes
            gpus = {**devices.get(tracee.process.pid, {}), **watched.gpus}
            for device, (allocated, reserved) in gpus.items():
                total = totals.setdefault((rank, device), MemoryTotal(rank, device))
                total.held_bytes += allocated
                total.reserved_bytes = (total.reserved_bytes or 0) + reserved
        return list(totals.values())

    def _read(self, tracee: Tracee, now: int) -> Iterator[dict[str, Any]]:
        if (size := resident(tracee.process.read_entry("status"))) is None:
            return
        if (watched := self._watched.get(tracee)) is None:
            watched = self._watched[tracee] = _Watched(size, -_REPEAT_NS, size.anonymous_bytes)
        tracee.shared.is_growing = _is_growing(watched, size.anonymous_bytes, now)
        gpus = watched.allocator.read(tracee, now)
        if (size, gpus) == (watched.last, watched.gpus) and now - watched.written_ns < _REPEAT_NS:
            return
        watched.last, watched.gpus, watched.written_ns = size, gpus, now
        watched.room = self._room(tracee.process.read_entry("cgroup"))
        row = {
            "time_ns": now + self._clock_offset_ns,
            "host": self._host,
            "pid": tracee.process.pid,
            "rank": tracee.view.rank,
            "at_step": False,
        }
        yield {**row, "device": "cpu", **size._asdict(), **watched.room._asdict()}
        for device, totals in gpus.items():
            yield {**row, "device": device, **totals._asdict()}

    def _room(self, membership: bytes) -> Room:
        if membership not in self._rooms:
            self._cgroups = self._cgroups or Cgroups()
            self._rooms[membership] = self._cgroups.room(membership)
        return self._rooms[membership]


def _is_growing(watched: _Watched, size: int, now: int) -> bool:
    if size >= watched.high_bytes + _GROWTH_BYTES:
        watched.high_bytes, watched.grew_ns = size, now
    elif size < _FORGIVEN * watched.high_bytes and now - (watched.grew_ns or 0) > 4 * _GROWING_NS:
        watched.high_bytes = size
    return watched.grew_ns is not None and now - watched.grew_ns < _GROWING_NS
