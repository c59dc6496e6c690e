"""A daemon's targets as a table."""

import pwd
import time
from collections.abc import Callable, Sequence
from typing import Any

from tracer.api.routes.targets_model import TargetEntry
from tracer.render.layout import MISSING, Column, count, filled, fit, percent, room_after, table

_MIN_REASON_WIDTH = 20


def render_targets(listed: Sequence[dict[str, Any]], width: int | None) -> list[str]:
    if not listed:
        return ["No targets. Add a rule to the config, or run: tracer daemon attach --pid P"]
    entries = [TargetEntry(**each) for each in listed]

    def column(title: str, cell: Callable[[TargetEntry], str], left: bool = False) -> Column:
        return Column(title, list(map(cell, entries)), left)

    def if_live(title: str, cell: Callable[[TargetEntry], str]) -> Column:
        return column(title, lambda entry: cell(entry) if entry.state == "live" else MISSING)

    columns = filled(
        column("ID", lambda entry: str(entry.id)),
        column("Name", lambda entry: entry.name, left=True),
        column("State", lambda entry: entry.state, left=True),
        column("Pid", _pids, left=True),
        column("For", _asker, left=True),
        column("Since", _since, left=True),
        column("Budget", lambda e: f"{e.budget_percent:g}%" if e.budget_percent else "off"),
        if_live("Est. cost", lambda entry: percent(entry.overhead_ratio)),
        if_live("Traced", lambda entry: percent(entry.traced_ratio)),
        column("Lost", lambda entry: count(entry.lost_events or None)),
        column("Disk", lambda entry: f"{entry.disk_bytes / 1e6:,.1f} MB"),
    )
    room = room_after(columns, width)
    room = None if room is None else max(room, _MIN_REASON_WIDTH)
    why = filled(column("Why", lambda entry: fit(entry.reason or "", room), left=True))
    heading, rows = table([*columns, *why])
    return [heading, *rows]


def _pids(entry: TargetEntry) -> str:
    children = len(set(entry.processes) - set(entry.pids))
    return ",".join(map(str, entry.pids)) + (f" +{children}" if children else "")


def _asker(entry: TargetEntry) -> str:
    try:
        return "rule" if entry.rule else pwd.getpwuid(entry.uid or 0).pw_name
    except KeyError:  # a user without a name
        return str(entry.uid)


def _since(entry: TargetEntry) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(int(entry.started_ns) / 1e9))
