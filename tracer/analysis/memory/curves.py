"""Memory over time, with a bounded number of points, for the timeline and the exports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from tracer.analysis.memory.running import Numbers, running_sums
from tracer.analysis.memory.stretches import Owner, Stretch, of_owner
from tracer.store.reader import Reader

Reading = Literal["resident", "allocated", "reserved"]


@dataclass
class Curve:
    """One figure of one process on one device. Each size holds until the next time."""

    recording: int
    pid: int
    device: str
    # `tensors` are those that were seen allocated, in one stretch. So there may be several.
    name: Reading | Literal["tensors"]
    times_ns: list[int]
    sizes: list[int]


def readings(
    reader: Reader, start_ns: int, end_ns: int, bin_ns: int, owner: Owner | None = None
) -> Iterator[Curve]:
    """The highest and the last reading of each bin, and the nearest on each side of the range."""
    for name in get_args(Reading) if reader.segments["memory"] else ():
        for recording, pid, device, points in reader.rows(
            f"""WITH bins AS (
                    SELECT recording, pid, device,
                           CASE WHEN time_ns < $start_ns THEN -1 WHEN time_ns > $end_ns THEN -2
                                ELSE (time_ns - $start_ns) // $bin_ns END AS bin,
                           min([time_ns, size]) AS first, max([time_ns, size]) AS last,
                           arg_max([time_ns, size], size) AS highest
                    FROM (SELECT *, {name}_bytes AS size FROM memory)
                    WHERE size NOT NULL AND {of_owner(owner)} AND device NOT NULL
                          AND time_ns NOT NULL
                    GROUP BY ALL
                )
                SELECT recording, pid, device, list_sort(list_distinct(flatten(list(
                           CASE bin WHEN -1 THEN [last] WHEN -2 THEN [first]
                                    ELSE [highest, last] END
                       ))))
                FROM bins GROUP BY ALL ORDER BY ALL""",
            start_ns=start_ns,
            end_ns=end_ns,
            bin_ns=bin_ns,
        ):
            yield Curve(recording, pid, device, name, *map(list, zip(*points, strict=True)))


def tensors(
    reader: Reader, stretches: Sequence[Stretch], start_ns: int, end_ns: int, bin_ns: int
) -> Iterator[Curve]:
    """The highest and the last sum of each bin, for each stretch that is in the range."""
    until_ns = {
        s: reader.until_ns if s.is_exact and not s.has_ended else s.last_ns for s in stretches
    }
    shown = [each for each in stretches if each.first_ns <= end_ns and until_ns[each] >= start_ns]
    parts: dict[Stretch, list[Numbers]] = {}
    for stretch, times, sums in running_sums(reader, shown, (start_ns, end_ns)):
        parts.setdefault(stretch, []).append(_thinned(np.stack([times, sums]), start_ns, bin_ns))
    for each, points in parts.items():
        times_ns, sizes = _thinned(np.concatenate(points, axis=1), start_ns, bin_ns).tolist()
        if times_ns[-1] < (last_ns := min(until_ns[each], end_ns)):
            times_ns, sizes = [*times_ns, last_ns], [*sizes, sizes[-1]]
        yield Curve(each.recording, each.pid, each.device, "tensors", times_ns, sizes)


def _thinned(points: Numbers, start_ns: int, bin_ns: int) -> Numbers:
    points = points[:, np.argsort(points[0], kind="stable")]
    bins = (points[0] - start_ns) // bin_ns
    lasts = np.flatnonzero(np.diff(bins, append=-1))
    return points[:, np.union1d(lasts, np.lexsort((points[1], bins))[lasts])]
