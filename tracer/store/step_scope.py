"""Narrows a reader to some steps. Each process has them at times of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracer.model.errors import TracerError
from tracer.store.schema import STEP_IS_RANGE, TABLES, TIME_COLUMNS


class NoSuchStep(TracerError):
    """No step has one of the wanted indices."""

    def __init__(self, wanted: range, first: int | None, last: int | None) -> None:
        which = f"{wanted[0]}" + (f" to {wanted[-1]}" if len(wanted) > 1 else "")
        super().__init__(
            f"There is no step {which}.",
            "No step was recorded: leave out --steps."
            if first is None
            else f"The steps are {first} to {last}.",
        )


class _Stretch(NamedTuple):
    process: int  # its recording's number << 32, plus its pid
    start_ns: int
    end_ns: int
    threads: tuple[int, ...]  # of steps that are ranges: other threads work on other such steps


@dataclass(frozen=True)
class StepScope:
    """Some steps, and when each process had them."""

    indices: range
    stretches: tuple[_Stretch, ...]

    @property
    def within(self) -> tuple[int, int]:
        return min(s.start_ns for s in self.stretches), max(s.end_ns for s in self.stretches)

    def condition(self, table: str) -> str:
        """SQL for the rows of these steps. A process without steps keeps all of its rows."""
        if table == "steps":
            return f"index BETWEEN {self.indices[0]:d} AND {self.indices[-1]:d}"
        if table not in TIME_COLUMNS:
            return "true"
        # The device runs behind the host, so its work belongs to the step that launched it.
        is_launched = table == "device_activity"
        time = "coalesce(launch_ns, start_ns)" if is_launched else TIME_COLUMNS[table][0]
        has_threads = "tid" in TABLES[table].names
        cases = " ".join(
            f"WHEN {process:d} THEN {time} >= {start_ns:d} AND {time} < {end_ns:d}"
            + (f" AND tid IN {list(threads)}" if threads and has_threads else "")
            for process, start_ns, end_ns, threads in self.stretches
        )
        is_gap = {"spans": "kind = 'gap' OR ", "device_activity": "kind = 'lost' OR "}.get(
            table, ""
        )
        return f"({is_gap}CASE (recording::BIGINT << 32) + pid {cases} ELSE true END)"


def find_steps(rows: Callable[[str], list[Any]], indices: range) -> StepScope:
    found = rows(
        f"""SELECT (recording::BIGINT << 32) + pid, min(start_ns), max(end_ns),
                   list(DISTINCT tid) FILTER ({STEP_IS_RANGE} AND tid NOT NULL)
            FROM steps WHERE index BETWEEN {indices[0]:d} AND {indices[-1]:d}
                             AND pid NOT NULL AND end_ns >= start_ns
            GROUP BY ALL"""
    )
    if not found:
        raise NoSuchStep(indices, *rows("SELECT min(index), max(index) FROM steps")[0])
    return StepScope(
        indices, tuple(_Stretch(key, a, b, tuple(tids or ())) for key, a, b, tids in found)
    )
