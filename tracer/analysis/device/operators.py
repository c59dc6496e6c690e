"""The kernels that take most device time, with their operators, shapes, lines and FLOP/s."""

import json

from tracer.analysis.device.results import WorkRow
from tracer.analysis.device.work import SITES, Work
from tracer.analysis.frameworks import lookup
from tracer.store.attrs import attribute, parse_attrs
from tracer.store.frames import place


def busiest_kernels(work: Work, limit: int | None) -> tuple[list[WorkRow], int]:
    """Return the rows, and how many more there are."""
    rows = work.reader.rows(
        f"""
        WITH runs AS (
            FROM {work.placed} LEFT JOIN {_operators(work)} USING (recording, tid, launch_ns)
                 LEFT JOIN {SITES} USING (recording, stack_id)
        ), rates AS (
            SELECT call, sum(ns) AS call_ns FROM runs WHERE flops NOT NULL GROUP BY call
        )
        SELECT short_name, operator, shapes, dtype, backward, file, line, max(source), count(*),
               sum(ns)::BIGINT AS device_ns,
               -- Each run has the share of its call's work that it has of its call's time.
               sum(flops * ns / call_ns) / nullif(device_ns, 0) * 1e9, count(*) OVER ()
        FROM runs LEFT JOIN (FROM rates WHERE call_ns > 0) USING (call)
        GROUP BY short_name, operator, shapes, dtype, backward, file, line
        ORDER BY device_ns DESC, short_name, shapes {"" if limit is None else f"LIMIT {limit:d}"}
        """
    )
    found = [
        WorkRow(
            kernel,
            operator,
            _shapes(shapes),
            dtype,
            backward,
            file and place(file, line),
            file,
            line,
            source and source.strip(),
            *figures,
        )
        for kernel, operator, shapes, dtype, backward, file, line, source, *figures, _ in rows
    ]
    return found, rows[0][-1] - len(rows) if rows else 0


def _operators(work: Work) -> str:
    """Make a table of each launch's operator: the innermost of known work, else the outermost."""
    calls = work.scratch.table(
        f"""SELECT around.recording, around.tid, launch_ns, hops, around.id, name, attrs
            FROM {work.around} AS around JOIN spans USING (recording, id)
            WHERE around.kind = 'op'"""
    )
    known = [
        [name, attrs, flops]
        for name, attrs in work.reader.rows(f"SELECT DISTINCT name, attrs FROM {calls}")
        if name and (flops := lookup.flops_of(name, parse_attrs(attrs)))
    ]
    return work.scratch.table(
        f"""
        WITH known AS (
            SELECT entry ->> 0 AS name, entry ->> 1 AS attrs, (entry ->> 2)::DOUBLE AS flops
            FROM (SELECT unnest($known::JSON::JSON[]) AS entry)
        ), counted AS (
            SELECT *, hops > min(hops) FILTER (flops NOT NULL)
                             OVER (PARTITION BY recording, tid, launch_ns) AS is_outer
            FROM {calls} LEFT JOIN known USING (name, attrs)
        ), judged AS (
            -- `linear` has the work of its `addmm`, which must not count twice.
            SELECT * REPLACE (
                if(bool_or(is_outer) OVER (PARTITION BY recording, id), NULL, flops) AS flops
            ) FROM counted
        )
        SELECT recording, tid, launch_ns, struct_pack(recording, id) AS call,
               name AS operator, flops,
               {attribute("shapes")} AS shapes, {attribute("$.dtypes[0]")} AS dtype
        FROM (FROM judged QUALIFY row_number() OVER (
              PARTITION BY recording, tid, launch_ns ORDER BY flops IS NULL, hops DESC) = 1)
        """,
        known=json.dumps(known),
    )


def _shapes(text: str | None) -> list[list[int] | None] | None:
    shapes = parse_attrs(f'{{"shapes": {text or "null"}}}').get("shapes")
    if not isinstance(shapes, list):
        return None
    return [
        each if isinstance(each, list) and all(type(size) is int for size in each) else None
        for each in shapes
    ]
