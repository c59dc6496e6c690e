"""Traces a process just long enough to see one line run."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tracer.analysis.common.places import WantedLine
from tracer.capture import host
from tracer.cli.live.tracing import Tracing
from tracer.session.settings import Settings
from tracer.spec import Options
from tracer.target.process import Process

_MAX_DISK_BYTES = 10**9
# Whoever reads the message may run the line at once; by then each thread was seen elsewhere.
_FIRST_SAMPLES_S = 0.05


@contextlib.contextmanager
def record_line(
    pid: int, wanted: WantedLine, timeout_s: float
) -> Iterator[tuple[Path, tuple[int, int]]]:
    """A recording that lasts as long as the context, and the stretch of it to look at."""
    host.require_ready()
    host.require_other_process(pid)
    process = Process(pid)
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        settings = Settings(
            options=Options(detail="all"),
            output=Path(folder, "recording"),
            duration_s=timeout_s,
            budget_percent=None,
            follow_children=True,
            max_disk_bytes=_MAX_DISK_BYTES,
        )
        yield (
            Path(folder, "recording"),
            _watch(process, wanted, Tracing(settings, "off"), timeout_s),
        )


def _watch(
    process: Process, wanted: WantedLine, tracing: Tracing, timeout_s: float
) -> tuple[int, int]:
    from tracer.analysis.calltree.line_watch import LineWatch

    watch = LineWatch(wanted)
    with tracing.session(summary=False) as session:

        def now_ns() -> int:
            return time.monotonic_ns() + session.manifest.clock_offset_ns

        def begin() -> None:
            watch.begin(now_ns())
            time.sleep(_FIRST_SAMPLES_S)
            tracing.console.say(
                f"waiting up to {timeout_s:g} s for {wanted.file}:{wanted.line} to run; "
                "meanwhile every call is traced and the job is slower (Ctrl-C stops)"
            )

        def is_over() -> bool:
            is_done = watch.is_done(now_ns())
            return (
                is_done or bool(tracing.signals.take()) or process.pid not in session.tracees.by_pid
            )

        session.listeners.append(watch)
        session.attach([process])
        tracing.follow(session, is_over, when_live=begin, quiet=True)
        until_ns = now_ns()
    watch.is_done(until_ns)  # with what the last drain brought
    if watch.complete_since_ns is None and watch.has_seen_line:
        tracing.console.say("note: The line was not seen from start to end: calls may be missing.")
    return watch.complete_since_ns or 0, until_ns
