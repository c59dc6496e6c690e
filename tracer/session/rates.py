"""The figures of the last few seconds, for the status line and the metrics."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from tracer.store.manifest import ProcessInfo

_WINDOW_NS = 10 * 10**9


@dataclass(frozen=True)
class Rates:
    """A session's recent figures."""

    spans_per_second: float = 0.0
    overhead_ratio: float = 0.0  # of the process that has most
    traced_ratio: float = 0.0  # of the process that has least


class RateMeter:
    """Turns running totals into rates over the last ten seconds."""

    def __init__(self, start_ns: int) -> None:
        self._marks: deque[tuple[int, int, dict[int, tuple[int, int, int]]]] = deque(
            [(start_ns, 0, {})]
        )

    def measure(self, now: int, spans: int, processes: Iterable[ProcessInfo]) -> Rates:
        while len(self._marks) > 1 and now - self._marks[1][0] >= _WINDOW_NS:
            self._marks.popleft()
        then, spans_then, earlier = self._marks[0]
        current, overheads, shares = {}, [], []
        for info in processes:
            current[info.pid] = (info.until_ns, info.overhead_ns, info.traced_ns)
            from_ns, overhead_ns, traced_ns = earlier.get(info.pid, (info.started_ns, 0, 0))
            if (elapsed_ns := info.until_ns - max(from_ns, info.started_ns + info.idle_ns)) > 0:
                overheads.append((info.overhead_ns - overhead_ns) / elapsed_ns)
                shares.append(min(max((info.traced_ns - traced_ns) / elapsed_ns, 0), 1))
        self._marks.append((now, spans, current))
        per_second = (spans - spans_then) * 1e9 / max(now - then, 1)
        return Rates(per_second, max(overheads, default=0.0), min(shares, default=0.0))
