"""The daemon's folders: a recording for each target, and the windows that were kept.

Only root can write there, so paths are trusted.
"""

import contextlib
import dataclasses
import fcntl
import json
import logging
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tracer.api.routes.targets_model import TargetEntry
from tracer.daemon.config import Recorder
from tracer.daemon.layout import KEPT, RECORDINGS, folders_by_id
from tracer.daemon.reasons import INTERRUPTED, Reason
from tracer.linux.atomic import PARTIAL_SUFFIX
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.store.folder import Folder, Readers
from tracer.store.guard import refuse_inside_recording
from tracer.store.manifest import SnapshotTimes
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest, load_manifest
from tracer.store.segments import list_segments
from tracer.store.snapshot import link_recent, remove_superseded

_log = logging.getLogger(__name__)

_DESCRIPTION = "target.json"
_MAX_PAST = 1000  # recordings, and as many windows


@dataclass
class Item:
    """A recording or a snapshot in the state folder."""

    entry: TargetEntry
    path: Path
    owner: str | None  # a peer's identity; None for root and for rules
    snapshot: SnapshotTimes | None = None  # if it is one that this daemon took

    @property
    def is_live(self) -> bool:
        return self.entry.state in ("attaching", "live")

    def files(self) -> list[str]:
        """The recording's segments, as `table/name`."""
        tables = (path for path in sorted(self.path.iterdir()) if path.is_dir())
        return [f"{table.name}/{path.name}" for table in tables for path in list_segments(table)]


class Archive:
    """Keeps the state folder: numbers its items, takes snapshots, and prunes to the limits."""

    def __init__(self, state: Path, reading_group: int) -> None:
        self.reading_group = reading_group
        self.items: dict[int, Item] = {}
        self._state = state
        try:
            self._claim()
            for number, path in sorted(folders_by_id(state, (RECORDINGS, KEPT)).items()):
                self.items[number] = _recover(number, path)
        except OSError as error:
            raise TracerError(
                f"Cannot use {error.filename or state}: {error.strerror}.",
                "Set `state` in the config to a folder that root owns.",
            ) from None
        self.next_id = max(self.items, default=0) + 1
        with ignoring(_log, OSError, ValueError):
            self.next_id = max(self.next_id, int((state / "next-id").read_text()))

    def new_item(self, entry: TargetEntry, owner: str | None) -> Item:
        """Gives `entry` its id. The folder is yet to be made, and the item to be saved."""
        entry.id, self.next_id = self.next_id, self.next_id + 1
        with ignoring(_log, OSError):  # on a full disk, making the folder says so
            self._publish(self._state, "next-id", b"%d" % self.next_id)
        name = re.sub(r"[^\w.-]", "_", entry.name, flags=re.ASCII)
        shelf = KEPT if entry.state == "kept" else RECORDINGS
        return Item(entry, self._state / shelf / f"{entry.id:06d}-{name}", owner)

    def save(self, item: Item) -> None:
        self.items[item.entry.id] = item
        description = {"entry": vars(item.entry), "owner": item.owner}
        with ignoring(_log, OSError):  # then it is root's alone after a restart
            self._publish(item.path, _DESCRIPTION, json.dumps(description).encode())

    def remove(self, item: Item) -> None:
        self.items.pop(item.entry.id, None)
        shutil.rmtree(item.path, ignore_errors=True)

    def new_window(self, source: Item, since_ns: int, reason: Reason, grows_s: float = 0) -> Item:
        """With `grows_s`, the caller goes on filling it for that long."""
        old = source.entry
        since = str(max(since_ns, int(old.started_ns)))
        entry = TargetEntry(0, old.name, "kept", old.pids, since, None, old.rule, old.uid)
        entry.budget_percent, entry.kept_from = old.budget_percent, old.id
        entry.reason_code, entry.reason = reason
        window = self.new_item(entry, source.owner)
        now = time.time_ns()
        times = SnapshotTimes(now, now + int(grows_s * 1e9) if grows_s else None)
        try:
            self._fill(window, source, times)
        except TracerError:
            self.remove(window)
            raise
        return window

    def fill_window(self, window: Item, source: Item, is_last: bool) -> None:
        """With all that `source` has from the window's start until now."""
        times = window.snapshot
        self._fill(window, source, SnapshotTimes(times.taken_ns) if times and is_last else times)

    def _fill(self, window: Item, source: Item, times: SnapshotTimes | None) -> None:
        """Segments never change, so links to them will do."""
        try:
            manifest, since_ns = load_manifest(source.path), int(window.entry.started_ns)
            self._make_folder(window.path)
            link_recent(source.path, window.path, manifest, since_ns, self._make_folder)
            if source.entry.state != "interrupted":
                manifest.ended_ns = manifest.ended_ns or manifest.updated_ns
            manifest.snapshot = window.snapshot = times
            manifest.notes.insert(0, notes.Snapshot(source.path.name, str(window.entry.reason)))
            self._publish(window.path, MANIFEST_NAME, dump_manifest(manifest))
            window.entry.ended_ns = str(manifest.ended_ns or manifest.updated_ns)
            window.entry.lost_events = source.entry.lost_events
            window.entry.disk_bytes = _disk_bytes(window.path)
        except (OSError, ValueError) as error:
            raise TracerError(f"Cannot keep a window of {source.path.name}: {error}.") from None
        self.save(window)

    def prune(self, limits: Recorder) -> int:
        """Remove what is past the limits. Returns the bytes that each live target may take."""
        live = [item for item in self.items.values() if item.is_live]
        kept = self._prune(
            lambda item: item.entry.state == "kept", limits.keep_for_s, limits.max_disk // 2
        )
        room = limits.max_disk - kept
        self._prune(
            lambda item: not item.is_live and item.entry.state != "kept",
            limits.max_age_s,
            room - sum(item.entry.disk_bytes for item in live),
        )
        return min(limits.target_disk, _ceiling([item.entry.disk_bytes for item in live], room))

    def _prune(self, chosen: Callable[[Item], bool], age_s: float, room: int) -> int:
        """Returns the bytes that stay. Whoever has most loses first, so no user evicts another."""
        for item in list(filter(chosen, self.items.values())):
            if int(item.entry.ended_ns or 0) < time.time_ns() - age_s * 1e9:
                self.remove(item)
        items = list(filter(chosen, self.items.values()))
        while items and (
            (is_large := sum(item.entry.disk_bytes for item in items) > room)
            or len(items) > _MAX_PAST
        ):
            shares: Counter[tuple[int | None, str | None]] = Counter()
            for item in items:
                shares[item.entry.uid, item.entry.rule] += item.entry.disk_bytes if is_large else 1
            greediest = shares.most_common(1)[0][0]
            own = (item for item in items if (item.entry.uid, item.entry.rule) == greediest)
            self.remove(oldest := min(own, key=lambda item: int(item.entry.ended_ns or 0)))
            items.remove(oldest)
        return sum(item.entry.disk_bytes for item in items)

    def _claim(self) -> None:
        refuse_inside_recording(self._state, "Set `state` in the config to another folder.")
        self._state.mkdir(0o755, parents=True, exist_ok=True)
        status = self._state.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise TracerError(
                f"Others than root can write to {self._state}.",
                f"Run: sudo chown root {self._state} && sudo chmod go-w {self._state}",
            )
        self._lock = os.open(self._state / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TracerError(
                f"Another daemon is using {self._state}.",
                "Stop it, or set another `state` and `socket` in the config.",
            ) from None
        for partial in self._state.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        for shelf in (RECORDINGS, KEPT):
            self._make_folder(self._state / shelf)

    def _make_folder(self, path: Path) -> None:
        path.mkdir(0o700, exist_ok=True)
        os.chown(path, -1, self.reading_group)
        path.chmod(0o750)

    def _publish(self, folder: Path, name: str, content: bytes) -> None:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        with contextlib.closing(Folder(descriptor, Readers(self.reading_group))) as opened:
            opened.publish(name, content)


def _ceiling(sizes: list[int], room: int) -> int:
    """The most that the largest may take. The small ones count for what they use, not a share."""
    for at, size in enumerate(sorted(sizes)):
        if (left := len(sizes) - at) == 1 or size * left > room:
            return room // left
        room -= size
    return room


def _recover(number: int, path: Path) -> Item:
    """What an earlier daemon left, which may have been killed at any moment."""
    for partial in path.glob(f"**/.*{PARTIAL_SUFFIX}"):
        partial.unlink()
    for table in filter(Path.is_dir, path.iterdir()):
        remove_superseded(table)
    written_ns = str(path.stat().st_mtime_ns)
    with ignoring(_log, OSError):
        written_ns = str((path / MANIFEST_NAME).stat().st_mtime_ns)
    try:
        description = json.loads((path / _DESCRIPTION).read_bytes())
        item = Item(TargetEntry(**description["entry"]), path, description["owner"])
    except (OSError, ValueError, TypeError, KeyError):
        _log.debug("%s has no usable description", path, exc_info=True)
        name = path.name.partition("-")[2]
        item = Item(TargetEntry(number, name, "live", [], written_ns), path, None)
    if item.is_live:
        item.entry = dataclasses.replace(
            item.entry, state="interrupted", ended_ns=written_ns, processes=[]
        )
        item.entry.reason_code, item.entry.reason = INTERRUPTED
    item.entry.disk_bytes = _disk_bytes(path)
    return item


def _disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())
