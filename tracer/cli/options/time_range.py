"""`--from` and `--to`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click

_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_UNITS_NS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_OFFSET = re.compile(rf"(-?)([0-9]{{1,19}}(?:\.[0-9]*)?|\.[0-9]+) ?({'|'.join(_UNITS_NS)})?")


@dataclass(frozen=True)
class Moment:
    ns: int
    origin: str  # start, end or epoch

    def unix_ns(self, started_ns: int, until_ns: int) -> int:
        return self.ns + {"start": started_ns, "end": until_ns, "epoch": 0}[self.origin]


def parse_moment(_: click.Context, __: click.Parameter, text: str | None) -> Moment | None:
    if text is None:
        return None
    if match := _OFFSET.fullmatch(text):
        ns = int(Decimal(match[2]) * _UNITS_NS[match[3] or "s"])
        return Moment(-ns, "end") if match[1] else Moment(ns, "start")
    try:
        since = datetime.fromisoformat(text).astimezone() - datetime.fromtimestamp(0, UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give a time such as 1.5, 200ms, -10s or 2026-03-01T14:30."
        ) from None
    return Moment(since // timedelta(microseconds=1) * 1000, "epoch")
