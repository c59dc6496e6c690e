"""`report --by rank` as lines of text."""

from tracer.analysis.reports.results.ranks import RankReport, RankRow
from tracer.render.layout import (
    MISSING,
    Column,
    bold,
    count,
    dim,
    duration,
    filled,
    fit,
    paragraph,
    percent,
    place_and_source,
    size,
    table,
)

_MARGIN = " " * 6
_LEGEND = (
    "Last: the matched collectives that the rank entered last. Late: the time for which half the "
    "group had arrived and it had not. Figures are as observed."
)


def render_ranks(report: RankReport, width: int | None) -> list[str]:
    rows = report.rows
    if not rows:
        return ["No process has a rank. Trace the launcher (torchrun, mpirun, srun) or its ranks."]
    several_hosts = len({row.host for row in rows}) > 1
    heading, cells = table(
        filled(
            Column("Rank", [str(row.rank) for row in rows]),
            Column("Host", [fit(row.host, 16) * several_hosts for row in rows], left=True),
            Column("Running", [_running(row) for row in rows]),
            Column("In ops", [duration(row.operator_ns) for row in rows]),
            Column("Collectives", [count(row.collectives) for row in rows]),
            Column("Bytes", [size(row.collective_bytes) for row in rows]),
            Column("Waited", [duration(row.waited_ns) for row in rows]),
            Column("Last", [f"{r.last:,}/{r.matched:,}" if r.matched else MISSING for r in rows]),
            Column("Late", [duration(row.late_ns if row.matched else None) for row in rows]),
        )
    )
    lines = [bold("Ranks, with the line where each spends most time"), heading]
    for row, text in zip(rows, cells, strict=True):
        lines.append(text)
        if row.place:
            room = width and width - len(_MARGIN)
            lines.append(_MARGIN + dim(place_and_source(row.place, row.source, room)))
    if any(row.matched for row in rows):
        lines += map(dim, paragraph(_LEGEND, width))
    return lines


def _running(row: RankRow) -> str:
    sampled_ns = sum(row.states_ns.values()) - row.states_ns.get("unknown", 0)
    return percent(row.states_ns.get("running", 0) / sampled_ns if sampled_ns else None)
