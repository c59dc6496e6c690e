"""Opens a session that serves one question, and whose recording is thrown away."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tracer.model import notes
from tracer.model.notes import Note
from tracer.model.options import TraceOptions
from tracer.model.step_rule import StepRule
from tracer.session.opening import open_session
from tracer.session.session import Session
from tracer.session.settings import Settings
from tracer.spec import Choose
from tracer.store.frames import StackTable

_MAX_DISK_BYTES = 10**8
_ABOUT_UNSHOWN_DATA = (
    notes.MarkersMissing,
    notes.RareProbesPaused,
    notes.FrequentProbesPaused,
    notes.SamplesThinned,
)


@dataclass(frozen=True)
class TemporarySession:
    """A session, and the stacks that it has met."""

    session: Session
    stacks: StackTable  # under recording number 0


@contextlib.contextmanager
def open_temporary_session(
    options: TraceOptions, choose: Choose, tell: Callable[[Note], None], *, hold_at_load: bool
) -> Iterator[TemporarySession]:
    def tell_if_it_matters(note: Note) -> None:
        if not isinstance(note, _ABOUT_UNSHOWN_DATA):
            tell(note)

    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        output = Path(folder, "recording")
        options = replace(options, step=StepRule("off"))
        settings = Settings(options, output, _MAX_DISK_BYTES, hold_at_load, choose)
        stacks = StackTable()
        # Busy throughout: naming a stack can outlast the supervisor's timeout, and it would then
        # resume a process that waits for us.
        with open_session(settings, tell_if_it_matters) as session, session.busy():
            session.listeners.append(lambda table, batch: stacks.add(table, 0, batch))
            yield TemporarySession(session, stacks)
