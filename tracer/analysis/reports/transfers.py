"""Where the host waits for a device, and what it copies."""

from tracer.analysis.common.async_links import CHARGED_STACK
from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.reports.results.kernels import CopyRow, SyncRow
from tracer.store.attrs import attribute
from tracer.store.frames import place
from tracer.store.reader import Reader

_COPIES_BACK = f"(kind = 'memcpy' AND {attribute('direction')} = 'device_to_host')"
_WAS_RUN = f"status <> 'raised' AND {attribute('graph')} IS DISTINCT FROM 'captured'"
_SYNCS = f"(kind = 'sync' OR kind = 'alloc' AND {attribute('waits_for')} NOT NULL)"
WAITS_FOR_DEVICE = f"({_SYNCS} OR {_COPIES_BACK} AND {attribute('blocking')} = 'true')"


def list_syncs(reader: Reader, limit: int | None) -> list[SyncRow]:
    """By line and operator. A copy to pageable memory waits for the device even if it is called
    asynchronous, so the copies of an operator that syncs count towards its wait."""
    rows = reader.rows(
        f"""
        WITH waits AS MATERIALIZED (
            SELECT recording, tid, {CHARGED_STACK} AS stack_id, start_ns, end_ns,
                   {WAITS_FOR_DEVICE} IS TRUE AS is_sync, {HAS_DURATION} AS is_timed
            FROM spans WHERE {_SYNCS} OR {_COPIES_BACK}
        ), operators AS (
            SELECT recording, tid, name, start_ns AS from_ns, end_ns AS until_ns
            FROM spans SEMI JOIN waits USING (recording, stack_id)
            WHERE kind = 'op' AND first_on_stack
        ), placed AS (
            SELECT waits.*, if(until_ns >= end_ns, name, NULL) AS operator
            FROM waits ASOF LEFT JOIN operators
              ON waits.recording = operators.recording AND waits.tid = operators.tid
                 AND start_ns >= from_ns
        )
        SELECT file, line, max(source), operator, count(*) FILTER (is_sync) AS syncs,
               coalesce(sum(end_ns - start_ns), 0) AS waited_ns, count(*) FILTER (NOT is_timed)
        FROM placed LEFT JOIN stacks USING (recording, stack_id)
             LEFT JOIN frames ON frames.recording = placed.recording AND frame_id = site_id
        GROUP BY file, line, operator HAVING syncs > 0 ORDER BY waited_ns DESC, file, line
        """
    )
    return [
        SyncRow(file and place(file, line), source and source.strip(), *figures)
        for file, line, source, *figures in rows[:limit]
    ]


def list_copies(reader: Reader) -> list[CopyRow]:
    rows = reader.rows(
        f"""SELECT coalesce({attribute("direction")}, 'unknown'), sum(copies),
                   sum(copies * try_cast({attribute("bytes")} AS UBIGINT)::HUGEINT) AS bytes,
                   sum(ns)
            FROM (SELECT attrs, count(*) AS copies,
                         sum(end_ns - start_ns) FILTER ({HAS_DURATION}) AS ns
                  FROM spans WHERE kind = 'memcpy' AND {_WAS_RUN} GROUP BY attrs)
            GROUP BY 1 ORDER BY bytes DESC, 1"""
    )
    return [CopyRow(*row) for row in rows]
