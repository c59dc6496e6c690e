"""Folds a recording's spans by their path from the outermost one, in bounded memory."""

import functools
from dataclasses import dataclass
from typing import Any

from tracer.analysis.calltree.nodes import Folded, mark_unseen_callers
from tracer.analysis.common.async_links import IS_HANDED_OVER, find_async_links
from tracer.analysis.common.calls import HAS_DURATION
from tracer.analysis.common.estimate import Estimate
from tracer.analysis.common.estimator import SCALED_BY, SUMMED, Estimator
from tracer.analysis.common.results import Summary
from tracer.analysis.common.scratch import Scratch
from tracer.model import kinds
from tracer.model.kinds import TRANSPARENT_KINDS
from tracer.store.attrs import parse_attrs
from tracer.store.reader import Reader
from tracer.store.stacks import read_stacks

_MAX_PATHS = 50_000
_MAX_VARIANTS = 8
_DEEPEST = 127


@dataclass
class Forest:
    """The outermost folded calls of a recording."""

    roots: list[Folded]
    spans_left_out: int  # on the paths that took least time, where there were too many


def fold_paths(reader: Reader, summary: Summary, wanted: str = "true", *, attrs: bool) -> Forest:
    """The spans for which the SQL `wanted` holds, all inside them, and what they hand over.

    Without `attrs`, each path has those of just one of its spans.
    """
    with Scratch(reader) as scratch:
        links = find_async_links(scratch)
        estimator = Estimator(scratch, summary)
        flat = _flatten(scratch, estimator, links.table, wanted, attrs)
        if links.has_any:
            flat = _count_depths_across_threads(scratch, flat)
        variants = _group_by_path(scratch, flat)
        rows = _longest_paths(reader, variants)
        estimates = _estimate_paths(reader, estimator, variants, {row[0] for row in rows})
        ((spans,),) = reader.rows(f"SELECT coalesce(sum(calls), 0) FROM {variants}")
    find = functools.cache(read_stacks(reader).find)
    by_path: dict[int, tuple[int | None, Folded]] = {}
    parse = functools.cache(parse_attrs)
    for row in rows:
        path, above, recording, stack_id, link_stack_id, text, calls, is_inner = row[:8]
        kind, name, *figures = row[8:]
        if path not in by_path:
            stacks = find(recording, stack_id), find(recording, link_stack_id)
            folded = Folded(kind, name or "", *stacks, *figures)
            folded.estimate = estimates.get(path)
            # Format 1 keeps the trees that it was released with.
            folded.is_inner = is_inner and reader.recordings[recording].manifest.format_version > 1
            by_path[path] = above, folded
        by_path[path][1].variants.append((parse(text), calls))
    roots, kept = [], 0
    for above, folded in by_path.values():
        if above in by_path:
            by_path[above][1].children.append(folded)
        elif above is None or folded.kind == "error" or folded.is_handed_over:
            folded.is_handed_over = False
            roots.append(folded)
        else:
            continue
        kept += folded.calls
    mark_unseen_callers(roots)
    return Forest(roots, spans - kept)


def _flatten(scratch: Scratch, estimator: Estimator, links: str, wanted: str, attrs: bool) -> str:
    """Integers only, since each level of nesting reads this again."""
    details = {kind.name: kind.detail for kind in kinds.KINDS.values() if kind.detail}
    flat = f"""
        SELECT recording, pid, tid, id, if({IS_HANDED_OVER}, link, parent) AS parent, depth,
               start_ns, end_ns - start_ns AS ns, self_ns, coalesce(shared_ns, 0) AS shared_ns,
               {IS_HANDED_OVER} AS handed, {SCALED_BY} AS scaled_by,
               {HAS_DURATION} AS timed, status = 'raised' AS raised, kind = 'error' AS is_error,
               kind IN {TRANSPARENT_KINDS} AS transparent, coalesce({wanted}, false) AS wanted,
               hash(recording, rank, kind, name, stack_id, link_stack_id, handed, first_on_stack,
                    CASE WHEN kind = 'error' THEN attrs
                         WHEN kind IN {tuple(details)} AND json_valid(attrs)
                         THEN (attrs ->> {["library", *details.values()]})::VARCHAR END) AS label,
               {"hash(attrs)" if attrs else "0::UBIGINT"} AS variant
        FROM spans LEFT JOIN {links} USING (recording, id)
        WHERE kind <> 'gap' AND depth BETWEEN 0 AND {_DEEPEST}
    """
    return scratch.table(f"SELECT * EXCLUDE (tid) FROM ({estimator.placed(flat)})")


def _count_depths_across_threads(scratch: Scratch, flat: str) -> str:
    placed = scratch.recursive(
        f"""SELECT recording, id, 0 AS level FROM {flat} AS flat ANTI JOIN {flat} AS outside
            ON flat.recording = outside.recording AND flat.parent = outside.id""",
        lambda placed: (
            f"""
            SELECT DISTINCT recording, flat.id, level + 1
            FROM {flat} AS flat JOIN {placed} AS placed USING (recording)
            WHERE parent = placed.id AND level < {_DEEPEST}"""
        ),
    )
    deepened = scratch.table(
        f"""SELECT flat.* REPLACE (level AS depth)
            FROM {flat} AS flat JOIN {placed} USING (recording, id)"""
    )
    scratch.drop(flat, placed)
    return deepened


def _group_by_path(scratch: Scratch, flat: str) -> str:
    """One level of nesting at a time. A span whose parent is missing counts as outermost."""
    level = """
        SELECT flat.*, outside.path AS above,
               if(transparent, outside.path, hash(outside.path::VARCHAR, label)) AS path
        FROM {flat} AS flat LEFT JOIN (SELECT recording, id, path FROM {outside}) AS outside
        ON flat.recording = outside.recording AND flat.parent = outside.id
        WHERE depth = {depth:d} AND (wanted OR outside.path NOT NULL)
    """
    variants = """
        SELECT path, above, depth, is_error, variant, recording, pid, scaled_by, unit,
               min(id) AS example, min(start_ns) AS first_ns, count(*) AS calls,
               sum(ns) AS extent_ns, coalesce(sum(ns) FILTER (timed), 0) AS total_ns,
               coalesce(sum(self_ns) FILTER (timed), 0) AS self_ns,
               count(*) FILTER (raised) AS raised, count(*) FILTER (NOT timed) AS untimed,
               bool_or(handed AND above NOT NULL) AS handed, sum(shared_ns) AS shared_ns
        FROM {level} WHERE NOT transparent GROUP BY ALL
    """
    nothing = level.format(
        flat=flat, outside=f"(SELECT *, label AS path FROM {flat} LIMIT 0)", depth=-1
    )
    outside = scratch.table(nothing)
    grouped = scratch.table(variants.format(level=outside))
    for (depth,) in scratch.reader.rows(f"SELECT DISTINCT depth FROM {flat} ORDER BY depth"):
        inside = scratch.table(level.format(flat=flat, outside=outside, depth=depth))
        scratch.reader.rows(f"INSERT INTO {grouped} {variants.format(level=inside)}")
        scratch.drop(outside)
        outside = inside
    scratch.drop(flat, outside)
    return grouped


def _estimate_paths(
    reader: Reader, estimator: Estimator, variants: str, paths: set[int]
) -> dict[int, Estimate]:
    # DuckDB takes one long string a hundred times faster than a list.
    counted = f"""SELECT *, path AS key FROM {variants}
                  WHERE path IN (SELECT try_cast(unnest(string_split($paths, ',')) AS UBIGINT))"""
    rows = reader.rows(
        f"SELECT key, {SUMMED} FROM ({estimator.estimates(counted)}) GROUP BY key",
        paths=",".join(map(str, paths)),
    )
    return {path: Estimate(*summed) for path, summed in rows if summed}


def _longest_paths(reader: Reader, variants: str) -> list[Any]:
    """A row per variant. No path is longer than the one above it, so few lose their parent."""
    return reader.rows(
        f"""
        WITH paths AS (
            SELECT path, any_value(above) AS above, min(first_ns) AS first_ns, sum(calls) AS calls,
                   sum(total_ns) AS total_ns, sum(self_ns) AS self_ns, sum(raised) AS raised,
                   sum(untimed) AS untimed, bool_or(handed) AS handed, sum(shared_ns) AS shared_ns
            FROM {variants} GROUP BY path
            ORDER BY bool_or(is_error) DESC, sum(extent_ns) DESC, min(depth) LIMIT {_MAX_PATHS}
        ), commonest AS (
            SELECT path, recording, min(example) AS id, sum(calls) AS alike
            FROM {variants} SEMI JOIN paths USING (path) GROUP BY path, recording, variant
            QUALIFY row_number() OVER (PARTITION BY path ORDER BY alike DESC, id)
                    <= {_MAX_VARIANTS}
        )
        SELECT path, above, recording, stack_id, link_stack_id, attrs, alike,
               first_on_stack IS false, kind, name, rank, first_ns, calls, total_ns, paths.self_ns,
               raised, untimed, handed, shared_ns
        FROM spans JOIN commonest USING (recording, id) JOIN paths USING (path)
        ORDER BY first_ns, alike DESC
        """
    )
