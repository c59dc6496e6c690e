"""The memory of an excerpt, as the exports want it."""

from collections.abc import Iterator
from typing import NamedTuple

from tracer.analysis.memory import curves
from tracer.analysis.memory.origins import NOTHING, FindStack, Origin, Span, sum_by_origin
from tracer.analysis.memory.stretches import find_stretches
from tracer.export.excerpt import Excerpt

_MAX_POINTS = 100_000  # of one counter
_FINEST_NS = 1000


class Counter(NamedTuple):
    """The points of a counter track."""

    recording: int
    pid: int
    title: str
    points: list[tuple[int, int]]  # time and bytes


def counters(excerpt: Excerpt) -> Iterator[Counter]:
    """Several may have the same title, and then belong on one track."""
    reader = excerpt.reader
    start_ns, end_ns = max(reader.started_ns, excerpt.from_ns), excerpt.to_ns
    within = (
        start_ns,
        end_ns,
        max((min(reader.until_ns, end_ns) - start_ns) // _MAX_POINTS, _FINEST_NS),
    )
    with reader.picking(None) as whole:  # a curve is that of all tensors
        stretches = find_stretches(whole)
        drawn = [*curves.readings(whole, *within), *curves.tensors(whole, stretches, *within)]
    exact = {each.owner for each in stretches if each.is_exact}
    for curve in drawn:
        points = zip(curve.times_ns, curve.sizes, strict=True)
        kept = [point for point in points if start_ns <= point[0] < end_ns]
        name: str = curve.name
        if name == "tensors" and (curve.recording, curve.pid) not in exact:
            name = "tensors of a traced window"
            kept += [(time_ns + 1, 0) for time_ns, _ in kept[-1:]]
        if kept:
            yield Counter(curve.recording, curve.pid, f"memory: {curve.device} {name}", kept)


def origins(excerpt: Excerpt, find: FindStack) -> Iterator[Origin]:
    """With two sums: what was allocated in the range, and what of that is known to be live."""
    with (
        excerpt.reader.between(excerpt.from_ns, excerpt.to_ns) as reader,
        reader.picking(None) as whole,
    ):
        asked = {
            each: [
                Span(each.first_ns, excerpt.to_ns),
                Span(each.first_ns, each.last_ns + 1, each.last_ns)
                if each.is_exact and not each.has_ended
                else NOTHING,
            ]
            for each in find_stretches(whole)
        }
        yield from (each for each in sum_by_origin(reader, find, asked) if each.allocations)
