"""Ends work on one target's data that would otherwise hold up all the others for good."""

import contextlib
import signal
from collections.abc import Iterator

from tracer.model.errors import TracerError


class _Overtime(BaseException):
    """No `except Exception` on the way may take it for a fault of its own."""


def _interrupt(*_: object) -> None:
    raise _Overtime


@contextlib.contextmanager
def cpu_limit(seconds: float | None, work: str) -> Iterator[None]:
    """For the main thread, around work that leaves nothing shared half done. Does not nest."""
    if seconds is None:
        yield
        return
    signal.signal(signal.SIGPROF, _interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _Overtime:
        raise TracerError(
            f"{work} took more than {seconds:g} s of CPU time, while other targets waited.",
            "Trace it with `sudo tracer attach`, which has no such limit.",
        ) from None
