"""Opens a session with an event loop of its own, as every command but the daemon has."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from tracer.capture.client import BpfClient
from tracer.model.notes import Note
from tracer.session.quotas import Quotas
from tracer.session.settings import Settings, as_ratio
from tracer.store.memory_limits import skip_optional_imports

if TYPE_CHECKING:
    from tracer.session.session import Session


# numpy would start a thread for each CPU, and each spins for a while. Arrow's own allocator would
# clear whole huge pages for the few bytes of a segment.
_WHILE_LOADING = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Only for a moment, since a command that we start must not inherit them."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def open_session(settings: Settings, tell: Callable[[Note], None]) -> Iterator["Session"]:
    budget = as_ratio(settings.options.budget_percent)
    bpf = BpfClient(budget, has_allocations=settings.plan_options.allocations)
    skip_optional_imports()
    # Only now, so that numpy and Arrow load while the supervisor has the other core.
    with _environment(_WHILE_LOADING):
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
