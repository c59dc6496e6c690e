"""Opens a session with an event loop of its own, as every command but the daemon has."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tracer.capture.client import BpfClient
from tracer.model.notes import Note
from tracer.session.quotas import Quotas
from tracer.session.settings import Settings, as_ratio
from tracer.store.memory_limits import skip_optional_imports

if TYPE_CHECKING:
    from tracer.session.session import Session


@contextlib.contextmanager
def _without_blas_threads() -> Iterator[None]:
    """numpy would start one for each CPU, and each spins for a while. A command that we start must
    not inherit the setting."""
    name = "OPENBLAS_NUM_THREADS"
    before, os.environ[name] = os.environ.get(name), "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@contextlib.contextmanager
def open_session(settings: Settings, tell: Callable[[Note], None]) -> Iterator["Session"]:
    budget = as_ratio(settings.options.budget_percent)
    bpf = BpfClient(budget, has_allocations=settings.plan_options.allocations)
    skip_optional_imports()
    # Only now, so that numpy and Arrow load while the supervisor has the other core.
    with _without_blas_threads():
        from tracer.session.event_loop import EventLoop
        from tracer.session.session import Session

    with (
        contextlib.closing(EventLoop(bpf, Quotas())) as loop,
        contextlib.closing(Session(loop, settings, tell)) as session,
    ):
        try:
            yield session
        finally:
            bpf.stop()  # for all processes at once, before the session winds up each
