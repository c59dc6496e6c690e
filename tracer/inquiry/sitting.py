"""A session that serves one question, and whose recording is thrown away."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tracer.capture.kernel import Kernel
from tracer.session.session import Session
from tracer.session.settings import Settings
from tracer.spec import Options
from tracer.store.frames import StackTable

_MOST_DISK_BYTES = 10**8
_HEARTBEAT_S = 0.5


@dataclass(frozen=True)
class Sitting:
    session: Session
    kernel: Kernel
    stacks: StackTable  # under recording number 0


@contextlib.contextmanager
def open_sitting(
    options: Options, budget_percent: float | None, children: bool, say: Callable[[str], None]
) -> Iterator[Sitting]:
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        output = Path(folder, "recording")
        settings = Settings(options, output, None, budget_percent, children, _MOST_DISK_BYTES)
        kernel, stacks = Kernel(settings.budget), StackTable()
        with contextlib.closing(Session(kernel, settings, say)) as session, _heartbeat(kernel):
            session.listeners.append(lambda table, batch: stacks.add(table, 0, batch))
            yield Sitting(session, kernel, stacks)


@contextlib.contextmanager
def _heartbeat(kernel: Kernel) -> Iterator[None]:
    """Searching a library or naming a stack can outlast the warden's patience, and it would then
    resume a process that waits for us. The thread stops and dies with the tracer."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_S):
            kernel.heartbeat()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
