"""Turns the kernel's code and stack records into rows of `frames` and `stacks`."""

import ctypes
import hashlib
import itertools
import json
import struct as packing
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tracer.analysis.frameworks import inductor, wrappers
from tracer.capture.abi import const, struct
from tracer.correlate.columns import Array, distinct
from tracer.correlate.origins import Origins
from tracer.correlate.recent import Recent
from tracer.correlate.sources import Sources
from tracer.correlate.views import Module, ProcessView, Views
from tracer.model import text
from tracer.model.code import is_generated
from tracer.target.cpython.code import LineTable, decode_text, is_trampoline
from tracer.target.cpython.frames import Frame, PythonStack
from tracer.target.cpython.object_paths import Caller
from tracer.target.cpython.object_tree import Instance

_CODE_HEADER = ctypes.sizeof(struct.code_record)
_STACK_HEADER = ctypes.sizeof(struct.stack_record)
_FRAME = packing.Struct("6Q")
_DOUBTS = {const.DOUBT_NONE: None, const.DOUBT_CUT: "cut"}
_MAX_FETCHED = 4 << 20
_REMEMBERED = 40_000
_MAX_TO_GENERATED = 12  # frames between the method that runs a generated file and that file


class _FrameRow(NamedTuple):
    id: int
    place: Frame
    is_user: bool
    readable_file: str | None  # the full path, if the line's text could be read


class Surroundings(NamedTuple):
    """What a stack adds to the label of a span on it."""

    module_attrs: str  # members of a JSON object
    view: ProcessView
    innermost: Frame
    stops_early: bool  # an exception may end a call here although nothing failed


@dataclass(slots=True)
class _Code:
    view: ProcessView
    file: str
    function: str
    lines: LineTable
    instructions_at: int  # in the code object; -1 where frames hold an index, not a pointer
    is_hidden: bool
    runs_generated_file: bool
    # By twice the instruction, plus one for the outermost frame; a pair would take more memory.
    frames: dict[int, _FrameRow] = field(default_factory=dict)
    frames_turn: int = 0  # they are looked up anew in each, or the writer would forget them


class Stacks:
    """Gives each distinct frame and stack an id and a row. Stack id 0 means no Python frames."""

    def __init__(self, views: Views, source_files: bool | None = None) -> None:
        self._views = views
        self._codes: Recent[int, _Code] = Recent(_REMEMBERED)
        self._by_key: Recent[int, int] = Recent(_REMEMBERED)
        self._codes_by_content: Recent[tuple[object, ...], _Code] = Recent(_REMEMBERED)
        self._frames: Recent[tuple[object, ...], _FrameRow] = Recent(_REMEMBERED)
        self._first_digests: Recent[str, str] = Recent(_REMEMBERED)
        self._origins = Origins()
        self._by_content: Recent[bytes, int] = Recent(_REMEMBERED)
        self.surroundings: Recent[int, Surroundings] = Recent(_REMEMBERED)  # by stack id
        self._modules: dict[tuple[ProcessView, tuple[Instance, ...]], list[Module]] = {}
        self._ids = itertools.count(1)
        self.sources = Sources(source_files)
        self.new_frames: list[dict[str, Any]] = []
        self.new_stacks: list[dict[str, Any]] = []

    @property
    def tables(self) -> list[Recent[Any, Any]]:
        by_content = (self._codes_by_content, self._frames, self._by_content)
        by_name = (self._first_digests, self._origins.table)
        return [self._codes, self._by_key, self.surroundings, *by_content, *by_name]

    def end_batch(self) -> None:
        """One look at a model serves all the records that came before it, but no later one."""
        for view in {view for view, _ in self._modules}:
            view.end_batch()
        self._modules.clear()

    def id_of(self, key: int) -> int:
        if key == const.STACK_NONE:
            return 0
        stack_id = self._by_key.get(key)
        return self._intern([], "unreadable") if stack_id is None else stack_id

    def ids_of(self, keys: Array) -> Array:
        distinct_keys, picks = distinct(keys)
        stack_ids: Array = np.array([self.id_of(key) for key in distinct_keys])[picks]
        return stack_ids

    def id_of_read(
        self, view: ProcessView, stack: PythonStack, modules: Sequence[Module] = ()
    ) -> int:
        """For a stack that was read from user space."""
        last = None if stack.doubt else len(stack.frames) - 1
        frames = [self._frame(view, frame, at == last) for at, frame in enumerate(stack.frames)]
        return self._intern(frames, stack.doubt, modules, view)

    def define_code(self, raw: bytes) -> None:
        record = struct.code_record.from_buffer_copy(raw)
        view = self._views(record.pid)
        if view is None or not (version := view.python_version) or not view.python_layout:
            return
        at, parts = _CODE_HEADER, []
        for part in (record.name, record.file, record.lines):
            parts.append(_whole(view, part, raw[at : at + part.copied]))
            at += part.copied
        content = (view, record.first_line, record.name.width, record.file.width, *parts)
        if (code := self._codes_by_content.get(content)) is None:
            file = _text(record.file, parts[1])
            # Only 3.9's table would give a wrong line, rather than none, when it is cut short.
            table = parts[2] if len(parts[2]) == record.lines.size or version > (3, 9) else b"\0"
            function = _text(record.name, parts[0])
            code = _Code(
                view,
                file,
                function,
                LineTable(version, table, record.first_line),
                view.python_layout.code_instructions,
                is_trampoline(file, record.first_line),
                inductor.runs_generated_file(file, function),
            )
            self._codes_by_content.put(content, code, weight=2 + sum(map(len, parts)) // 256)
        self._codes.put(record.id, code)

    def define_stack(self, raw: bytes) -> None:
        record = struct.stack_record.from_buffer_copy(raw)
        doubt = _DOUBTS.get(record.doubt, "unreadable")
        frames: list[_FrameRow] = []
        innermost = None
        objects: list[Instance] = []
        callers: list[Caller] = []  # outside all of the objects
        packed = list(_FRAME.iter_unpack(raw[_STACK_HEADER:]))
        for fields in packed:
            code_id, address, instruction, first_local, its_type, frame_address = fields
            if (code := self._codes.get(code_id)) is None:
                doubt = "unreadable"  # and going on would join frames that did not call each other
                break
            if code.is_hidden:
                continue
            if code.instructions_at < 0:
                instruction = ctypes.c_int32(instruction).value
            else:
                instruction -= address + code.instructions_at
            is_outermost = fields is packed[-1] and not doubt
            position = 2 * instruction + is_outermost
            if code.frames_turn != self._frames.turns:
                code.frames, code.frames_turn = {}, self._frames.turns
            if (frame := code.frames.get(position)) is None:
                place = Frame(code.file, code.lines.line_at(instruction), code.function)
                frame = code.frames[position] = self._frame(code.view, place, is_outermost)
            if code.runs_generated_file:
                self._insert_origin(code.view, frames, first_local)
            frames.append(frame)
            innermost = innermost or (code.view, frame.place)
            if first_local and its_type:
                objects.insert(0, Instance(first_local, its_type))
                callers.clear()
            elif objects:
                callers.append(Caller(first_local, frame_address if frame.is_user else None))
        modules = []
        if innermost and objects:
            if not doubt:  # else the kernel may have stamped an object that is not among these
                objects[0] = objects[0]._replace(stamp=record.outermost_stamp)
            objects[-1] = objects[-1]._replace(stamp=record.innermost_stamp)
            chain = innermost[0], tuple(objects)
            if chain not in self._modules:
                self._modules[chain] = innermost[0].modules(objects, callers)
            modules = self._modules[chain]
        if doubt:  # the outermost module may be among the frames that are missing
            modules = [module._replace(path=None) for module in modules]
        stack_id = self._intern(frames, doubt, modules, innermost[0] if innermost else None)
        self._by_key.put(record.key, stack_id)
        if innermost:
            stops_early = innermost[0].stops_early([frame.place for frame in frames])
            around = Surroundings(_module_attrs(modules), *innermost, stops_early)
            self.surroundings.put(stack_id, around)

    def _frame(self, view: ProcessView, place: Frame, is_outermost: bool = False) -> _FrameRow:
        file, source, is_user, digest = view.locate(place, is_outermost)
        if digest:
            file = self._distinct_name(file, digest)
        content = (file, place.line, text.valid(place.function), is_user)
        if (frame := self._frames.get(content)) is None:
            frame = _FrameRow(next(self._ids), place, is_user, None if source is None else file)
            self._frames.put(content, frame, weight=2)
            row = dict(zip(("file", "line", "function", "user"), content, strict=True))
            source = source and self.sources.line(view, place, file, source, is_user)
            self.new_frames.append({**row, "frame_id": frame.id, "source": source})
        return frame

    def _distinct_name(self, name: str, digest: str) -> str:
        """Keep apart the lines of different texts with one name, as of two `python -c`."""
        if (first := self._first_digests.get(name)) is None:
            self._first_digests.put(name, first := digest)
        return name if digest == first else f"{name}#{digest}"

    def _insert_origin(self, view: ProcessView, frames: list[_FrameRow], runner: int) -> None:
        """Put the line that generated code was compiled from on the stack, as if it called it."""
        for at in range(len(frames) - 1, max(len(frames) - 1 - _MAX_TO_GENERATED, -1), -1):
            if is_generated(frames[at].place.file):
                if origin := self._origins.of(view, frames[at].place, runner):
                    frames.insert(at + 1, self._frame(view, origin))
                return

    def _intern(
        self,
        frames: list[_FrameRow],
        doubt: str | None,
        modules: Sequence[Module] = (),
        view: ProcessView | None = None,
    ) -> int:
        if not (frames or doubt or modules):
            return 0
        frame_ids = [frame.id for frame in frames]
        content = hashlib.blake2b(
            repr((frame_ids, doubt, list(modules))).encode(), digest_size=16
        ).digest()
        if (stack_id := self._by_content.get(content)) is None:
            stack_id = next(self._ids)
            self._by_content.put(content, stack_id)
            site_id = _site(frames).id if frames else None
            self.new_stacks.append(
                {
                    "stack_id": stack_id,
                    "frame_ids": frame_ids,
                    "site_id": site_id,
                    "doubt": doubt,
                    "module_paths": [module.path for module in modules],
                    "module_classes": [module.class_name for module in modules],
                }
            )
            if view:
                self._keep_sources(view, frames)
        return stack_id

    def _keep_sources(self, view: ProcessView, frames: list[_FrameRow]) -> None:
        # An import passes through hundreds of library files that never run again.
        is_import = any(frame.place.file.startswith("<frozen importlib") for frame in frames)
        for frame in frames:
            if frame.readable_file and (frame.is_user or not is_import):
                self.sources.keep(view, frame.place, frame.readable_file, frame.is_user)


def _site(frames: Sequence[_FrameRow]) -> _FrameRow:
    """The innermost line of the user's, else of a library's; one of generated code comes last."""
    own = [at for at, frame in enumerate(frames) if frame.is_user]
    if not own:
        return next((f for f in frames if not is_generated(f.place.file)), frames[0])
    callee = frames[own[0] - 1].place
    if own[0] and wrappers.runs_compiled_graph(callee.file, callee.function):
        # The compiler rewrote this function, so the line that counts is the one that called it.
        for at in range(own[0], len(frames)):
            if wrappers.is_compiler_boundary(frames[at].place.file):
                return frames[next((outer for outer in own if outer > at), own[0])]
    return frames[own[0]]


def _module_attrs(modules: Sequence[Module]) -> str:
    attrs = zip(("module", "module_class"), modules[-1], strict=True) if modules else ()
    known = {name: value for name, value in attrs if value is not None}
    return sys.intern(json.dumps(known, ensure_ascii=False)[1:-1])


def _whole(view: ProcessView, part: Any, copied: bytes) -> bytes:
    """Probes cannot page memory in, and copy only so much. Such data is nearly always still there;
    the part that they did copy tells when it is not."""
    if len(copied) >= part.size or part.size > _MAX_FETCHED:
        return copied
    fetched = view.read(part.address, part.size)
    return fetched if fetched and fetched.startswith(copied) else copied


def _text(part: Any, data: bytes) -> str:
    if not part.width or (part.size and not data):
        return "(unreadable)"
    kept = data[: const.MAX_CODE_TEXT]
    return decode_text(kept, part.width) + ("…" if len(kept) < part.size else "")
