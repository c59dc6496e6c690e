"""Gives the processes and threads of several traces ids that are distinct in one recording."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tracer.correlate.columns import Array, texts
from tracer.importer.events import Trace
from tracer.importer.labels import natural
from tracer.store.manifest import ProcessInfo

_ID_STRIDE = 10_000_000  # above any id of Linux, so that the original can be read off
_MAX_ID = 2**31


@dataclass
class Process:
    """One process, of which there may be several traces, as from a repeating schedule."""

    host: str
    original_pid: int | str
    info: ProcessInfo
    stretches: list[tuple[int, int]] = field(default_factory=list)
    tids: dict[int | str, int] = field(default_factory=dict)
    has_device: bool = False

    @property
    def pid(self) -> int:
        return self.info.pid


@dataclass
class Owners:
    """Whose the events of one trace are."""

    main: Process
    start_ns: int
    end_ns: int
    tids: Array  # by the trace's number of a thread; 0 for what is no thread, and last

    def columns(self, threads: Array) -> dict[str, Any]:
        """The columns that say where each row ran. A thread of -1 is unknown."""
        tids, count = self.tids[threads], len(threads)
        return {
            "host": texts([self.main.host], np.zeros(count, np.int32)),
            "pid": np.full(count, self.main.pid),
            "rank": pa.repeat(pa.scalar(self.main.info.rank, pa.int32()), count),
            "tid": pa.array(tids, mask=tids == 0),
        }


class Processes:
    """The processes of all traces so far."""

    def __init__(self) -> None:
        self.all: list[Process] = []
        self.any_renumbered = False
        self._taken: set[int] = set()
        self._spare = itertools.count(_MAX_ID - 1, -1)

    def add(self, trace: Trace, start_ns: int, end_ns: int) -> Owners | None:
        """Return None if this very trace was added before."""
        # A trace is of one process. Threads that were running before it began may have the pid 0.
        calls = trace.calls if len(trace.calls) else trace.python
        busiest = int(np.bincount(calls["thread"]).argmax()) if len(calls) else None
        pid = "" if busiest is None else trace.threads.meanings[busiest][0]
        host, rank, world_size = _identity(trace)
        alike = [p for p in self.all if (p.host, p.original_pid, p.info.rank) == (host, pid, rank)]
        if any((start_ns, end_ns) in each.stretches for each in alike):
            return None
        process = next(
            (p for p in alike if all(b <= start_ns or end_ns <= a for a, b in p.stretches)), None
        )
        if process is None:
            name = trace.names.get(("process_name", (pid, 0)), "python")
            info = ProcessInfo(
                self._id_for(pid), name, [], start_ns, end_ns, None, rank, world_size
            )
            process = Process(host, pid, info, tids={pid: info.pid})
            self.any_renumbered |= natural(pid, 31) not in (None, info.pid)
            self.all.append(process)
        process.stretches.append((start_ns, end_ns))
        process.has_device |= bool(len(trace.device))
        info = process.info
        info.started_ns, info.until_ns = min(info.started_ns, start_ns), max(info.until_ns, end_ns)
        info.always_traced_ns = info.traced_ns = info.traced_ns + end_ns - start_ns

        tids = np.zeros(len(trace.threads.meanings) + 1, np.int32)
        used = [np.unique(each["thread"]) for each in (trace.calls, trace.python, trace.memory)]
        for thread in np.unique(np.concatenate(used)).tolist():
            tid = trace.threads.meanings[thread][1]
            key = natural(tid) or tid
            if key not in process.tids:
                process.tids[key] = self._id_for(key)
            tids[thread] = process.tids[key]
        return Owners(process, start_ns, end_ns, tids)

    def _id_for(self, original: int | str) -> int:
        """The id itself, unless another host or container has it too."""
        number = natural(original, 31)
        choices = itertools.chain(range(number or _MAX_ID, _MAX_ID, _ID_STRIDE), self._spare)
        chosen = next(each for each in choices if each not in self._taken)
        self._taken.add(chosen)
        return chosen


def _identity(trace: Trace) -> tuple[str, int | None, int | None]:
    host, group = (trace.file.about.get(name) for name in ("host_name", "distributedInfo"))
    members = group if isinstance(group, dict) else {}
    rank, world_size = (natural(members.get(name), 31) for name in ("rank", "world_size"))
    return host[:255] if isinstance(host, str) else "", rank, world_size
