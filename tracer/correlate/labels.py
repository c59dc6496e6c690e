"""What to call a span: its probe's label, or what the probe makes of the arguments."""

import ctypes
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracer.capture.abi import const, struct
from tracer.correlate.recent import Recent
from tracer.correlate.stacks import Stacks, Surroundings
from tracer.correlate.views import Module, ProcessView, Views
from tracer.model import kinds
from tracer.model.masking.text import mask_text
from tracer.spec import Call, Field, Interval, Label, Moment, NativeFrame, Probe, Reading
from tracer.target.cpython.frames import Frame, PythonStack

_UNDESCRIBED = "readings_undescribed"

_log = logging.getLogger(__name__)


class Columns(NamedTuple):
    """The columns of a span that its label fills."""

    kind: str
    name: str
    attrs: str
    origin: int = 0  # the id of the stack that the probe itself found


_UNKNOWN = Columns("native", "(unknown)", "{}")


class Labels:
    """Names spans, with one call of a probe's `describe` for each distinct reading."""

    def __init__(
        self, probes: Sequence[Probe | None], views: Views, stacks: Stacks, counters: dict[str, int]
    ) -> None:
        """`probes` is by function number, and grows."""
        self._probes = probes
        self._views = views
        self._stacks = stacks
        self._counters = counters
        self._plain: dict[int, Columns] = {}
        self._described: Recent[int, tuple[Label, Columns]] = Recent(20_000)
        self._backtraces: Recent[int, list[NativeFrame]] = Recent(5_000)

    @property
    def tables(self) -> list[Recent[Any, Any]]:
        return [self._described, self._backtraces]

    def define_backtrace(self, raw: bytes) -> None:
        record = struct.backtrace_record.from_buffer_copy(raw)
        if view := self._views(record.pid):
            stack = raw[ctypes.sizeof(record) :]
            self._backtraces.put(record.key, view.unwind(list(record.registers), stack))

    def define_fields(self, raw: bytes) -> None:
        record = struct.fields_record.from_buffer_copy(raw)
        described = self._described.get(record.annotates)
        label = described[0] if described else self._label(record.annotates or record.function)
        if label is None:
            return
        describe = getattr(self._probe(record.function), "describe", None)
        view = self._views(record.pid)
        if describe and view:
            view.enter_epoch(record.epoch)
            fields = list(_fields(raw[ctypes.sizeof(record) :], view))
            backtrace = self._backtraces.get(record.backtrace) or []
            try:
                label = describe(Reading(label, fields, backtrace, view)) or label
            except Exception:  # the fields are untrusted, and must not end the tracing
                _log.debug("cannot describe a call of %s", label.name, exc_info=True)
                self._counters[_UNDESCRIBED] = self._counters.get(_UNDESCRIBED, 0) + 1
        columns = _columns(label)
        if view and (label.origin or label.origin_modules):
            stack = PythonStack([Frame(*frame) for frame in label.origin])
            modules = [Module(*module) for module in label.origin_modules]
            columns = columns._replace(origin=self._stacks.id_of_read(view, stack, modules))
        self._described.put(record.key, (label, columns), weight=1 + len(columns.attrs) // 500)

    def described(self, key: int) -> Label | None:
        return found[0] if (found := self._described.get(key)) else None

    def of(self, key: int, function: int, around: Surroundings | None) -> Columns:
        described = self._described.get(key) if key != function else None
        columns = described[1] if described else self._plain_columns(function)
        if around is None:
            return columns
        pattern = getattr(self._probe(function), "name_in_source", None)
        if pattern and around.innermost.line:
            source = around.view.generated_line(around.innermost.file, around.innermost.line)
            if match := pattern.search(source or ""):
                columns = columns._replace(name=match[1])
        if not around.module_attrs:
            return columns
        own = "{" if columns.attrs == "{}" else f"{columns.attrs[:-1]}, "
        return columns._replace(attrs=f"{own}{around.module_attrs}}}")

    def _plain_columns(self, function: int) -> Columns:
        if function not in self._plain:
            if (label := self._label(function)) is None:
                return _UNKNOWN
            self._plain[function] = _columns(label)
        return self._plain[function]

    def _probe(self, function: int) -> Probe | None:
        return self._probes[function] if function < len(self._probes) else None

    def _label(self, function: int) -> Label | None:
        probe = self._probe(function)
        return probe.label if isinstance(probe, Call | Interval | Moment) else None


def _columns(label: Label) -> Columns:
    name, attrs = label.name, label.attrs
    # The work of a line is named by symbols. The rest, as ranges and errors, has the job's words.
    if not kinds.has(label.kind, kinds.Trait.LINE_WORK):
        name = mask_text(name)
        attrs = {key: mask_text(v) if isinstance(v, str) else v for key, v in attrs.items()}
    return Columns(label.kind, name, json.dumps(attrs, ensure_ascii=False))


def _fields(data: bytes, view: ProcessView) -> Iterator[Field | None]:
    at = 0
    while at + 8 <= len(data):
        length = int.from_bytes(data[at : at + 8], "little", signed=True)
        at += 8
        if length < 0:
            yield _paged_out_string(~length, view)
            continue
        stored = min(length, const.MAX_FIELD)
        content = data[at : at + stored]
        yield Field(content, cut=len(content) < length)
        at += stored + 7 & ~7


def _paged_out_string(address: int, view: ProcessView) -> Field | None:
    """A probe cannot fault a page in. Only a constant is sure to be the same when we read it."""
    raw = view.constant(address, const.MAX_FIELD + 1) if address else b""
    if not raw:
        return None
    content, terminator, _ = raw.partition(b"\0")
    return Field(content[: const.MAX_FIELD], cut=not terminator)
