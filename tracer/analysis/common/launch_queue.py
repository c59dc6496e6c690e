"""Tells which launches waited for room in the device's queue, from the host's calls alone.

A stream holds about 1,024 operations, and a launch blocks until there is room for it. A launch is
also slow when it loads its kernel or its thread loses the CPU, but those do not recur, and need no
backlog. docs/reference/cuda.md has the rule and how it fares on real traces.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A launch is slow beyond this many times the quickest, which probes make dearer on some hosts.
_SLOW_FACTOR, _MIN_SLOW_NS, _MAX_SLOW_NS = 6, 50_000, 250_000
_MIN_BACKLOG = 256  # launches since the last sync. Events and memsets take places too.
_REACH, _MIN_SLOW = 64, 8  # so many launches to either side hold at least so many slow ones
_MAX_STREAMS, _MAX_KERNELS = 1024, 1 << 16

Array = NDArray[Any]


class Role(IntEnum):
    """What a call does to a queue."""

    NONE = 0
    WORKS = 1  # it is a call of CUDA that neither fills a queue nor waits
    ADDS = 2
    FILLS = 3  # a graph, which may be of any size
    WAITS = 4  # for an event, which may have passed long ago
    EMPTIES = 5  # its stream's, or every queue if it names no stream


class Meaning(NamedTuple):
    """Of the spans with one label."""

    role: Role
    stream: int | None = None
    kernel: int = 0  # a hash of its name


def meaning_of(kind: str, name: str, attrs: str) -> Meaning:
    is_cuda = kind in ("launch", "memcpy", "sync", "alloc")
    return _meaning(kind, name, attrs) if is_cuda else Meaning(Role.NONE)


@functools.lru_cache(maxsize=4096)
def _meaning(kind: str, name: str, text: str) -> Meaning:
    attrs = json.loads(text)
    stream = attrs.get("stream")
    # A copy to pageable memory waits even if it is called asynchronous.
    if attrs.get("graph") == "captured" or (kind == "alloc" and "waits_for" not in attrs):
        return Meaning(Role.WORKS)
    if kind == "memcpy" and attrs.get("direction") == "device_to_host":
        return Meaning(Role.WAITS)
    if kind in ("sync", "alloc"):
        return Meaning(Role.WAITS if attrs.get("waits_for") == "event" else Role.EMPTIES, stream)
    if kind == "memcpy":
        is_queued = attrs.get("direction") == "device_to_device" and not attrs.get("blocking")
        return Meaning(Role.ADDS, stream) if is_queued else Meaning(Role.WORKS)
    return Meaning(Role.FILLS if attrs.get("graph") == "replay" else Role.ADDS, stream, hash(name))


def with_queue_wait(attrs: str) -> str:
    """The attributes of such a launch, from those that it would have had."""
    return '{"waits_for": "queue"' + ("}" if attrs == "{}" else f", {attrs[1:]}")


@dataclass
class _Stream:
    backlog: int = _MIN_BACKLOG  # what came before we looked is not known
    were_slow: Array = field(default_factory=lambda: np.zeros(0, bool))  # its last launches


class LaunchQueues:
    """Follows the streams of one process."""

    def __init__(self) -> None:
        self._streams: dict[int | None, _Stream] = {}
        self._kernels: set[int] = set()
        self._quickest_ns = _MAX_SLOW_NS

    def forget_backlogs(self) -> None:
        """Call it where calls have gone unseen."""
        for stream in self._streams.values():
            stream.backlog = _MIN_BACKLOG

    def find_blocked(self, meanings: Sequence[Meaning], picks: Array, durations_ns: Array) -> Array:
        """Which of the next calls, in the order of time, waited. `meanings[pick]` is each one's."""
        roles = np.array([meaning.role for meaning in meanings], np.int8)[picks]
        self._quickest_ns = int(durations_ns[roles == Role.ADDS].min(initial=self._quickest_ns))
        slow_ns = min(max(_SLOW_FACTOR * self._quickest_ns, _MIN_SLOW_NS), _MAX_SLOW_NS)
        is_slow = (roles == Role.ADDS) & (durations_ns > slow_ns)
        for pick, first in zip(*np.unique(picks, return_index=True), strict=True):
            if (kernel := meanings[pick].kernel) and kernel not in self._kernels:
                is_slow[first] = False
                if len(self._kernels) < _MAX_KERNELS:
                    self._kernels.add(kernel)
        adding = (each.stream for each in meanings if each.role in (Role.ADDS, Role.FILLS))
        for handle in dict.fromkeys(adding):
            if handle not in self._streams and len(self._streams) < _MAX_STREAMS:
                self._streams[handle] = _Stream()
        blocked = np.zeros(len(picks), bool)
        for handle, stream in self._streams.items():
            concerns = np.array([_concerns(meaning, handle) for meaning in meanings])
            if len(rows := np.flatnonzero(concerns[picks])):
                blocked[rows] |= _follow(stream, roles[rows], is_slow[rows])
        return blocked


def _concerns(meaning: Meaning, stream: int | None) -> bool:
    if meaning.role == Role.EMPTIES:
        return meaning.stream in (stream, None)
    return meaning.role in (Role.ADDS, Role.FILLS) and meaning.stream == stream


def _follow(stream: _Stream, roles: Array, is_slow: Array) -> Array:
    is_launch = roles == Role.ADDS
    added = stream.backlog + np.cumsum(is_launch + _MIN_BACKLOG * (roles == Role.FILLS))
    backlog = added - np.maximum.accumulate(np.where(roles == Role.EMPTIES, added, 0))
    slow = np.concatenate([stream.were_slow, (is_slow & (backlog > _MIN_BACKLOG))[is_launch]])
    before = np.concatenate([[0], np.cumsum(slow)])
    at = np.arange(len(stream.were_slow), len(slow))
    nearby = before[np.minimum(at + _REACH + 1, len(slow))] - before[np.maximum(at - _REACH, 0)]
    blocked = np.zeros(len(roles), bool)
    blocked[is_launch] = slow[at] & (nearby >= _MIN_SLOW)
    stream.backlog, stream.were_slow = min(int(backlog[-1]), _MIN_BACKLOG), slow[-_REACH:]
    return blocked
