"""Ends work on one target's data that would otherwise hold up all the others for good."""

import contextlib
import ctypes
import signal
import threading
import time
from collections.abc import Iterator

from tracer.model.errors import TracerError


class _Overtime(BaseException):
    """No `except Exception` on the way may take it for a fault of its own."""


def _interrupt(*_: object) -> None:
    raise _Overtime


@contextlib.contextmanager
def _timer(seconds: float) -> Iterator[None]:
    signal.signal(signal.SIGPROF, _interrupt)
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def _watcher(seconds: float) -> Iterator[None]:
    """Signals reach only the main thread, so another thread raises the exception in this one."""
    thread, done = ctypes.c_ulong(threading.get_ident()), threading.Event()
    clock, until_s = time.pthread_getcpuclockid(thread.value), time.thread_time() + seconds

    def watch() -> None:
        left_s = seconds
        while not done.wait(left_s):
            if (left_s := until_s - time.clock_gettime(clock)) <= 0:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Overtime))
                return

    watching = threading.Thread(target=watch, name="cpu-limit", daemon=True)
    watching.start()
    try:
        yield
    finally:
        done.set()
        watching.join()


@contextlib.contextmanager
def cpu_limit(seconds: float | None, work: str) -> Iterator[None]:
    """Around work that leaves nothing shared half done. Does not nest."""
    if seconds is None:
        yield
        return
    is_main = threading.current_thread() is threading.main_thread()
    try:
        with _timer(seconds) if is_main else _watcher(seconds):
            yield
    except _Overtime:
        raise TracerError(
            f"{work} took more than {seconds:g} s of CPU time, while other targets waited.",
            "Trace it with `sudo tracer attach`, which has no such limit.",
        ) from None
