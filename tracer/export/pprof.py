"""A gzipped pprof profile. Sampled and traced figures are separate values and never add up."""

import functools
import zlib
from collections.abc import Iterator
from typing import Any

from tracer.analysis.device.work import has_device_time
from tracer.analysis.reports.threads import known_threads
from tracer.export.excerpt import Excerpt
from tracer.export.memory import origins
from tracer.export.spelling import about
from tracer.export.wire import integer, nested, varint
from tracer.model.kinds import HOST_TIME_KINDS
from tracer.model.text import printable
from tracer.store.frames import Stack
from tracer.store.stacks import read_stacks

# Fields of `Profile` in profile.proto.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)
_TIME, _DURATION, _COMMENT, _DEFAULT_TYPE = 9, 10, 13, 14

_TYPES = (
    ("samples", "count"),
    ("sampled_wall", "nanoseconds"),
    ("sampled_cpu", "nanoseconds"),
    ("traced_calls", "count"),
    ("traced_time", "nanoseconds"),
)
# Only for recordings that have allocations. The last is known only under `--memory`.
_MEMORY_TYPES = (("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_space", "bytes"))
_DEVICE_TYPES = (("device_time", "nanoseconds"),)  # only for recordings that have it
_SAMPLE_COLUMNS = dict.fromkeys(
    ("pid", "tid", "weight_ns", "state", "stack_id", "function", "library")
)
_MAX_SUMS = 20_000  # then they are written out; readers add up equal stacks

Leaves = tuple[tuple[str, str], ...]  # names and files below the Python frames, innermost first


def export_pprof(excerpt: Excerpt) -> Iterator[bytes]:
    gzip = zlib.compressobj(wbits=31)
    yield from map(gzip.compress, _Profile(excerpt).fields())
    yield gzip.flush()


class _Profile:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        reader = excerpt.reader
        self._find_stack = functools.lru_cache(maxsize=4096)(read_stacks(reader).find)
        self._threads = known_threads(reader)
        self._ranks = {
            (index, process.pid): process.rank
            for index, recording in enumerate(reader.recordings)
            for process in recording.manifest.processes
        }
        self._types: tuple[tuple[str, str], ...] = _TYPES
        self._types += _MEMORY_TYPES if reader.segments["allocations"] else ()
        self._types += _DEVICE_TYPES if has_device_time(reader) else ()
        self._strings: dict[str, int] = {}
        self._functions: dict[tuple[str, str], int] = {}
        self._locations: dict[tuple[str, str, int | None], int] = {}
        self._sums: dict[tuple[Any, ...], list[int]] = {}
        self._unsent: list[bytes] = []

    def fields(self) -> Iterator[bytes]:
        self._describe()
        for key, values in self._figures():
            if sums := self._sums.get(key):
                sums[:] = map(int.__add__, sums, values)
            else:
                self._sums[key] = values
                if len(self._sums) >= _MAX_SUMS:
                    yield self._flush()
        yield self._flush()

    def _describe(self) -> None:
        excerpt, reader, send = self._excerpt, self._excerpt.reader, self._unsent.append
        self._string("")
        for name, unit in self._types:
            send(nested(_SAMPLE_TYPE, _message(self._string(name), self._string(unit))))
        default = "sampled_wall" if excerpt.count("samples") else "traced_time"
        send(integer(_DEFAULT_TYPE, self._string(default)))
        # It has functions, files and lines already, so readers look for no binary.
        send(nested(_MAPPING, _message(1, 0, 0, 0, self._string("python"), 0, 1, 1, 1)))
        start_ns = max(reader.started_ns, excerpt.from_ns)
        send(integer(_TIME, start_ns))
        send(integer(_DURATION, max(0, min(reader.until_ns, excerpt.to_ns) - start_ns)))
        trust = about(reader)
        coverage = "an unknown part" if trust["coverage"] is None else f"{trust['coverage']:.1%}"
        lost = "unknown" if trust["lost_events"] is None else trust["lost_events"]
        for comment in (
            "sampled_* are estimates for all the time. traced_* are exact and unscaled, "
            f"for the {coverage} of the recording that was traced. Lost events: {lost}.",
            *trust["notes"],
        ):
            send(integer(_COMMENT, self._string(comment)))

    def _figures(self) -> Iterator[tuple[tuple[Any, ...], list[int]]]:
        for recording, rows in self._excerpt.as_written("samples", _SAMPLE_COLUMNS):
            for pid, tid, weight_ns, state, stack_id, function, library in rows:
                leaves: Leaves = ()
                if function or library:
                    leaves = ((function or f"[{library}]", library or ""),)
                cpu_ns = weight_ns if state in ("running", "device", "queue") else 0
                key = recording, pid, tid, stack_id, leaves, "state", state
                yield key, [1, weight_ns, cpu_ns, 0, 0]
        around: dict[tuple[int, int], list[tuple[int, int | None, Leaves]]] = {}
        for span in self._excerpt.by_start():
            if span.kind == "gap":
                continue
            enclosing = around.setdefault((span.recording, span.tid), [])
            while enclosing and enclosing[-1][0] != span.parent:
                enclosing.pop()
            stack_id = span.stack_id or span.link_stack_id
            name = f"{span.name} (host time)" if span.kind in HOST_TIME_KINDS else span.name
            leaves = ((name, ""),)
            if enclosing and enclosing[-1][1] == stack_id:
                leaves += enclosing[-1][2]
            elif stack_id != span.stack_id:
                leaves += (("[on another thread]", ""),)
            enclosing.append((span.id, stack_id, leaves))
            # So that adjoining ranges share no call.
            if span.start_ns >= self._excerpt.from_ns:
                self_ns = span.self_ns if span.status in ("ok", "raised") else 0
                key = span.recording, span.pid, span.tid, stack_id, leaves, "kind", span.kind
                yield key, [0, 0, 0, 1, self_ns]
        for run in self._excerpt.on_device():
            if run.start_ns >= self._excerpt.from_ns:
                key = (
                    run.recording,
                    run.pid,
                    None,
                    run.stack_id,
                    ((run.name, ""),),
                    "kind",
                    run.kind,
                )
                yield key, [*[0] * (len(self._types) - 1), run.self_ns]
        for origin in origins(self._excerpt, self._find_stack):
            names = [origin.operator, "[backward]" if origin.is_backward else None]
            leaves = tuple((name, "") for name in names if name)
            key = (
                origin.recording,
                origin.pid,
                None,
                origin.stack_id,
                leaves,
                "device",
                origin.device,
            )
            yield key, [0, 0, 0, 0, 0, origin.allocations, *origin.sums]

    def _flush(self) -> bytes:
        for (recording, pid, tid, stack_id, leaves, label, word), values in self._sums.items():
            thread = self._threads.get((recording, pid, tid))
            labels = {
                "host": self._excerpt.reader.recordings[recording].manifest.host,
                "rank": self._ranks.get((recording, pid)),
                "pid": pid,
                "tid": tid,
                "thread": thread and thread.name,
                label: word,
            }
            locations = self._path(leaves, self._find_stack(recording, stack_id))
            sample = nested(1, b"".join(map(varint, locations)))
            zeros = [0] * (len(self._types) - len(values))
            sample += nested(2, b"".join(map(varint, values + zeros)))
            for name, value in labels.items():
                if value not in (None, ""):
                    sample += nested(3, _message(self._string(name), self._string(str(value))))
            self._unsent.append(nested(_SAMPLE, sample))
        self._sums.clear()
        fields = b"".join(self._unsent)
        self._unsent.clear()
        return fields

    def _path(self, leaves: Leaves, stack: Stack) -> list[int]:
        path = [self._location(name, file) for name, file in leaves]
        path += [self._location(frame.function, frame.file, frame.line) for frame in stack.frames]
        if stack.doubt:
            path.append(self._location(f"[stack {stack.doubt}]", ""))
        return path or [self._location("[no Python frames]", "")]

    def _location(self, name: str, file: str, line: int | None = None) -> int:
        if (name, file) not in self._functions:
            number = self._functions[name, file] = len(self._functions) + 1
            # With no system name, pprof does not take `<module>` for template arguments to strip.
            fields = _message(number, self._string(name), 0, self._string(file))
            self._unsent.append(nested(_FUNCTION, fields))
        if (name, file, line) not in self._locations:
            number = self._locations[name, file, line] = len(self._locations) + 1
            lines = nested(4, _message(self._functions[name, file], line or 0))
            self._unsent.append(nested(_LOCATION, _message(number, 1) + lines))
        return self._locations[name, file, line]

    def _string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = len(self._strings)
            # pprof prints names to a terminal as they are.
            self._unsent.append(nested(_STRING, printable(text).encode()))
        return self._strings[text]


def _message(*numbers: int) -> bytes:
    """Integer fields, numbered from 1."""
    return b"".join(integer(field, number) for field, number in enumerate(numbers, 1) if number)
