"""Untraced time that no gap span records. Left blank, it would pass for idle time."""

from collections.abc import Iterator

from tracer.analysis.span_index import SpanIndex
from tracer.store.reader import Reader

_ROUNDING_NS = 1_000_000


def implied_gaps(reader: Reader, index: SpanIndex) -> Iterator[tuple[int, int, int, int, str]]:
    """Recording, pid, start, end and reason."""
    recorded = {
        (recording, pid): (length_ns, last_ns)
        for recording, pid, length_ns, last_ns in reader.rows(
            f"""SELECT recording, pid, sum(end_ns - start_ns), max(end_ns)
                FROM ({index.gaps(reader)}) GROUP BY ALL"""
        )
    }
    for number, recording in enumerate(reader.recordings):
        dropped_ns = recording.manifest.dropped_before_ns
        for process in recording.manifest.processes:
            pid, started_ns, until_ns = process.pid, process.started_ns, process.until_ns
            if dropped_ns is not None:
                if started_ns < dropped_ns:
                    yield number, pid, started_ns, min(dropped_ns, until_ns), "dropped"
            elif recording.state != "finished":
                # A gap is written when it ends. What no gap accounts for is the one going on.
                length_ns, last_ns = recorded.get((number, pid), (0, started_ns))
                since_ns = max(last_ns, started_ns + process.traced_ns + length_ns)
                if until_ns - since_ns > _ROUNDING_NS:
                    yield number, pid, since_ns, until_ns, "ongoing"
