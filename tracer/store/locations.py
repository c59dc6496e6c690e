"""Turns the names that a user gives for recordings into folders."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path


def url_of(name: str | os.PathLike[str]) -> str | None:
    """Return the S3 URL that a name is, if it is one. A `Path` has folded the URL's `//`."""
    parts = Path(name).parts
    return "s3://" + "/".join(parts[1:]) if parts[:1] == ("s3:",) else None


def find_folders(
    names: Iterable[str | os.PathLike[str]], say: Callable[[str], None] = lambda text: None
) -> list[Path]:
    """Return each folder once. Recordings in a bucket are downloaded to the user's cache."""
    folders = []
    for name in names:
        if url := url_of(name):
            from tracer.store.remote.download import download  # loads the S3 client

            folders += download(url, say)
        else:
            folders.append(Path(name))
    return list({os.path.realpath(folder): folder for folder in folders}.values())
