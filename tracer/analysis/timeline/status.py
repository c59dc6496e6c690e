"""Whether a recording goes on, and how its job ended. Only its manifest is read."""

import os
import shlex
import signal
import time
from pathlib import Path

from tracer.analysis.timeline.status_types import ProcessEnd, RecordingStatus, SnapshotStatus
from tracer.model.notes import Snapshot
from tracer.store.manifest import ProcessInfo
from tracer.store.recording import Recording

_MAX_ENDS = 8
_LATEST_FILL_NS = 30 * 10**9  # after its time; by then the daemon that would fill it is gone
_SIGNALS = {each.value: each.name for each in signal.Signals}


def status_of(recording: Recording) -> RecordingStatus:
    state = recording.state
    ends = _ends(recording.manifest.processes) if state == "finished" else []
    return RecordingStatus(
        state, str(recording.until_ns), ends, snapshot_of(recording), _shell_word(recording.path)
    )


def snapshot_of(recording: Recording) -> SnapshotStatus | None:
    times = recording.manifest.snapshot
    cause = next((n.cause for n in recording.manifest.notes if isinstance(n, Snapshot)), None)
    if times is None or cause is None:
        return None
    until_ns = times.grows_until_ns
    is_growing = until_ns is not None and time.time_ns() < until_ns + _LATEST_FILL_NS
    length_ns = max(recording.until_ns - recording.kept_from_ns, 0)
    return SnapshotStatus(str(times.taken_ns), length_ns, cause, is_growing)


def _ends(processes: list[ProcessInfo]) -> list[ProcessEnd]:
    """Those of the job itself, and then of the ranks that failed, the earliest first."""
    ranks = {process.pid: process.rank for process in processes}
    failed = (
        process
        for process in processes
        if not process.is_root
        and (process.exit_code or process.exit_signal)
        # A data loader's workers have their parent's rank, and are often ended by a signal.
        and process.rank not in (None, ranks.get(process.parent or 0))
    )
    roots = [process for process in processes if process.is_root]
    roots.sort(key=lambda process: not (process.exit_code or process.exit_signal))
    return list(map(_end, [*roots, *sorted(failed, key=lambda p: p.until_ns)][:_MAX_ENDS]))


def _end(process: ProcessInfo) -> ProcessEnd:
    number = process.exit_signal
    return ProcessEnd(
        process.pid,
        process.name,
        process.rank,
        process.is_root,
        process.exited,
        process.exit_code,
        None if number is None else _SIGNALS.get(number, f"signal {number}"),
        process.out_of_memory,
    )


def _shell_word(path: Path) -> str:
    """A character that cannot be shown, or a byte that is no character, is spelt as an escape."""
    text = os.path.abspath(path)
    if text.isprintable():
        return shlex.quote(text)
    plain = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(text)
    )
    return f"$'{''.join(plain)}'"
