"""A folder that root can fill safely although another user owns it.

That user can swap any path for a link at any time, so after the start no path is resolved again.
"""

import contextlib
import errno
import itertools
import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

from tracer.linux.atomic import atomic_write
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.guard import refuse_inside_recording


@dataclass(frozen=True)
class Readers:
    """A group that may read the files, which stay ours."""

    gid: int


Owner = tuple[int, int] | Readers | None

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_log = logging.getLogger(__name__)


class Folder:
    """An open folder, whose new files and folders are handed to an owner."""

    def __init__(self, descriptor: int, owner: Owner) -> None:
        self._descriptor = descriptor
        self._owner = owner

    def make_child(self, name: str) -> "Folder":
        os.mkdir(name, 0o700, dir_fd=self._descriptor)
        child = self.open_child(name)
        if not child.is_empty():
            child.close()
            raise FileExistsError(errno.EEXIST, "it was replaced while being made", name)
        self._hand_over(child._descriptor, shared_mode=0o750)
        return child

    def open_child(self, name: str) -> "Folder":
        return Folder(os.open(name, _DIRECTORY, dir_fd=self._descriptor), self._owner)

    def is_empty(self) -> bool:
        return not os.listdir(self._descriptor)

    def publish(self, name: str, content: bytes) -> None:
        """Make `name` appear whole or not at all."""
        with atomic_write(name, dir_fd=self._descriptor) as file:
            self._hand_over(file.fileno(), shared_mode=0o640)
            file.write(content)

    def remove(self, name: str) -> None:
        with ignoring(_log, FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)

    def _hand_over(self, descriptor: int, shared_mode: int) -> None:
        if self._owner is None:
            return
        if isinstance(self._owner, Readers):
            os.fchown(descriptor, -1, self._owner.gid)
            os.fchmod(descriptor, shared_mode)
            return
        try:
            os.fchown(descriptor, *self._owner)
        except OSError as error:
            # FAT, squashed NFS and user namespaces decide on owners by themselves.
            if error.errno not in (errno.EPERM, errno.EINVAL, errno.EOPNOTSUPP):
                raise
            _log.debug("cannot change the owner: %s", error)


def claim_folder(path: Path | None, owner: Owner) -> tuple[Path, Folder]:
    """Return an empty folder at `path`, or a new dated one in the working directory."""
    try:
        refuse_inside_recording(
            Path.cwd() if path is None else path.absolute().parent, "Name another folder with -o."
        )
        if path is None:
            return _make_dated(owner)
        return path, _claim(path.absolute(), owner)
    except OSError as error:
        raise TracerError(
            f"Cannot record into {path or 'the working directory'}: {error.strerror}.",
            "Name a new folder, or an empty one that is not a link, with -o.",
        ) from error


def _claim(path: Path, owner: Owner) -> Folder:
    with contextlib.closing(_open_or_make(path.parent, owner)) as parent:
        try:
            return parent.make_child(path.name or ".")
        except FileExistsError:
            folder = parent.open_child(path.name or ".")
    if not folder.is_empty():
        folder.close()
        raise TracerError(
            f"{path} is not empty, and a recording never overwrites.",
            "Name a new folder with -o, or leave -o out for a dated one.",
        )
    return folder


def _open_or_make(path: Path, owner: Owner) -> Folder:
    try:
        return Folder(os.open(path, os.O_PATH | os.O_DIRECTORY), owner)
    except FileNotFoundError:
        with contextlib.closing(_open_or_make(path.parent, owner)) as parent:
            return parent.make_child(path.name)


def _make_dated(owner: Owner) -> tuple[Path, Folder]:
    stem = time.strftime("tracer-%Y%m%d-%H%M%S")
    attempts = itertools.count(2)
    name = stem
    with contextlib.closing(_open_or_make(Path.cwd(), owner)) as parent:
        while True:
            try:
                return Path(name), parent.make_child(name)
            except FileExistsError:
                name = f"{stem}-{next(attempts)}"
