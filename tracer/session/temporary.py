"""A session that serves one question, and whose recording is thrown away."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tracer.capture.client import Kernel
from tracer.session.opening import open_session
from tracer.session.session import Session
from tracer.session.settings import Settings
from tracer.spec import Options
from tracer.store.frames import StackTable

_MOST_DISK_BYTES = 10**8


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
        stacks = StackTable()
        # Busy throughout: naming a stack can outlast the patience of the warden, which would
        # then resume a process that waits for us.
        with open_session(settings, say) as session, session.kernel.busy():
            session.listeners.append(lambda table, batch: stacks.add(table, 0, batch))
            yield Sitting(session, session.kernel, stacks)
