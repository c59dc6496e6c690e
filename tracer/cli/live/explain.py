"""Traces a process just long enough to see one line run."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracer.analysis.common.places import WantedLine
from tracer.cli.live.runner import Runner
from tracer.model.options import TraceOptions
from tracer.model.step_rule import StepRule
from tracer.session.opening import open_session
from tracer.session.settings import Settings

_OPTIONS = TraceOptions(detail="all", budget_percent=None, step=StepRule("off"))
_MAX_DISK_BYTES = 10**9
# Whoever reads the message may run the line at once; by then each thread was seen elsewhere.
_FIRST_SAMPLES_S = 0.05


@contextlib.contextmanager
def record_line(
    pids: Sequence[int], wanted: WantedLine, timeout_s: float
) -> Iterator[tuple[Path, tuple[int, int]]]:
    """A recording that lasts as long as the context, and the stretch of it to look at."""
    runner = Runner(pids)
    runner.prepare()
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        path = Path(folder, "recording")
        yield path, _watch(runner, Settings(_OPTIONS, path, _MAX_DISK_BYTES), wanted, timeout_s)


def _watch(
    runner: Runner, settings: Settings, wanted: WantedLine, timeout_s: float
) -> tuple[int, int]:
    with open_session(settings, runner.console.tell) as session:
        from tracer.analysis.calltree.line_watch import LineWatch  # it loads Arrow

        def now_ns() -> int:
            return time.monotonic_ns() + session.manifest.clock_offset_ns

        watch = LineWatch(wanted)
        session.listeners.append(watch)
        runner.start(session)
        if runner.await_probes():
            turns = runner.turns(timeout_s)
            watch.begin(now_ns())
            time.sleep(_FIRST_SAMPLES_S)
            runner.console.say(
                f"waiting up to {timeout_s:g} s for {wanted.file}:{wanted.line} to run; "
                "meanwhile every call is traced and the job is slower (Ctrl-C stops)"
            )
            for _ in turns:
                if watch.is_done(now_ns()):
                    break
        until_ns = now_ns()
    watch.is_done(until_ns)  # with what the last drain brought
    if watch.complete_since_ns is None and watch.has_seen_line:
        runner.console.say("note: The line was not seen from start to end: calls may be missing.")
    return watch.complete_since_ns or 0, until_ns
