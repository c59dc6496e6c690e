"""Finds recordings, copies what is new to the spool, and sends the spool to the bucket."""

import contextlib
import fcntl
import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracer.linux.atomic import PARTIAL_SUFFIX
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, load_manifest
from tracer.store.remote.bucket import Bucket
from tracer.store.remote.files import folder_for
from tracer.store.remote.layout import RECORDING_ID, Place
from tracer.store.remote.sender import Sender
from tracer.store.remote.spool import Spool
from tracer.store.schema import TABLES
from tracer.store.segment_file import allow_many_open_files

_DEEPEST = 4
_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 10.0
_LISTING_ATTEMPTS = 20

_log = logging.getLogger(__name__)


class _Seen(NamedTuple):
    signature: object
    place: Place
    manifest: Manifest


class Uploader:
    """Uploads the recordings under some folders, once or as they grow.

    `collect` and `send` may each have a thread. `problems` has what is wrong now.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        bucket: Bucket,
        state: Path,
        spool_bytes: int,
        warn: Callable[[str], None],
    ) -> None:
        self.senders: dict[Place, Sender] = {}
        self.problems: dict[object, TracerError] = {}
        self._folders = folders
        self._bucket = bucket
        self._spool_bytes = spool_bytes
        self._used_bytes: int | None = None
        self._warn = warn
        self._seen: dict[Path, _Seen] = {}
        self._copied: dict[Place, object] = {}  # what its folders looked like then
        self._lock = threading.Lock()  # held while collecting, so that no spool goes meanwhile
        allow_many_open_files()
        try:
            self._state = folder_for(bucket, state)
            self._claim = _claim(self._state, bucket)
            for path in self._state.rglob(f"*{PARTIAL_SUFFIX}"):
                path.unlink()
        except OSError as error:
            raise TracerError(
                f"Cannot keep the upload's state in {state}: {error.strerror}.",
                "Name a folder that you can write with --state.",
            ) from error
        for folder in self._state.glob("*/*"):
            if RECORDING_ID.fullmatch(folder.name):
                self._sender(Place(folder.parent.name, folder.name))

    @property
    def places(self) -> set[Place]:
        """Of the recordings that were found."""
        return set(self._copied)

    def close(self) -> None:
        os.close(self._claim)

    def collect(self) -> bool:
        """True if all that is new has been copied. Needs no network."""
        with self._lock:
            self._used_bytes = None
            groups: dict[Place, list[Path]] = {}
            found = [path for folder in self._folders for path in self._recordings_in(folder)]
            for path in sorted(found):  # `kept` before `recordings`, whose manifests are no older
                may_be_gone = ignoring(_log, FileNotFoundError)
                with self._attempt(path, f"Cannot read {path}"), may_be_gone:
                    place = self._see(path).place
                    groups.setdefault(place, []).append(path)
            self._seen = {path: self._seen[path] for group in groups.values() for path in group}
            self._copied = {place: self._copied.get(place) for place in groups}
            has_all = True
            for place, paths in groups.items():
                with self._attempt((place,), f"Cannot copy from {paths[-1]} to {self._state}"):
                    has_all &= self._collect(place, paths)
            return has_all

    def send(self) -> bool:
        """True if nothing failed."""
        for place, sender in list(self.senders.items()):
            with self._attempt(place, f"Cannot use {sender.spool.folder}"):
                sender.send()
                self._forget_if_gone(place)
        return not any(place in self.problems for place in list(self.senders))

    def run_once(self) -> None:
        while True:
            has_all = self.collect()
            if not self.send():
                return
            if has_all and not any(self._has_more(place) for place in self.senders):
                return

    def watch(self, interval_s: float, stop: threading.Event, say: Callable[[str], None]) -> None:
        """Until `stop`. Collecting goes on while a request hangs."""
        is_full = threading.Event()

        def keep_collecting() -> None:
            try:
                while not stop.wait(min(_LOOK_SECONDS, interval_s)):
                    if not self.collect():
                        is_full.set()
            finally:
                stop.set()

        self.collect()
        collector = threading.Thread(target=keep_collecting, daemon=True)
        collector.start()
        was_failing = False
        while not stop.is_set():
            is_full.clear()
            is_failing = not self.send()
            if was_failing and not is_failing:
                say("uploading works again")
            was_failing = is_failing
            left_s = min(interval_s, _RETRY_SECONDS) if is_failing else interval_s
            while left_s > 0 and not stop.wait(min(left_s, _LOOK_SECONDS)):
                left_s = 0 if is_full.is_set() and not is_failing else left_s - _LOOK_SECONDS
            if is_failing and is_full.is_set():
                self._report("full", TracerError("The spool is full.", "Raise --max-spool."))
            else:
                self.problems.pop("full", None)
        collector.join()
        self.problems.clear()
        self.run_once()

    def _has_more(self, place: Place) -> bool:
        sender = self.senders[place]
        return not sender.is_done() or (place in self.places and sender.spool.wants_another_look)

    def _see(self, path: Path) -> _Seen:
        signature = _signature(path)
        if path not in self._seen or self._seen[path].signature != signature:
            try:
                manifest = load_manifest(path)
            except ValueError as error:
                raise TracerError(
                    f"{path / MANIFEST_NAME} is damaged ({error}), so the recording has no name.",
                    "`tracer export` can still get its spans out.",
                ) from error
            self._seen[path] = _Seen(signature, Place.of(manifest), manifest)
        return self._seen[path]

    def _collect(self, place: Place, paths: list[Path]) -> bool:
        spool = self._sender(place).spool
        signatures = [self._seen[path].signature for path in paths]
        with spool.lock:
            if self._copied[place] == signatures and not spool.wants_another_look:
                return True
            self._copied[place], spool.wants_another_look = None, False
            for attempts_left in reversed(range(_LISTING_ATTEMPTS)):
                sources = {p: self._seen[p].manifest for p in paths if (p / MANIFEST_NAME).exists()}
                try:
                    if sources and not spool.copy_from(sources, self._has_room):
                        return False
                    break
                except FileNotFoundError:  # merged or dropped since the listing
                    _log.debug("listing %s again", paths[-1], exc_info=True)
                    if not attempts_left:
                        raise
        self._copied[place] = signatures
        return True

    def _has_room(self, size: int) -> bool:
        if self._used_bytes is None:
            self._used_bytes = sum(_size(path) for path in self._state.glob("*/*/*/*.parquet"))
        if self._used_bytes and self._used_bytes + size > self._spool_bytes:
            return False
        self._used_bytes += size
        return True

    def _sender(self, place: Place) -> Sender:
        if place not in self.senders:
            self.senders[place] = Sender(self._bucket, Spool(self._state, place, self._warn))
        return self.senders[place]

    def _forget_if_gone(self, place: Place) -> None:
        with self._lock:
            sender = self.senders[place]
            if place not in self.places and sender.is_done():
                shutil.rmtree(self.senders.pop(place).spool.folder, ignore_errors=True)

    def _recordings_in(self, folder: Path, depth: int = 0) -> list[Path]:
        found: list[Path] = []
        with self._attempt((folder,), f"Cannot read {folder}"):
            if os.path.lexists(folder / MANIFEST_NAME) and (folder / "spans").is_dir():
                return [folder]
            with ignoring(_log, FileNotFoundError), os.scandir(folder) as entries:
                below = sorted(e.path for e in entries if e.is_dir(follow_symlinks=False))
                if depth < _DEEPEST and not folder.samefile(self._state):
                    found = [r for p in below for r in self._recordings_in(Path(p), depth + 1)]
        return found

    @contextlib.contextmanager
    def _attempt(self, subject: object, failure: str) -> Iterator[None]:
        """One recording's trouble does not stop the others."""
        try:
            yield
        except TracerError as error:
            self._report(subject, error)
        except OSError as error:
            step = "Check its owner, and the free space."
            self._report(subject, TracerError(f"{failure}: {error.strerror}.", step))
        else:
            self.problems.pop(subject, None)

    def _report(self, subject: object, error: TracerError) -> None:
        _log.debug("%s failed", subject, exc_info=error)
        if subject not in self.problems:
            self._warn(str(error))
        self.problems[subject] = error


def _claim(state: Path, bucket: Bucket) -> int:
    descriptor = os.open(state, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise TracerError(
            f"Another `tracer upload` to {bucket.url} is using {state}.",
            "Wait for it, or, for other recordings than its own, give another --state.",
        ) from None
    return descriptor


def _signature(recording: Path) -> object:
    """Changes when a segment or the manifest does."""
    found = []
    for name in (MANIFEST_NAME, *TABLES):
        with contextlib.suppress(FileNotFoundError):
            status = (recording / name).stat()
            found.append((status.st_ino, status.st_mtime_ns, status.st_size))
    return found


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
