"""Copies of what is not uploaded yet, out of the flight recorder's reach.

The bucket alone says what it has. What is remembered here only saves copying.
"""

import contextlib
import dataclasses
import json
import logging
import shutil
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from tracer.model.log import ignoring
from tracer.model.notes import NotUploaded, RowsDropped
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest, load_manifest
from tracer.store.remote.files import publishing
from tracer.store.remote.layout import Place
from tracer.store.segment_file import DamagedSegment, SegmentFile
from tracer.store.segments import WRITE_ORDER, current_names, list_segments, segment_name

_MEMORY_NAME = "memory.json"

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Memory:
    sent: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    after_hole: list[str] = dataclasses.field(default_factory=list)
    copied_until_ns: int = 0
    missed_before_ns: int | None = None


class Spool:
    """Holds one recording's segments until they are sent.

    Segments are named `TABLE/FIRST-LAST.parquet`. Hold `lock` to use it.
    """

    def __init__(self, parent: Path, place: Place, warn: Callable[[str], None]) -> None:
        self.place = place
        self.folder = parent / place.host / place.recording
        self.lock = threading.Lock()
        self.wants_another_look = False
        self._warn = warn
        try:
            self._memory = _Memory(**json.loads((self.folder / _MEMORY_NAME).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            _log.debug("nothing is remembered of %s: %s", place, error)
            self._memory = _Memory()

    @property
    def sent(self) -> list[str]:
        return self._memory.sent

    @property
    def left_out(self) -> list[str]:
        return self._memory.left_out

    def may_follow_a_hole(self, name: str) -> bool:
        return name in self._memory.after_hole

    def copy_from(self, sources: Mapping[Path, Manifest], has_room: Callable[[int], bool]) -> bool:
        """From a recording and its copies or kept windows, whose manifests were read just before.

        False if some segments have to wait for room.
        """
        memory = self._memory
        origins, followers = _list_together(sources)
        leader = max(sources, key=lambda source: sources[source].recency)
        dropped_ns = load_manifest(leader).dropped_before_ns
        if dropped_ns and dropped_ns > max(memory.copied_until_ns, memory.missed_before_ns or 0):
            memory.missed_before_ns = dropped_ns
            self._warn(f"The oldest rows of {leader} were removed before this uploader saw them.")
        memory.sent = [name for name in memory.sent if name in origins]
        waiting = set(self.waiting())
        memory.after_hole = [name for name in memory.after_hole if name in waiting]
        known = {*memory.sent, *memory.left_out, *waiting}
        checksums = {
            source / table / segment_name(info.first, info.last): info.crc32
            for source, manifest in sources.items()
            for table, listed in (manifest.segments or {}).items()
            for info in listed
        }
        until_ns = memory.copied_until_ns
        try:
            for name, source in origins.items():
                if name not in known:
                    if not has_room((source / name).lstat().st_size):
                        return False
                    memory.after_hole += [] if name in followers else [name]
                    until_ns = max(until_ns, self._copy(source, name, checksums.get(source / name)))
            memory.copied_until_ns = until_ns
            if (memory.missed_before_ns or 0) > (dropped_ns or 0):  # a fuller copy has turned up
                memory.missed_before_ns = dropped_ns
            self._keep_manifest(sources[leader])
            return True
        finally:
            self._save()

    def waiting(self) -> list[str]:
        """In the order to send them. Parts of a merged segment that is here too are removed."""
        names = []
        for table in WRITE_ORDER:
            paths = {path.name: path for path in (self.folder / table).glob("*.parquet")}
            current = current_names(paths)
            for name in paths.keys() - current:
                paths[name].unlink()
            names += [f"{table}/{name}" for name in current]
        return names

    def manifest(self) -> Manifest | None:
        """The one to send after all that waits now. It says what the bucket lacks, if anything."""
        try:
            manifest = load_manifest(self.folder)
        except (OSError, ValueError) as error:
            _log.debug("no manifest to send for %s: %s", self.place, error)
            return None
        manifest.dropped_before_ns = self._memory.missed_before_ns
        manifest.notes = [note for note in manifest.notes if not isinstance(note, RowsDropped)]
        manifest.notes += [NotUploaded(name) for name in self._memory.left_out]
        return manifest

    def mark_sent(self, names: Collection[str]) -> None:
        self._memory.sent += names
        self._save()
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def mark_unsent(self, names: Collection[str]) -> None:
        """They will be copied again."""
        self._memory.sent = [name for name in self._memory.sent if name not in names]
        self.wants_another_look = True
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def leave_out(self, name: str, why: str) -> None:
        self._warn(f"{name} of {self.place.recording} is left out: {why}.")
        self._memory.left_out.append(name)
        self.wants_another_look = True  # for the manifest to say so
        self._save()
        (self.folder / name).unlink(missing_ok=True)

    def _copy(self, source: Path, name: str, crc32: int | None) -> int:
        """Copy a segment, and return the time of its latest row."""
        try:
            with contextlib.closing(SegmentFile(source / name, name.split("/")[0], 0)) as segment:
                if not segment.is_intact(crc32):
                    raise DamagedSegment
                with open(segment.location, "rb") as file, publishing(self.folder / name) as copy:
                    shutil.copyfileobj(file, copy)
                return segment.footer.end_ns
        except DamagedSegment:
            self.leave_out(name, "it is damaged")
            return 0

    def _keep_manifest(self, manifest: Manifest) -> None:
        with ignoring(_log, OSError, ValueError):
            manifest = max(manifest, load_manifest(self.folder), key=lambda each: each.recency)
        with publishing(self.folder / MANIFEST_NAME) as file:
            file.write(dump_manifest(manifest))

    def _save(self) -> None:
        with publishing(self.folder / _MEMORY_NAME) as file:
            file.write(json.dumps(vars(self._memory)).encode())


def _list_together(sources: Collection[Path]) -> tuple[dict[str, Path], set[str]]:
    """Where each segment is, in the order to copy them, and those whose predecessor is there."""
    origins: dict[str, Path] = {}
    followers: set[str] = set()
    for table in reversed(WRITE_ORDER):  # so that whatever a row names is there
        found: dict[str, Path] = {}
        for source in sources:
            names = _segment_names(source, table)
            found |= dict.fromkeys(names, source)
            followers.update(f"{table}/{name}" for name in names[1:])
        origins = {f"{table}/{name}": found[name] for name in current_names(found)} | origins
    return origins, followers


def _segment_names(recording: Path, table: str) -> list[str]:
    folder = recording / table
    if folder.is_symlink() or not folder.exists():
        return []
    return [path.name for path in list_segments(folder)]
