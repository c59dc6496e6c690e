"""Spans at a chosen resolution, without reading every span for every view.

A cell is one span, or several of one thread and depth that start in the same time bucket and are
each shorter than it. Errors, which have no length, merge only with errors. Cells merge into coarser
cells. Each segment is reduced to cells once, and is read again only for views so close that they
overlap few segments.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

from tracer.analysis.pictures import DEEPEST_LANE, INFERRED, OPEN, RAISED
from tracer.store.reader import Reader, scan
from tracer.store.segment_file import Identity, SegmentFile

_BUCKETS_PER_SEGMENT = 1024


@dataclass(frozen=True)
class _Entry:
    key: int
    folder: Path
    resolution_ns: int


def resolution_for(length_ns: int, buckets: int) -> int:
    """A power of two, so that buckets stay put while a view pans, and nest across zooms."""
    return 1 << max(0, length_ns // buckets - 1).bit_length()


def coarser(cells: str, resolution_ns: int) -> str:
    return f"""
        SELECT recording, pid, tid, depth, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
               sum(spans)::BIGINT AS spans, sum(busy_ns)::BIGINT AS busy_ns,
               bit_or(flags) AS flags, max(longest_ns) AS longest_ns,
               arg_max(id, longest_ns) AS id, arg_max(kind, longest_ns) AS kind,
               arg_max(name, longest_ns) AS name
        FROM ({cells}) AS fine
        GROUP BY recording, pid, tid, depth, fine.start_ns >> {resolution_ns.bit_length() - 1},
                 fine.longest_ns >= {resolution_ns}, fine.kind = 'error'
    """


def _one_cell_each(segments: list[SegmentFile]) -> str:
    return f"""
        SELECT recording, pid, tid, depth, start_ns, end_ns, 1 AS spans,
               end_ns - start_ns AS busy_ns,
               CASE status WHEN 'ok' THEN 0 WHEN 'raised' THEN {RAISED} WHEN 'open' THEN {OPEN}
                           ELSE {INFERRED} END AS flags,
               end_ns - start_ns AS longest_ns, id, kind, name
        FROM ({scan("spans", segments)})
        WHERE kind <> 'gap' AND depth BETWEEN 0 AND {DEEPEST_LANE}
    """


def _gaps(segments: list[SegmentFile]) -> str:
    return f"""
        SELECT recording, pid, start_ns, end_ns,
               regexp_extract(attrs, '"reason": ?"([^"]*)"', 1) AS reason,
               TRY_CAST(regexp_extract(attrs, '"lost": ?([0-9]+)', 1) AS BIGINT) AS lost
        FROM ({scan("spans", segments)}) WHERE kind = 'gap'
    """


class SpanIndex:
    """Lives in one database. Use it from one thread at a time, and `update` it first."""

    def __init__(self) -> None:
        self._entries: dict[Identity, _Entry] = {}
        self._keys = itertools.count()

    def update(self, reader: Reader) -> None:
        for table, nothing in (("cells", coarser(_one_cell_each([]), 1)), ("gaps", _gaps([]))):
            reader.rows(
                f"CREATE TABLE IF NOT EXISTS {table} AS SELECT 0 AS key, * FROM ({nothing})"
            )
        segments = {segment.identity: segment for segment in reader.segments["spans"]}
        folders = {recording.path / "spans" for recording in reader.recordings}
        for identity, entry in list(self._entries.items()):
            if entry.folder in folders and identity not in segments:
                reader.rows("DELETE FROM cells WHERE key = $key", key=entry.key)
                reader.rows("DELETE FROM gaps WHERE key = $key", key=entry.key)
                del self._entries[identity]
        for identity, segment in segments.items():
            if identity not in self._entries:
                self._entries[identity] = self._add(reader, segment)

    def cells(self, reader: Reader, start_ns: int, end_ns: int, resolution_ns: int) -> str:
        """A SELECT of the cells in this range, none coarser than `resolution_ns`."""
        fine_enough: list[SegmentFile] = []
        too_coarse: list[SegmentFile] = []
        for segment in reader.segments["spans"]:
            if segment.footer.start_ns <= end_ns and segment.footer.end_ns >= start_ns:
                fits = self._entries[segment.identity].resolution_ns <= resolution_ns
                (fine_enough if fits else too_coarse).append(segment)
        return f"""
            SELECT * FROM ({self._stored("cells", fine_enough)}
                           UNION ALL {_one_cell_each(too_coarse)})
            WHERE start_ns <= {end_ns:d} AND end_ns >= {start_ns:d}
        """

    def all_cells(self, reader: Reader) -> str:
        return self._stored("cells", reader.segments["spans"])

    def gaps(self, reader: Reader) -> str:
        return self._stored("gaps", reader.segments["spans"])

    def _add(self, reader: Reader, segment: SegmentFile) -> _Entry:
        length_ns = segment.footer.end_ns - segment.footer.first_end_ns
        resolution_ns = resolution_for(length_ns, _BUCKETS_PER_SEGMENT)
        key = next(self._keys)
        cells = coarser(_one_cell_each([segment]), resolution_ns)
        reader.rows(f"INSERT INTO cells SELECT {key}, * FROM ({cells})")
        reader.rows(f"INSERT INTO gaps SELECT {key}, * FROM ({_gaps([segment])})")
        return _Entry(key, segment.path.parent, resolution_ns)

    def _stored(self, table: str, segments: list[SegmentFile]) -> str:
        # A recording's index depends on which recordings the reader was given.
        keys = [self._entries[segment.identity].key for segment in segments]
        recordings = [segment.recording for segment in segments]
        return f"""
            SELECT chosen.recording, {table}.* EXCLUDE (key, recording)
            FROM {table} JOIN (
                SELECT unnest({keys}::INTEGER[]) AS key,
                       unnest({recordings}::INTEGER[]) AS recording
            ) AS chosen USING (key)
        """
