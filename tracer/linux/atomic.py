"""Writes a file so that it appears whole or not at all."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import BinaryIO

from tracer.model.log import ignoring

# Ends the hidden name of a file that is being written. One that a killed process left can go.
PARTIAL_SUFFIX = ".partial"

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str],
    *,
    dir_fd: int | None = None,
    mode: int = 0o600,
    sync: bool = False,
) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` unless the block raises.

    No link at `path` is followed. With a bare name and `dir_fd`, no path is resolved at all, so
    root can write in a folder whose owner swaps links meanwhile. `tempfile` cannot do that.
    """
    partial = os.path.join(os.path.dirname(path), f".tracer-{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    descriptor = os.open(partial, _NEW_FILE, mode, dir_fd=dir_fd)
    try:
        with open(descriptor, "wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(descriptor)
        os.rename(partial, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        with ignoring(_log, OSError):
            os.unlink(partial, dir_fd=dir_fd)
        raise
