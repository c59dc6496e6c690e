"""For `reach`: calls of functions that have no symbol, but a name at run time."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from tracer.spec import Annotation, Call, Interval, Probe

_MAX_NAMES = 20_000


class RegisteredCalls:
    """Counts the spans whose run-time names match the glob."""

    def __init__(self, glob: str) -> None:
        self._glob = glob
        self.namespaces: dict[str, str] = {}  # by kind of span
        self.counts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)  # by stack id
        self.has_gaps = False

    def choose(self, probes: Sequence[Probe]) -> list[Probe]:
        """Those of one file that the glob could match, with the calls that teach them names."""
        outermost, is_qualified, _ = self._glob.partition("::")
        named: list[Probe] = []
        for probe in probes:
            if (
                isinstance(probe, Call | Interval)
                and probe.namespace
                and (not is_qualified or fnmatchcase(probe.namespace, outermost))
            ):
                self.namespaces[probe.label.kind] = probe.namespace
                named.append(probe)
        return [*named, *filter(_teaches, probes)] if named else []

    def take(self, table: str, batch: Any) -> None:
        if table != "spans" or not self.namespaces:
            return
        columns = batch.select(["kind", "name", "attrs", "stack_id"]).to_pydict().values()
        for (kind, name, attrs, stack_id), calls in Counter(zip(*columns, strict=True)).items():
            if kind == "gap":
                self.has_gaps |= name in ("budget", "lost")
            elif self._matches(kind, name, attrs) and len(self.counts) < _MAX_NAMES:
                self.counts[kind, name][stack_id or 0] += calls

    def _matches(self, kind: str, name: str, attrs: str) -> bool:
        if kind not in self.namespaces or name.startswith("("):
            return False
        dotted = {name, json.loads(attrs).get("registered_as", name)}
        qualified = {f"{self.namespaces[kind]}::{each.replace('.', '::')}" for each in dotted}
        return any(fnmatchcase(spelling, self._glob) for spelling in dotted | qualified)


def _teaches(probe: Probe) -> bool:
    if isinstance(probe, Annotation):
        return any(place.within and place.within.silent for place in probe.places)
    return isinstance(probe, Call) and probe.silent
