"""The one folder that a confined server may write: where its largest queries spill."""

import contextlib
import logging
import os
import secrets
import shutil
import tempfile
from pathlib import Path

from tracer.api.server.confine import User, acting_as
from tracer.model.log import ignoring

_VARIABLE = "TRACER_SPILL_FOLDER"

_log = logging.getLogger(__name__)


class SpillFolder:
    """The server makes it and empties it. Only its parent may remove it."""

    def __init__(self) -> None:
        self._path = ""
        with ignoring(_log, OSError):  # on a read-only system, queries must fit in memory
            self._path = f"{tempfile.gettempdir()}/tracer-server-{secrets.token_hex(8)}"
        self.environment = {_VARIABLE: self._path}

    def remove(self) -> None:
        if self._path:
            shutil.rmtree(self._path, ignore_errors=True)


def make_spill_folder(user: User | None) -> list[Path]:
    """In the server, before it becomes `user`. Returns what it must be able to write."""
    if not (path := os.environ.get(_VARIABLE)):
        return []
    acting = acting_as(user) if user and os.geteuid() == 0 else contextlib.nullcontext()
    with ignoring(_log, OSError), acting:
        os.mkdir(path, 0o700)
        tempfile.tempdir = path
        return [Path(path)]
    return []


def empty_spill_folder() -> None:
    """In the server, as it ends. Its parent may have been killed."""
    if path := os.environ.get(_VARIABLE):
        shutil.rmtree(path, ignore_errors=True)
