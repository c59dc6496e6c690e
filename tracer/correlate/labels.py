"""What to call a span: its probe's label, or what the probe makes of the arguments."""

import ctypes
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracer.capture.abi import const, struct
from tracer.correlate.recent import Recent
from tracer.spec import Call, Field, Interval, Label, Probe

_HEADER = ctypes.sizeof(struct.fields_record)
_UNREADABLE = 2**64 - 1


class Columns(NamedTuple):
    kind: str
    name: str
    attrs: str


_UNKNOWN = Columns("native", "(unknown)", "{}")


class Labels:
    def __init__(self, probes: Sequence[Probe | None]) -> None:
        """`probes` is by function number, and grows."""
        self._probes = probes
        self._plain: dict[int, Columns] = {}
        self.described: Recent[int, Columns] = Recent(20_000)

    def define(self, raw: bytes) -> None:
        record = struct.fields_record.from_buffer_copy(raw)
        probe = self._probe(record.function)
        fields = list(_fields(raw[_HEADER:]))
        readable = [field for field in fields if field]
        is_whole = probe and probe.describe and fields and len(readable) == len(fields)
        label = probe.describe(readable) if probe and probe.describe and is_whole else None
        self.described.put(record.key, _columns(label) if label else self.plain(record.function))

    def plain(self, function: int) -> Columns:
        if function not in self._plain:
            if (probe := self._probe(function)) is None:
                return _UNKNOWN
            self._plain[function] = _columns(probe.label)
        return self._plain[function]

    def of(self, key: int, function: int) -> Columns:
        return (key != function and self.described.get(key)) or self.plain(function)

    def _probe(self, function: int) -> Call | Interval | None:
        probe = self._probes[function] if function < len(self._probes) else None
        return probe if isinstance(probe, Call | Interval) else None


def _columns(label: Label) -> Columns:
    return Columns(label.kind, label.name, json.dumps(label.attrs, ensure_ascii=False))


def _fields(data: bytes) -> Iterator[Field | None]:
    at = 0
    while at + 8 <= len(data):
        length = int.from_bytes(data[at : at + 8], "little")
        stored = 0 if length == _UNREADABLE else min(length, const.MAX_FIELD)
        content = data[at + 8 : at + 8 + stored]
        yield None if length == _UNREADABLE else Field(content, cut=len(content) < length)
        at += 8 + (stored + 7 & ~7)
