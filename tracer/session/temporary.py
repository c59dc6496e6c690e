"""A session that serves one question, and whose recording is thrown away."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tracer.capture.client import BpfClient
from tracer.model.notes import Note
from tracer.session.opening import open_session
from tracer.session.session import Session
from tracer.session.settings import Settings
from tracer.spec import Options
from tracer.store.frames import StackTable

_MAX_DISK_BYTES = 10**8


@dataclass(frozen=True)
class TemporarySession:
    session: Session
    bpf: BpfClient
    stacks: StackTable  # under recording number 0


@contextlib.contextmanager
def open_temporary_session(
    options: Options, budget_percent: float | None, children: bool, tell: Callable[[Note], None]
) -> Iterator[TemporarySession]:
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        output = Path(folder, "recording")
        settings = Settings(options, output, None, budget_percent, children, _MAX_DISK_BYTES)
        stacks = StackTable()
        # Busy throughout: naming a stack can outlast the patience of the supervisor, which would
        # then resume a process that waits for us.
        with open_session(settings, tell) as session, session.bpf.busy():
            session.listeners.append(lambda table, batch: stacks.add(table, 0, batch))
            yield TemporarySession(session, session.bpf, stacks)
