"""The lines whose memory is kept while a process grows."""

import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracer.analysis.memory.growth import Growth
from tracer.analysis.memory.origins import FindStack, Span, sum_by_origin
from tracer.analysis.memory.stretches import Owner, Stretch, of_owner
from tracer.store.frames import Frame, Stack
from tracer.store.reader import Reader

_MIN_SHARE, _MAX_LINES = 0.05, 5
_MIN_EXPLAINED = 0.4  # of the growth, by tensors
_JUDGED_WINDOWS = 4
_LIFETIME_NS = 10**9  # without steps, what lives this long counts as kept


class Holder(NamedTuple):
    """A line, with its share of what was kept."""

    site: Frame
    share: float


def tensor_holders(
    reader: Reader, find: FindStack, stretches: Sequence[Stretch], growth: Growth
) -> tuple[list[Holder], int | None]:
    """The lines whose tensors outlived the next step, if those explain much of the growth. Also
    the bytes that they add in a step."""
    asked = {each: [span] for each in stretches if (span := _outliving(each, growth))}
    kept = [(each.stack, each.sums[0]) for each in sum_by_origin(reader, find, asked)]
    watched_s = sum(span.end_ns - span.start_ns for (span,) in asked.values()) / 1e9
    if (
        total := sum(size for _, size in kept)
    ) <= _MIN_EXPLAINED * growth.bytes_per_second * watched_s:
        return [], None
    steps = sum(
        span.start_ns <= start_ns < span.end_ns
        for stretch, (span,) in asked.items()
        for start_ns, _ in stretch.steps
    )
    return _ranked(kept), round(total / steps) if steps else None


def _outliving(stretch: Stretch, growth: Growth) -> Span | None:
    start_ns, end_ns = max(stretch.first_ns, growth.start_ns), stretch.last_ns - _LIFETIME_NS
    if steps := stretch.steps:
        first = bisect.bisect_left(steps, (growth.start_ns, 0))
        if len(steps) - first < 2:
            return None
        # Of many steps, the last few may hold a queue's or a logger's tensors.
        start_ns, end_ns = steps[first][0], steps[-1 - (len(steps) - first) // 10][0]
    return Span(start_ns, end_ns, stretch.last_ns) if end_ns > start_ns else None


def step_survivors(
    reader: Reader, find: FindStack, stretches: Sequence[Stretch], bytes_per_step: float
) -> list[Holder]:
    """For windows of single steps, if each allocated more tensors than it freed: the lines that
    left tensors behind, and no more than is leaked. Gradients are only replaced."""
    latest = [each for each in stretches if each.steps][-_JUDGED_WINDOWS:]
    if not all(_gained_tensors(reader, each) > 0 for each in latest):
        return []
    asked = {each: [Span(*each.steps[0], each.last_ns)] for each in latest}
    origins = (each for each in sum_by_origin(reader, find, asked) if not each.is_backward)
    lines = _by_line((each.stack, each.sums[0]) for each in origins)
    leaked = bytes_per_step * len(asked)
    lines = [(site, size) for site, size in lines if size <= 1.5 * leaked]
    return _shares(lines) if sum(size for _, size in lines) > _MIN_EXPLAINED * leaked else []


def _gained_tensors(reader: Reader, stretch: Stretch) -> int:
    """In its first step. A free counts although its tensor, and so its size, may be unknown."""
    start_ns, end_ns = stretch.steps[0]
    ((gained,),) = reader.rows(
        f"""SELECT sum(if(bytes > 0, 1, -1)) FROM allocations
            WHERE {of_owner(stretch.owner)} AND device = $device
                  AND time_ns >= {start_ns:d} AND time_ns < {end_ns:d}""",
        device=stretch.device,
    )
    return int(gained or 0)


def page_holders(
    reader: Reader, find: FindStack, owner: Owner, start_ns: int, end_ns: int, lifetime_ns: int
) -> list[Holder]:
    """The lines that first touched pages which were then neither given back nor touched anew for
    `lifetime_ns`. A heap reuses its pages unseen, so these are only probable."""
    rows = reader.rows(
        """WITH own AS (
               FROM page_faults WHERE recording = $recording AND pid = $pid AND time_ns <= $end_ns
           ), latest AS (
               SELECT max(time_ns) AS time_ns, arg_max(stretch, time_ns) AS stretch,
                      arg_max(coalesce(stack_id, 0), time_ns) AS stack_id, max(bytes) AS bytes
               FROM own GROUP BY address
           )
           SELECT stack_id, sum(bytes) FROM latest
           JOIN (SELECT stretch, max(time_ns) AS last_ns FROM own GROUP BY ALL) USING (stretch)
           WHERE time_ns BETWEEN $start_ns AND last_ns - $lifetime_ns AND bytes > 0 GROUP BY ALL""",
        recording=owner[0],
        pid=owner[1],
        start_ns=start_ns,
        end_ns=end_ns,
        lifetime_ns=lifetime_ns,
    )
    return _ranked((find(owner[0], stack_id or None), size) for stack_id, size in rows)


def _ranked(sizes: Iterable[tuple[Stack, int]]) -> list[Holder]:
    return _shares(_by_line(sizes))


def _by_line(sizes: Iterable[tuple[Stack, int]]) -> list[tuple[Frame, int]]:
    lines: dict[object, tuple[Frame, int]] = {}
    for stack, size in sizes:
        if site := stack.site:
            key = site.file, site.line
            lines[key] = site, size + lines.get(key, (site, 0))[1]
    return sorted((each for each in lines.values() if each[1] > 0), key=lambda each: -each[1])


def _shares(lines: Sequence[tuple[Frame, int]]) -> list[Holder]:
    total = sum(size for _, size in lines)
    holders = (Holder(site, size / total) for site, size in lines[:_MAX_LINES])
    return [holder for holder in holders if holder.share >= _MIN_SHARE]
