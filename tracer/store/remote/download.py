"""Brings recordings from a bucket into a cache, where they open like any other."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest
from tracer.store.remote.bucket import Bucket
from tracer.store.remote.files import folder_for, publishing, user_folder
from tracer.store.remote.layout import (
    PARALLEL_REQUESTS,
    Place,
    Stored,
    find_recordings,
    list_objects,
    split_url,
)
from tracer.store.schema import TABLES

_UNUSED_SECONDS = 7 * 86400
_LARGEST_MANIFEST = 64 << 20
_WORTH_SAYING_BYTES = 10**7
_NARROW = (
    "Narrow the URL with host=, date= or recording=, or point XDG_CACHE_HOME at a larger disk."
)

_log = logging.getLogger(__name__)


def download(url: str, say: Callable[[str], None]) -> list[Path]:
    """Download the whole of each recording that has anything under `url`."""
    root, patterns = split_url(url)
    bucket = Bucket(root)
    places = find_recordings(bucket, patterns)
    if not places:
        raise TracerError(
            f"There are no recordings under {url} at {bucket.endpoint}.",
            "Give the URL that they were uploaded to, then any of /host=H, /date=YYYY-MM-DD "
            "and /recording=ID.",
        )
    caches = user_folder("XDG_CACHE_HOME", ".cache") / "buckets"
    try:
        cache = folder_for(bucket, caches)
        folders = {place: cache / place.host / place.recording for place in places}
        _fill(bucket, folders, cache, say)
        _evict(caches)
    except OSError as error:
        raise TracerError(f"Cannot write to {caches}: {error.strerror}.", _NARROW) from error
    return list(folders.values())


def stored_manifest(bucket: Bucket, place: Place, objects: Mapping[str, Stored]) -> Manifest | None:
    """Return the bucket's manifest, or None if it has none that can be read."""
    if (stored := objects.get(MANIFEST_NAME)) is None:
        return None
    with tempfile.TemporaryDirectory(prefix="tracer-") as folder:
        _fetch(bucket, place.key(stored.day, MANIFEST_NAME), Path(folder, MANIFEST_NAME), stored)
        try:
            return load_manifest(Path(folder))
        except ValueError:
            _log.debug("the stored manifest of %s is damaged", place, exc_info=True)
            return None


def _fill(
    bucket: Bucket, folders: dict[Place, Path], cache: Path, say: Callable[[str], None]
) -> None:
    def plan(place: Place) -> list[tuple[str, Path, Stored]]:
        folder, objects = folders[place], list_objects(bucket, place)
        for table in TABLES:
            (folder / table).mkdir(parents=True, exist_ok=True)
        folder.touch()
        if stored := objects.get(MANIFEST_NAME):
            key = place.key(stored.day, MANIFEST_NAME)
            manifests[place] = b"".join(bucket.chunks(key, _LARGEST_MANIFEST))
            # Again, since a manifest that was replaced meanwhile lists objects that are newer.
            objects = list_objects(bucket, place)
        have = {f"{p.parent.name}/{p.name}": p.stat().st_size for p in folder.glob("*/*.parquet")}
        for name in {*have, MANIFEST_NAME} - objects.keys():
            (folder / name).unlink(missing_ok=True)
        return [
            (place.key(stored.day, name), folder / name, stored)
            for name, stored in objects.items()
            if name != MANIFEST_NAME and have.get(name) != stored.size
        ]

    manifests: dict[Place, bytes] = {}
    pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
    try:
        wanted = [each for found in pool.map(plan, folders) for each in found]
        size, free = sum(stored.size for *_, stored in wanted), shutil.disk_usage(cache).free
        if size > free * 0.9:
            raise TracerError(
                f"That is {size / 1e6:,.0f} MB, and {cache} has {free / 1e6:,.0f} MB free.", _NARROW
            )
        if size > _WORTH_SAYING_BYTES:
            say(f"downloading {size / 1e6:,.0f} MB from {bucket.url}")
        list(pool.map(lambda each: _fetch(bucket, *each), wanted))
    finally:
        pool.shutdown(cancel_futures=True)
    for place, content in manifests.items():  # last, so that a reader finds all that they list
        with publishing(folders[place] / MANIFEST_NAME) as file:
            file.write(content)


def _fetch(bucket: Bucket, key: str, path: Path, stored: Stored) -> None:
    most = _LARGEST_MANIFEST if path.name == MANIFEST_NAME else stored.size
    with publishing(path) as copy:
        for chunk in bucket.chunks(key, most):
            copy.write(chunk)


def _evict(caches: Path) -> None:
    for folder in caches.glob("*/*/*"):
        with ignoring(_log, OSError):
            if time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(folder)
