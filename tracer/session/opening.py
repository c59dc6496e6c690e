"""A session with a kernel side of its own, as every command but the daemon has."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tracer.capture.client import BpfClient
from tracer.model.notes import Note
from tracer.session.settings import Settings
from tracer.store.memory_limits import skip_optional_imports

if TYPE_CHECKING:
    from tracer.session.session import Session


@contextlib.contextmanager
def open_session(settings: Settings, tell: Callable[[Note], None]) -> Iterator["Session"]:
    bpf = BpfClient(settings.budget)
    skip_optional_imports()
    # Only now, so that numpy and Arrow load while the supervisor has the other core.
    from tracer.session.event_loop import EventLoop
    from tracer.session.session import Session

    with (
        contextlib.closing(EventLoop(bpf)) as loop,
        contextlib.closing(Session(loop, settings, tell)) as session,
    ):
        yield session
