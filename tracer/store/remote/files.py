"""The private folders of the uploader and of the download cache."""

import hashlib
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from tracer.linux.atomic import atomic_write
from tracer.model.errors import TracerError
from tracer.store.guard import refuse_inside_recording
from tracer.store.remote.bucket import Bucket


def user_folder(variable: str, default: str) -> Path:
    """Return our folder in the XDG folder that `variable` names."""
    base = os.environ.get(variable, "")
    return Path(base if os.path.isabs(base) else os.path.expanduser(f"~/{default}")) / "tracer"


def folder_for(bucket: Bucket, parent: Path) -> Path:
    """Return a bucket's own private folder in `parent`."""
    refuse_inside_recording(parent, "Use another folder.")
    folder = parent / hashlib.sha256(f"{bucket.endpoint} {bucket.url}".encode()).hexdigest()[:16]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise TracerError(f"{folder} belongs to another user.", "Remove it, or use another folder.")
    return folder


def publishing(path: Path, sync: bool = False) -> AbstractContextManager[BinaryIO]:
    """Write a file atomically, in a folder that is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return atomic_write(path, sync=sync)
