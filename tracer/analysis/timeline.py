"""The timeline's queries. Their results are bounded, however many spans there are."""

import threading
from typing import Any

from tracer.analysis.implied_gaps import implied_gaps
from tracer.analysis.pictures import (
    DEEPEST_LANE,
    Gap,
    Label,
    Overview,
    Picture,
    Track,
    TrackPicture,
)
from tracer.analysis.span_index import SpanIndex, coarser, resolution_for
from tracer.analysis.summary import summarize
from tracer.analysis.threads import ThreadKey, sampled_threads
from tracer.store.frames import place
from tracer.store.reader import Reader, scan

_MOST_TRACKS = 2_000
_MOST_WINDOWS = 5_000
_MOST_ROWS = 40_000  # each of cells, runs of samples, and gaps
_COARSENINGS = (1, 4, 16)
_LABEL_LENGTH = 300
_LONGEST_SAMPLE_NS = 10 * 10**9
_FOREVER_NS = 2**63 - 1


class Timeline:
    """For readers of one database."""

    def __init__(self) -> None:
        self._index = SpanIndex()
        self._lock = threading.Lock()

    def overview(self, reader: Reader) -> Overview:
        with self._lock:
            self._index.update(reader)
            lanes = self._lanes(reader)
            windows = self._windows(reader)
        footers = [segment.footer for segment in reader.segments["spans"] if segment.footer.rows]
        origin_ns = reader.started_ns
        until_ns = max([reader.until_ns, *(footer.end_ns for footer in footers)])
        summary = summarize(reader)
        tracks = _tracks(reader, lanes)
        if len(tracks) > _MOST_TRACKS:
            summary.notes.append(f"Only the busiest {_MOST_TRACKS:,} threads have a track.")
        if DEEPEST_LANE + 1 in lanes.values():
            summary.notes.append(f"Only {DEEPEST_LANE + 1} levels of nested spans are drawn.")
        return Overview(
            origin_ns=str(origin_ns),
            duration_ns=until_ns - origin_ns,
            summary=summary,
            tracks=tracks[:_MOST_TRACKS],
            windows=[(start_ns - origin_ns, end_ns - origin_ns) for start_ns, end_ns in windows],
        )

    def picture(self, reader: Reader, start_ns: int, end_ns: int, buckets: int) -> Picture:
        with self._lock:
            self._index.update(reader)
            for factor in _COARSENINGS:
                resolution_ns = resolution_for(end_ns - start_ns, buckets) * factor
                view = reader, start_ns, end_ns, resolution_ns
                cells, runs, gaps = self._cells(*view), _runs(*view), self._gaps(*view)
                if complete := max(len(cells), len(runs), len(gaps)) < _MOST_ROWS:
                    break
            gaps += [
                (recording, pid, first_ns - start_ns, last_ns - start_ns, reason, None, 1)
                for recording, pid, first_ns, last_ns, reason in implied_gaps(reader, self._index)
                if first_ns <= end_ns and last_ns >= start_ns
            ]
        return _assemble(start_ns, resolution_ns, cells, runs, gaps, complete)

    def _lanes(self, reader: Reader) -> dict[ThreadKey, int]:
        rows = reader.rows(
            f"""SELECT recording, pid, tid, max(depth) + 1
                FROM ({self._index.all_cells(reader)}) GROUP BY ALL"""
        )
        return {(recording, pid, tid): lanes for recording, pid, tid, lanes in rows}

    def _windows(self, reader: Reader) -> list[tuple[int, int]]:
        """From the first span to the last between two gaps of a process."""
        rows = reader.rows(
            f"""
            WITH gaps_in_order AS (
                SELECT recording, pid, max(end_ns) OVER so_far AS opens_ns,
                       lead(start_ns, 1, {_FOREVER_NS}) OVER so_far AS closes_ns
                FROM (
                    SELECT recording, pid, start_ns, end_ns FROM ({self._index.gaps(reader)})
                    WHERE reason <> 'lost'
                    UNION ALL SELECT DISTINCT recording, pid, 0, 0
                    FROM ({self._index.all_cells(reader)})
                ) WINDOW so_far AS (PARTITION BY recording, pid ORDER BY start_ns, end_ns)
            ), stretches AS (
                SELECT * FROM gaps_in_order WHERE opens_ns < closes_ns
            )
            SELECT greatest(min(start_ns), opens_ns) AS first_ns, least(max(end_ns), closes_ns)
            FROM ({self._index.all_cells(reader)}) AS cell ASOF JOIN stretches
            ON cell.recording = stretches.recording AND cell.pid = stretches.pid
               AND cell.end_ns >= opens_ns
            WHERE start_ns < closes_ns
            GROUP BY cell.recording, cell.pid, opens_ns, closes_ns
            ORDER BY first_ns DESC LIMIT {_MOST_WINDOWS}
            """
        )
        return rows[::-1]

    def _cells(self, reader: Reader, start_ns: int, end_ns: int, resolution_ns: int) -> list[Any]:
        cells = coarser(self._index.cells(reader, start_ns, end_ns, resolution_ns), resolution_ns)
        return reader.rows(
            f"""SELECT recording, pid, tid, kind, left(name, {_LABEL_LENGTH}), depth,
                       start_ns - $start, end_ns - $start, spans, busy_ns, flags, id
                FROM ({cells}) ORDER BY depth, start_ns LIMIT {_MOST_ROWS}""",
            start=start_ns,
        )

    def _gaps(self, reader: Reader, start_ns: int, end_ns: int, resolution_ns: int) -> list[Any]:
        return reader.rows(
            f"""SELECT recording, pid, min(start_ns) - $start AS first_ns, max(end_ns) - $start,
                       left(reason, {_LABEL_LENGTH}), sum(lost), count(*)
                FROM ({self._index.gaps(reader)}) WHERE start_ns <= $end AND end_ns >= $start
                GROUP BY recording, pid, reason, start_ns // $resolution
                ORDER BY first_ns LIMIT {_MOST_ROWS}""",
            start=start_ns,
            end=end_ns,
            resolution=resolution_ns,
        )


def _tracks(reader: Reader, lanes: dict[ThreadKey, int]) -> list[Track]:
    """Main threads, then those with spans, then the rest by how much they ran."""
    threads = sampled_threads(reader)
    tracks = [
        Track(*key, thread.name, lanes.get(key, 0), thread.states_ns)
        for key, thread in threads.items()
    ]
    tracks += [Track(*key, None, count, {}) for key, count in lanes.items() if key not in threads]
    return sorted(
        tracks, key=lambda t: (t.tid != t.pid, not t.lanes, -t.states_ns.get("running", 0), t.tid)
    )


def _runs(reader: Reader, start_ns: int, end_ns: int, resolution_ns: int) -> list[Any]:
    """Stretches of one state and line. A bucket shows its first sample, which favours no state."""
    last_ns = end_ns + _LONGEST_SAMPLE_NS
    segments = [
        segment
        for segment in reader.segments["samples"]
        if segment.footer.start_ns <= last_ns and segment.footer.end_ns >= start_ns
    ]
    return reader.rows(
        f"""
        WITH buckets AS (
            SELECT recording, pid, tid, min(time_ns - weight_ns) AS start_ns,
                   max(time_ns) AS end_ns, max(weight_ns) AS weight_ns,
                   arg_min(state, time_ns) AS state,
                   arg_min_null(stack_id, time_ns) AS stack_id
            FROM ({scan("samples", segments)})
            WHERE time_ns >= $start AND time_ns - weight_ns <= $end
            GROUP BY recording, pid, tid, time_ns // $resolution
        ), marked AS (
            -- Samples come unevenly, so each reaches back to the one before unless that is far.
            SELECT *, lag(end_ns) OVER thread AS before_ns,
                   coalesce(start_ns - before_ns <= 2 * weight_ns, false) AS adjoins,
                   NOT adjoins OR state IS DISTINCT FROM lag(state) OVER thread
                       OR site_id IS DISTINCT FROM lag(site_id) OVER thread AS is_new
            FROM buckets LEFT JOIN stacks USING (recording, stack_id)
            WINDOW thread AS (PARTITION BY recording, pid, tid ORDER BY end_ns)
        ), runs AS (
            SELECT recording, pid, tid, state, site_id AS frame_id,
                   min(if(adjoins, before_ns, start_ns)) AS start_ns,
                   max(end_ns) AS end_ns, arg_min(stack_id, end_ns) AS stack_id
            FROM (SELECT *, count_if(is_new)
                            OVER (PARTITION BY recording, pid, tid ORDER BY end_ns) AS run
                  FROM marked)
            GROUP BY recording, pid, tid, run, state, site_id
        )
        SELECT recording, pid, tid, right(file, {_LABEL_LENGTH}), line,
               left(trim(source), {_LABEL_LENGTH}), start_ns - $start, end_ns - $start, state,
               stack_id::VARCHAR
        FROM runs LEFT JOIN frames USING (recording, frame_id)
        ORDER BY start_ns LIMIT {_MOST_ROWS}
        """,
        start=start_ns,
        end=end_ns,
        resolution=resolution_ns,
    )


def _assemble(
    start_ns: int,
    resolution_ns: int,
    cells: list[Any],
    runs: list[Any],
    gaps: list[Any],
    complete: bool,
) -> Picture:
    tracks = {key: TrackPicture(*key) for key in {row[:3] for row in cells + runs}}
    labels: dict[tuple[str, str, str | None], int] = {}
    for row in cells:
        label = labels.setdefault((row[3], row[4], None), len(labels))
        depth, start, end, count, busy_ns, flags, span_id = row[5:]
        tracks[row[:3]].spans.append((depth, start, end, count, busy_ns, flags, span_id, label))
    for row in runs:
        file, line, source, start, end, state, stack_id = row[3:]
        site = labels.setdefault(("line", place(file, line), source), len(labels)) if file else None
        tracks[row[:3]].samples.append((start, end, state, site, stack_id))
    return Picture(
        str(start_ns),
        resolution_ns,
        list(tracks.values()),
        [Gap(*row) for row in gaps],
        [Label(*label) for label in labels],
        complete,
    )
