"""Keeps other output out of recordings, where it could replace a manifest or a segment."""

import os
from pathlib import Path

from tracer.model.errors import TracerError

_PARTS = ("manifest.json", "spans", "samples", "stacks", "frames", "threads")
_ENOUGH_PARTS = 4  # of a recording that has lost its manifest or its spans


class InsideRecording(TracerError):
    """Something was to be written into a recording's folder."""

    def __init__(self, path: str | os.PathLike[str], recording: Path, next_step: str) -> None:
        super().__init__(f"Cannot write {path}: it is inside the recording {recording}.", next_step)


def refuse_inside_recording(path: str | os.PathLike[str], next_step: str) -> None:
    """Raise `InsideRecording` if `path`, or a link to be followed there, lies in any recording."""
    if recording := enclosing_recording(path):
        raise InsideRecording(path, recording, next_step)


def enclosing_recording(path: str | os.PathLike[str]) -> Path | None:
    """Return the recording that is `path` or holds it, whether `path` exists or not."""
    resolved = Path(os.path.realpath(path))
    return next(filter(_is_recording, (resolved, *resolved.parents)), None)


def _is_recording(folder: Path) -> bool:
    # By names alone: root must not parse files that another user can edit.
    found = {name for name in _PARTS if os.path.lexists(folder / name)}
    return found >= {"manifest.json", "spans"} or len(found) >= _ENOUGH_PARTS
