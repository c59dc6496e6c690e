"""torch.compile at work, and at work again."""

from collections.abc import Iterator

from tracer.analysis.diagnosis.finding import Finding
from tracer.analysis.diagnosis.job import LEAST_LOSS_NS, MILLISECOND, Job, finding, spans_by_line
from tracer.analysis.wording import share_text, time_text, times_text

_LEAST_COMPILE_NS = 10 * MILLISECOND  # a shorter one is a frame that Dynamo skipped
_LEAST_SHARE = 0.05
_MANY = 3


def find(job: Job) -> Iterator[Finding]:
    condition = f"kind = 'compile' AND end_ns - start_ns >= {_LEAST_COMPILE_NS}"
    for process, site, _, compiles, ns, longest in spans_by_line(job, condition):
        if ns < LEAST_LOSS_NS or (compiles < _MANY and ns < _LEAST_SHARE * process.duration_ns):
            continue
        yield finding(
            "compile",
            process,
            site,
            longest,
            ns,
            f"This line set off torch.compile {times_text(compiles)}, for "
            f"{share_text(ns, process.duration_ns)} of the time.",
            "Run with TORCH_LOGS=recompiles,graph_breaks to see why. If shapes vary, pass "
            "dynamic=True or pad them."
            if compiles > 1
            else "A first compile is expected. Keep TORCHINDUCTOR_CACHE_DIR between runs to "
            "shorten it.",
            [f"The longest took {time_text(longest.end_ns - longest.start_ns)}."],
            compiles=compiles,
        )
