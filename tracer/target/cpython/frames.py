"""Reads a thread's Python stack from outside, without pausing it.

A thread that runs meanwhile can give a torn stack, so callers check that it stood still.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tracer.target.cpython.code import LineTable, decode_text, is_trampoline
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.process import Process, Unreadable

MAX_FRAMES = 256
_MAX_STEPS = 4 * MAX_FRAMES  # shims and trampolines take steps too
_MAX_LIST = 1 << 16
_MAX_TEXT = 4096
_MAX_LINE_TABLE = 4 << 20
_POINTER_TAG = 7
_PTHREAD_TID = 720  # in glibc's struct pthread


class Frame(NamedTuple):
    """Where one Python frame stands."""

    file: str
    line: int | None
    function: str


class Evaluation(NamedTuple):
    """One native call of the bytecode loop. From 3.11 on it can run many Python frames."""

    frame_count: int
    stack_address: int | None  # of one of that call's local variables; 3.9 has none to show


@dataclass
class PythonStack:
    """A thread's Python frames, innermost first, and what is doubtful about them."""

    frames: list[Frame] = field(default_factory=list)  # innermost first
    doubt: Literal["cut", "unreadable"] | None = None  # why outer frames are missing
    # Innermost first. Where there is doubt, the last frames may belong to none.
    evaluations: list[Evaluation] = field(default_factory=list, compare=False)
    # What was read at the addresses that change with every bytecode that the thread runs.
    cursor: dict[int, bytes] = field(default_factory=dict, compare=False)


class _Code(NamedTuple):
    file: str
    function: str
    first_line: int
    line_table: bytes


def read_stack(process: Process, interpreter: Interpreter, tid: int) -> PythonStack:
    """No frames and no doubt if the thread runs no Python."""
    inner_id = process.inner_thread_id(tid)
    if inner_id is None:
        return PythonStack(doubt="unreadable")
    reader = _Reader(process, interpreter)
    known = interpreter.thread_states
    # A state that was freed has no frames, and one that was reused has another owner.
    states = known.get(inner_id, [])
    if states and reader.owners(states) == [inner_id] * len(states):
        stack = reader.first_stack(states)
        if stack.frames and stack.doubt != "unreadable":
            return stack
    try:
        found = reader.thread_states()
    except Unreadable:
        return PythonStack(doubt="unreadable")
    known.clear()
    known.update(found)
    return reader.first_stack(found.get(inner_id, []))


def is_current(process: Process, stack: PythonStack) -> bool:
    """Whether the thread is at the same bytecode as when `stack` was read."""
    ranges = [(address, len(content)) for address, content in stack.cursor.items()]
    return process.read_many(ranges) == list(stack.cursor.values())


class _Reader:
    """Lives for one stack only, because the address of a code object is soon reused."""

    def __init__(self, process: Process, interpreter: Interpreter) -> None:
        self._process = process
        self._interpreter = interpreter
        self._layout = interpreter.layout
        self._codes: dict[int, _Code] = {}

    def thread_states(self) -> dict[int, list[int]]:
        """By inner thread id. A thread has one for each interpreter that it has entered."""
        layout = self._layout
        interpreters = self._interpreter.runtime_start + layout.runtime_interpreters
        states = [
            state
            for interpreter in self._linked(interpreters, layout.interpreter_next)
            for state in self._linked(interpreter + layout.interpreter_threads, layout.thread_next)
        ]
        by_owner: dict[int, list[int]] = {}
        for state, owner in zip(states, self.owners(states), strict=True):
            by_owner.setdefault(owner, []).append(state)
        return by_owner

    def owners(self, states: list[int]) -> list[int]:
        """The inner id of each state's thread; 0 if that has not started yet, or is gone."""
        # CPython's own native_thread_id is missing before 3.11 and can be stale after a fork.
        # The kernel keeps glibc's copy right.
        read_many = self._process.read_many
        pthreads = read_many([(state + self._layout.thread_id, 8) for state in states])
        ids = read_many([(_word(raw, 0) + _PTHREAD_TID if raw else 0, 4) for raw in pthreads])
        return [_int32(raw, 0) if raw else 0 for raw in ids]

    def first_stack(self, states: list[int]) -> PythonStack:
        stack = PythonStack()
        try:
            for state in states:
                self._walk(state, stack)
                if stack.frames:
                    break
        except Unreadable:
            stack.doubt = "unreadable"
        return stack

    def _walk(self, state: int, stack: PythonStack) -> None:
        layout = self._layout

        def follow(pointer: int) -> int:
            stack.cursor[pointer] = self._process.read(pointer, 8)
            return _word(stack.cursor[pointer], 0)

        address = follow(state + layout.thread_frame)
        if address and layout.cframe_frame >= 0:
            address = follow(address + layout.cframe_frame)
        cframes = self._cframes(state)
        size = max(
            8 + max(layout.frame_previous, layout.frame_code, layout.frame_instruction),
            1 + max(layout.frame_owner, layout.frame_is_entry),
        )
        evaluated = 0
        for _ in range(_MAX_STEPS):
            if not address:
                return
            raw = self._process.read(address, size)
            if not stack.frames:
                for offset in (layout.frame_code, layout.frame_instruction):
                    stack.cursor[address + offset] = raw[offset : offset + 4]
            if layout.frame_owner >= 0 and raw[layout.frame_owner] >= layout.shim_owner:
                if evaluated == len(stack.frames) and not _word(raw, layout.frame_previous):
                    return  # from 3.15 on, every thread has such a frame beneath all others
                stack.evaluations.append(Evaluation(len(stack.frames) - evaluated, address))
                evaluated = len(stack.frames)
            elif frame := self._frame(raw):
                if len(stack.frames) == MAX_FRAMES:
                    break
                stack.frames.append(frame)
                if layout.frame_owner < 0 and (
                    layout.frame_is_entry < 0 or raw[layout.frame_is_entry]
                ):
                    count = len(stack.frames) - evaluated
                    stack.evaluations.append(Evaluation(count, next(cframes, None)))
                    evaluated = len(stack.frames)
            address = _word(raw, layout.frame_previous)
        stack.doubt = "cut"

    def _cframes(self, state: int) -> Iterator[int]:
        if self._layout.thread_cframe >= 0:
            yield from self._linked(
                state + self._layout.thread_cframe, self._layout.cframe_previous
            )

    def _frame(self, raw: bytes) -> Frame | None:
        layout = self._layout
        address = _word(raw, layout.frame_code) & ~_POINTER_TAG
        if (code := self._codes.get(address)) is None:
            code = self._codes[address] = self._code(address)
        if is_trampoline(code.file, code.first_line):
            return None
        if layout.frame_copy >= 0 and (copy := _int32(raw, layout.frame_copy)) > 0:
            copies = self._pointer(address + layout.code_copies) + layout.copies_entries
            instruction = _word(raw, layout.frame_instruction) - self._pointer(copies + 8 * copy)
        elif layout.code_instructions >= 0:
            instruction = _word(raw, layout.frame_instruction) - address - layout.code_instructions
        else:
            instruction = _int32(raw, layout.frame_instruction)
        lines = LineTable(self._interpreter.version, code.line_table, code.first_line)
        line = lines.line_at(instruction)
        return Frame(code.file, line, code.function)

    def _code(self, address: int) -> _Code:
        layout = self._layout
        raw = self._process.read(address, layout.code_size)
        if _word(raw, layout.object_type) != self._interpreter.code_type:
            raise Unreadable(f"There is no code object at {address:#x}.")
        return _Code(
            self._text(_word(raw, layout.code_filename)),
            self._text(_word(raw, layout.code_name)),
            _int32(raw, layout.code_first_line),
            self._line_table(_word(raw, layout.code_line_table)),
        )

    def _text(self, address: int) -> str:
        header = self._process.read(address, self._layout.ascii_data)
        length, kind, is_compact, offset = self._layout.str_form(header)
        if kind not in (1, 2, 4):
            raise Unreadable(f"There is no str at {address:#x}.")
        data = address + offset if is_compact else self._pointer(address + offset)
        text = decode_text(self._process.read(data, kind * min(length, _MAX_TEXT)), kind)
        return text if length <= _MAX_TEXT else text + "…"

    def _line_table(self, address: int) -> bytes:
        size = self._pointer(address + self._layout.bytes_size)
        if size > _MAX_LINE_TABLE:
            raise Unreadable(f"The line table at {address:#x} is too large.")
        return self._process.read(address + self._layout.bytes_data, size)

    def _linked(self, head: int, next_offset: int) -> Iterator[int]:
        """The nodes of the list whose first pointer is stored at `head`."""
        seen: set[int] = set()
        while node := self._pointer(head):
            if node in seen or len(seen) == _MAX_LIST:
                raise Unreadable(f"The list at {head:#x} does not end.")
            seen.add(node)
            yield node
            head = node + next_offset

    def _pointer(self, address: int) -> int:
        return _word(self._process.read(address, 8), 0)


def _word(raw: bytes, offset: int) -> int:
    return int(struct.unpack_from("<Q", raw, offset)[0])


def _int32(raw: bytes, offset: int) -> int:
    return int(struct.unpack_from("<i", raw, offset)[0])
