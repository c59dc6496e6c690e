"""A compiler at work, and at work again."""

from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import (
    MILLISECOND,
    MIN_LOSS_NS,
    Job,
    SpanGroup,
    finding,
    spans_by_line,
)
from tracer.model.units import share_text, time_text, times_text

_MIN_COMPILE_NS = 10 * MILLISECOND  # a shorter one is a frame that Dynamo skipped
_MIN_SHARE = 0.05
_MANY = 3


def find(job: Job) -> Iterator[Finding]:
    compiling = f"kind = 'compile' AND end_ns - start_ns >= {_MIN_COMPILE_NS}"
    for is_torch in (True, False):
        groups = spans_by_line(job, f"{compiling} AND (name = 'torch.compile') = {is_torch}")
        lineless = {group.process: group for group in groups if group.site is None}
        with_lines = {group.process for group in groups if group.site and _matters(group, is_torch)}
        for group in groups:
            if _matters(group, is_torch) and (group.site or group.process not in with_lines):
                unknown = lineless.pop(group.process, None) if group.site else None
                yield _finding(group, is_torch, unknown)


def _matters(group: SpanGroup, is_torch: bool) -> bool:
    """Other frameworks have several spans for one compile, so their count says nothing."""
    is_long = group.ns >= _MIN_SHARE * group.process.duration_ns
    return group.ns >= MIN_LOSS_NS and (is_long or (is_torch and group.spans >= _MANY))


def _finding(group: SpanGroup, is_torch: bool, lineless: SpanGroup | None) -> Finding:
    process, site, _, compiles, ns, longest = group
    what = f"torch.compile {times_text(compiles)}" if is_torch else "the graph compiler"
    if not is_torch:
        next_step = "A first compile is expected. If it recurs, reuse the graph and pad the shapes."
    elif compiles > 1:
        next_step = (
            "Run with TORCH_LOGS=recompiles,graph_breaks to see why. If shapes vary, pass "
            "dynamic=True or pad them."
        )
    else:
        next_step = (
            "A first compile is expected. Keep TORCHINDUCTOR_CACHE_DIR between runs to shorten it."
        )
    details = [f"The longest took {time_text(longest.end_ns - longest.start_ns)}."]
    if lineless:
        details.append(f"A further {time_text(lineless.ns)} of compiling has no known line.")
    who = "This line" if site else "An unknown line"
    summary = f"{who} set off {what}, for {share_text(ns, process.duration_ns)} of the time."
    return finding(
        "compile", process, site, longest, ns, summary, next_step, details, compiles=compiles
    )
