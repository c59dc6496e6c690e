"""Points in a recording's time, as `--from` and `--to` name them."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from tracer.model.errors import TracerError
from tracer.model.parsing import parse_nanoseconds

_MICROSECOND = timedelta(microseconds=1)


def _read_iso_time(text: str) -> datetime:
    """Python 3.10 reads only the forms that it writes, so `Z`, `+0100` and `.5` are spelled out."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", text)
    text = re.sub(r"(?<=T)(\d\d)(\d\d)(\d\d)?", lambda m: f"{m[1]}:{m[2]}:{m[3] or '00'}", text)
    text = re.sub(r"[.,](\d+)", lambda m: f".{m[1][:6]:0<6}", text)
    text = re.sub(r"(:[\d.]+ ?[+-]\d\d)(\d\d)?$", lambda m: f"{m[1]}:{m[2] or '00'}", text)
    return datetime.fromisoformat(re.sub("Z$", "+00:00", text))


class EmptyRange(TracerError):
    """A range ends before it begins."""

    def __init__(self) -> None:
        super().__init__("The range must begin before it ends.", "Swap the two times.")


@dataclass(frozen=True)
class Moment:
    """A time that counts from the start of the recordings, from their end, or from 1970."""

    ns: int
    origin: Literal["start", "end", "epoch"]

    @classmethod
    def of(cls, time: "float | str | timedelta | datetime | Moment") -> "Moment":
        """Read a time. A negative one counts from the end. Raises `ValueError`."""
        if isinstance(time, Moment):
            return time
        if isinstance(time, str):
            return cls._parse(time.strip())
        if isinstance(time, datetime):
            since = time.astimezone() - datetime.fromtimestamp(0, timezone.utc)
            return cls(since // _MICROSECOND * 1000, "epoch")
        seconds = time.total_seconds() if isinstance(time, timedelta) else time
        if not math.isfinite(seconds):
            raise ValueError(f"{seconds} is not a number of seconds.")
        return cls(round(seconds * 10**9), "end" if seconds < 0 else "start")

    @classmethod
    def _parse(cls, text: str) -> "Moment":
        try:
            ns = parse_nanoseconds(text.removeprefix("-"))
        except ValueError as problem:
            try:
                return cls.of(_read_iso_time(text))
            except (ValueError, OverflowError):
                raise ValueError(
                    f"{problem} Otherwise give a time such as 1.5, -10s or 2026-03-01T14:30."
                ) from None
        return cls(-ns, "end") if text.startswith("-") else cls(ns, "start")

    def unix_ns(self, started_ns: int, until_ns: int) -> int:
        return self.ns + {"start": started_ns, "end": until_ns, "epoch": 0}[self.origin]


def resolve_range(
    start: Moment | None, end: Moment | None, started_ns: int, until_ns: int
) -> tuple[int | None, int | None]:
    """Return two moments in Unix time, if they enclose any of the recorded time."""
    from_ns, to_ns = (m.unix_ns(started_ns, until_ns) if m else None for m in (start, end))
    if from_ns is not None and to_ns is not None and from_ns >= to_ns:
        raise EmptyRange
    if (from_ns or 0) > until_ns or (to_ns is not None and to_ns <= started_ns):
        raise TracerError(
            "That range lies outside the recording.",
            f"It lasts {(until_ns - started_ns) / 1e9:,.3f} s; times count from its start.",
        )
    return from_ns, to_ns
