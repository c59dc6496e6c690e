"""The stretches of time in which every allocation and free of a process was seen."""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field

from tracer.analysis.steps.table import job_steps
from tracer.store.reader import Reader

Owner = tuple[int, int]  # a recording's index, and a pid
_EXITING_NS = 2 * 10**9


@dataclass(eq=False)
class Stretch:
    """The events of one process on one device, between which none was missed."""

    recording: int
    pid: int
    rank: int | None
    device: str
    number: int
    first_ns: int
    # The last event, or the last allocation of a process that then freed all as it exited.
    last_ns: int
    is_exact: bool = False  # it lasts to the end, so what was not freed in it is live
    has_ended: bool = False  # the process, well before the view
    steps: list[tuple[int, int]] = field(default_factory=list)  # the traced ones, in order

    @property
    def owner(self) -> Owner:
        return self.recording, self.pid


def of_owner(owner: Owner | None) -> str:
    """The condition in SQL for one process, or for any."""
    return "pid NOT NULL" if owner is None else f"recording = {owner[0]:d} AND pid = {owner[1]:d}"


def find_stretches(reader: Reader, owner: Owner | None = None) -> list[Stretch]:
    """In order of time."""
    if not reader.segments["allocations"]:
        return []
    rows = reader.rows(
        f"""SELECT recording, pid, max(rank), device, stretch, min(time_ns) AS first, max(time_ns),
                  max(time_ns) FILTER (bytes > 0)
           FROM allocations WHERE {of_owner(owner)} AND stretch NOT NULL AND time_ns NOT NULL
           GROUP BY recording, pid, device, stretch ORDER BY first"""
    )
    interrupted = {(row[0], row[1]) for row in rows if row[4]}
    exits_ns = {
        (index, info.pid): info.until_ns
        for index, recording in enumerate(reader.stored)
        for info in recording.manifest.processes
        if info.exited and info.until_ns <= reader.until_ns
    }
    steps, found = _traced_steps(reader), []
    for *key, first_ns, last_ns, allocated_ns in rows:
        stretch = Stretch(key[0], key[1], key[2], key[3], key[4], first_ns, last_ns)
        if stretch.device is None:
            continue
        holes = reader.recordings[stretch.recording].holes
        has_hole = any(hole.table == "allocations" for hole in holes)
        stretch.is_exact = stretch.owner not in interrupted and not has_hole
        if exit_ns := exits_ns.get(stretch.owner):
            stretch.last_ns = allocated_ns or last_ns
            stretch.has_ended = (
                exit_ns < reader.recordings[stretch.recording].until_ns - _EXITING_NS
            )
        own = steps[stretch.owner]
        begin = bisect.bisect_right(own, first_ns, key=lambda step: step[1])
        stretch.steps = own[begin : bisect.bisect_right(own, last_ns, key=lambda step: step[0])]
        found.append(stretch)
    return found


def own_steps(reader: Reader) -> str:
    """A subquery of each process's main steps. Another process may have another marker."""
    return f"""(
        FROM (SELECT *, sum(ns) OVER series AS series_ns FROM {job_steps(reader)}
              WINDOW series AS (PARTITION BY recording, pid, if(marker_place IS NULL, '', marker)))
        QUALIFY series_ns = max(series_ns) OVER (PARTITION BY recording, pid)
    )"""


def _traced_steps(reader: Reader) -> defaultdict[Owner, list[tuple[int, int]]]:
    steps = defaultdict(list)
    for recording, pid, start_ns, end_ns in reader.rows(
        f"""SELECT recording, pid, start_ns, end_ns FROM {own_steps(reader)}
            WHERE traced ORDER BY start_ns"""
    ):
        steps[recording, pid].append((start_ns, end_ns))
    return steps
