"""The times at which `reach` could not count, so that "never called" is not taken for more."""

from collections import Counter
from typing import Any
from weakref import WeakSet

import pyarrow.compute as pc

from tracer.session.session import Session
from tracer.session.tracee import Tracee

_GAPS = {
    "library": "a library had been loaded and its probes were not yet in",
    "watchdog": "the tracer was stopped or starved, and the probes were out",
}


class BlindSpots:
    """Collects the gaps and the late children of a session, as caveats for its answer."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._gaps_ns: Counter[str] = Counter()
        self._met: WeakSet[Tracee] = WeakSet(session.tracees)
        self._late: set[int] = set()
        session.listeners.append(self._take)

    def look(self) -> None:
        """After each turn. A child that is not held runs before it has probes."""
        for tracee in self._session.tracees:
            if tracee not in self._met and tracee.held_as is None and tracee.functions:
                self._late.add(tracee.process.pid)
            self._met.add(tracee)

    def describe(self) -> list[str]:
        found = [
            f"Calls were not counted for {ns / 1e9:.3g} s while {_GAPS[reason]}."
            for reason, ns in self._gaps_ns.items()
        ]
        if self._late:
            found.append(
                f"Calls were not counted in the first moments of {len(self._late)} child "
                "process(es), before their probes were in."
            )
        counters = self._session.manifest.counters
        if untracked := counters.get("children_untracked"):
            found.append(f"{untracked:,} child process(es) were not followed.")
        if uncounted := counters.get("calls_uncounted"):
            found.append(f"{uncounted:,} calls were not counted: the kernel's table was full.")
        return found

    def _take(self, table: str, batch: Any) -> None:
        if table == "spans":
            for gap in batch.filter(pc.field("kind") == "gap").to_pylist():
                if gap["name"] in _GAPS:
                    self._gaps_ns[gap["name"]] += gap["end_ns"] - gap["start_ns"]
