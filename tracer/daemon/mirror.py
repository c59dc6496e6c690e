"""A user's own copy of a recording that the daemon writes. No path of theirs is opened by root."""

import os
from collections.abc import Callable
from pathlib import Path

from tracer.daemon.protocol import MAX_DESCRIPTORS, Client, close_each
from tracer.model import notes
from tracer.model.errors import TracerError
from tracer.store.folder import Folder, Owner, claim_folder
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest, load_manifest
from tracer.store.segments import WRITE_ORDER, Flushes


class Mirror:
    """Copies a target's new segments over the socket, and drops those that the daemon has."""

    def __init__(self, client: Client, target: int, path: Path | None, owner: Owner) -> None:
        self.path, self._folder = claim_folder(path, owner)
        self._client = client
        self._target = target
        self._tables: dict[str, Folder] = {}
        self._copied: set[str] = set()
        # Gets each new segment's name and content, while those that it replaces are still there.
        self.on_segment: Callable[[str, bytes], None] | None = None

    def update(self) -> None:
        """Afterwards the copy has all that the daemon had written at the call."""
        try:
            for table in WRITE_ORDER:
                self._table(table)
            # Again if a flush comes between: the manifest must list the segments that are copied.
            lacking = None
            while True:
                manifest = self._manifest()
                names = self._client.ask("files", id=self._target)
                if lacking in names:  # so it was neither merged nor aged out
                    raise TracerError(
                        f"The daemon lists {lacking}, but does not hand it out.",
                        "If it was started before an upgrade, restart it.",
                    )
                if manifest == self._manifest() and not (lacking := self._copy(names)):
                    break
            if manifest:
                self._folder.publish(MANIFEST_NAME, manifest)
            for name in self._copied - set(names):
                table, _, segment = name.partition("/")
                self._table(table).remove(segment)
                self._copied.remove(name)
        except OSError as error:
            raise TracerError(
                f"Cannot write to {self.path}: {error.strerror}.", "Record elsewhere with -o."
            ) from None

    def finish(self) -> None:
        """Copy all up to this moment. If the daemon goes on writing, the copy says so."""
        is_live = self._client.ask("settle", id=self._target)
        self.update()
        manifest = load_manifest(self.path)
        if is_live and manifest.ended_ns is None:
            manifest.ended_ns = manifest.updated_ns
            manifest.notes.append(notes.Mirrored())
            self._folder.publish(MANIFEST_NAME, dump_manifest(manifest))

    def close(self) -> None:
        for folder in (*self._tables.values(), self._folder):
            folder.close()

    def _manifest(self) -> bytes | None:
        return self._fetch([MANIFEST_NAME]).get(MANIFEST_NAME)

    def _copy(self, names: list[str]) -> str | None:
        """Return the first of `names` that could not be had, if any."""
        wanted = sorted(set(names) - self._copied, key=_order)
        for at in range(0, len(wanted), MAX_DESCRIPTORS // 4):
            contents = self._fetch(some := wanted[at : at + MAX_DESCRIPTORS // 4])
            for name in some:
                if name not in contents:
                    return name
                table, _, segment = name.partition("/")
                self._table(table).publish(segment, contents[name])
                self._copied.add(name)
                if self.on_segment:
                    self.on_segment(name, contents[name])
        return None

    def _fetch(self, names: list[str]) -> dict[str, bytes]:
        fds: list[int] = []
        try:
            request = {"op": "open", "id": self._target, "names": names}
            opened = zip(self._client.exchange(request, received=fds), fds, strict=True)
            return {name: os.pread(fd, os.fstat(fd).st_size, 0) for name, fd in opened}
        finally:
            close_each(fds)

    def _table(self, name: str) -> Folder:
        if name not in self._tables:
            self._tables[name] = self._folder.make_child(name)
        return self._tables[name]


def _order(name: str) -> tuple[int, str]:
    table = name.partition("/")[0]
    return WRITE_ORDER.index(table) if table in WRITE_ORDER else -1, name


class NewRows:
    """Gives a listener each row once, although a merged segment repeats those of its parts."""

    def __init__(self, listener: Callable[[str, object], None]) -> None:
        self._listener = listener
        self._rows: dict[tuple[str, int], int] = {}  # by table and first flush

    def __call__(self, name: str, content: bytes) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        from tracer.store.schema import TABLES

        table, _, segment = name.partition("/")
        first, last = Flushes.of(segment)
        parts = [key for key in self._rows if key[0] == table and first <= key[1] <= last]
        seen = sum(map(self._rows.pop, parts))
        text = [field.name for field in TABLES[table] if pa.types.is_dictionary(field.type)]
        rows = pq.ParquetFile(pa.BufferReader(content), read_dictionary=text).read()
        self._rows[table, first] = rows.num_rows
        rows = rows.slice(seen)
        is_gap = pc.field("kind") == "gap"  # a session hands these over in batches of their own
        for part in (rows.filter(~is_gap), rows.filter(is_gap)) if table == "spans" else (rows,):
            for batch in part.to_batches():
                self._listener(table, batch)
