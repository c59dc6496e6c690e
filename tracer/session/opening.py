"""A session with a kernel side of its own, as every command but the daemon has."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tracer.capture.client import Kernel
from tracer.session.settings import Settings
from tracer.store.memory_limits import skip_optional_imports

if TYPE_CHECKING:
    from tracer.session.session import Session


@contextlib.contextmanager
def open_session(settings: Settings, say: Callable[[str], None]) -> Iterator["Session"]:
    kernel = Kernel(settings.budget)
    skip_optional_imports()
    # Only now, so that numpy and Arrow load while the warden has the other core.
    from tracer.session.event_loop import Hub
    from tracer.session.session import Session

    with (
        contextlib.closing(Hub(kernel)) as hub,
        contextlib.closing(Session(hub, settings, say)) as session,
    ):
        yield session
