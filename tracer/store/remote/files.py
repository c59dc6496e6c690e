"""The private folders of the uploader and of the download cache."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tracer.model.errors import TracerError
from tracer.store.remote.bucket import Bucket

UNFINISHED = ".unfinished"


def user_folder(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "")
    return Path(base if os.path.isabs(base) else os.path.expanduser(f"~/{default}")) / "tracer"


def folder_for(bucket: Bucket, parent: Path) -> Path:
    folder = parent / hashlib.sha256(f"{bucket.endpoint} {bucket.url}".encode()).hexdigest()[:16]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise TracerError(f"{folder} belongs to another user.", "Remove it, or use another folder.")
    return folder


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[IO[bytes]]:
    """`path` appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(UNFINISHED, ".", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.rename(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
