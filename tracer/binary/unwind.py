"""Unwinds a copy of a thread's stack by unwind tables and code. It stops rather than guesses."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tracer.arch import machine
from tracer.arch.code import disassembler
from tracer.arch.types import FrameShape, Uncertain
from tracer.binary.dwarf.eh_frame import UnwindTable
from tracer.binary.dwarf.libdw import Expression, FrameTable, NoLibdw, Rules
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import Symbol, is_cold_part

SP = machine.DWARF_NUMBERS[machine.STACK_POINTER]
PC = machine.DWARF_NUMBERS[machine.PROGRAM_COUNTER]
MAX_FRAMES = 2048

_CALLEE_SAVED = [machine.DWARF_NUMBERS[name] for name in machine.CALLEE_SAVED]
_MAX_FUNCTION_SIZE = 256 << 10
_WORD = 2**64

_DEREF, _PLUS_UCONST, _REGX, _BREGX = 0x06, 0x23, 0x90, 0x92
_CALL_FRAME_CFA, _STACK_VALUE = 0x9C, 0x9F
_CONSTANTS, _LITERALS, _BREGS = range(0x08, 0x12), range(0x30, 0x50), range(0x70, 0x90)
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, count: value << min(count, 64),
    0x2A: operator.ge,
}

Registers = dict[int, int]
"""Values by DWARF number. One that is not known is left out."""


@dataclass(frozen=True)
class StackCopy:
    """The bytes of a thread's stack, from `start` up."""

    start: int
    content: bytes

    def word(self, address: int) -> int:
        offset = address - self.start
        if not 0 <= offset <= len(self.content) - 8:
            raise _Stuck("they lie outside the part of the stack that could be copied")
        return int.from_bytes(self.content[offset : offset + 8], "little")


class NativeFrame(NamedTuple):
    """One frame of a native stack."""

    address: int  # inside the instruction being run: for a caller, its call
    stack_start: int


class NativeStack(NamedTuple):
    """The frames that could be unwound."""

    frames: list[NativeFrame]  # innermost first
    stopped: str | None  # why outer frames are missing, if they are


class _Stuck(Exception):
    pass


class _UnknownRegister(_Stuck):
    def __init__(self) -> None:
        super().__init__("finding them needs a register whose value Linux does not show")


class CodeFiles(Protocol):
    """The files that a process's code comes from."""

    def locate(self, address: int) -> tuple[ElfFile, int] | None:
        """The file mapped at an address of the process, and its load bias."""

    def symbol(self, elf: ElfFile, address: int) -> Symbol | None:
        """The function around an address of the file."""


class Unwinder:
    """Unwinds the stacks of one process. Files must stay open until `close`."""

    def __init__(self, files: CodeFiles) -> None:
        self._files = files
        self._tables: dict[ElfFile, FrameTable] = {}
        self._rules: dict[int, Rules | None] = {}
        self._shapes: dict[int, FrameShape | None] = {}

    def close(self) -> None:
        while self._tables:
            self._tables.popitem()[1].close()

    def unwind(self, registers: Registers, stack: StackCopy) -> NativeStack:
        """`registers` has at least PC and SP."""
        frames: list[NativeFrame] = []
        address = registers[PC]
        while len(frames) < MAX_FRAMES:
            frames.append(NativeFrame(address, registers[SP]))
            try:
                rules = self._rules_at(address)
                if rules is None:
                    registers = self._caller_by_code(address, registers, stack)
                elif rules.return_register in rules.saved:
                    registers = self._caller_by_rules(rules, address, registers, stack)
                else:  # how a thread's first frame is marked
                    return NativeStack(frames, None)
            except _Stuck as error:
                return NativeStack(frames, str(error))
            # A return address can be the first byte of the next function.
            address = registers[PC] - (0 if rules and rules.is_signal_frame else 1)
        return NativeStack(frames, f"there are more than {MAX_FRAMES}")

    def _locate(self, address: int) -> tuple[ElfFile, int]:
        if (located := self._files.locate(address)) is None:
            raise _Stuck("the code above is in no file, so it has no unwind table")
        return located

    def _rules_at(self, address: int) -> Rules | None:
        if address not in self._rules:
            elf, bias = self._locate(address)
            try:
                elf.require_unchanged()  # libdw maps the file, and would fault on a shorter one
                if elf not in self._tables:
                    self._tables[elf] = FrameTable(elf, len(machine.DWARF_NUMBERS))
            except (NoLibdw, BadElf) as error:
                raise _Stuck(str(error).rstrip(".")) from None
            self._rules[address] = self._tables[elf].rules_at(address - bias)
        return self._rules[address]

    def _caller_by_rules(
        self, rules: Rules, address: int, registers: Registers, stack: StackCopy
    ) -> Registers:
        try:
            frame_address = _evaluate(rules.frame_address, registers, stack, 0)
        except _UnknownRegister:
            if (shape := self._shape(address, registers[PC])) is None:
                raise
            frame_address = registers[SP] + shape.size
        caller = {number: registers[number] for number in _CALLEE_SAVED if number in registers}
        caller[SP] = frame_address
        for number, expression in rules.saved.items():
            try:
                value = _evaluate(expression, registers, stack, frame_address)
                is_value = expression[-1].code in (_STACK_VALUE, _REGX)
                caller[number] = value if is_value else stack.word(value)
            except _Stuck:
                if number in (rules.return_register, SP):
                    raise
                caller.pop(number, None)
        caller[PC] = caller[rules.return_register]
        if caller[SP] < registers[SP] and not rules.is_signal_frame:
            raise _Stuck("the unwind table does not fit the stack")
        return caller

    def _caller_by_code(self, address: int, registers: Registers, stack: StackCopy) -> Registers:
        no_table = _Stuck("the code above has no unwind table")
        if (shape := self._shape(address, registers[PC])) is None:
            raise no_table
        end = registers[SP] + shape.size
        caller = {number: registers[number] for number in shape.untouched if number in registers}
        caller[SP] = end
        for number, depth in shape.saved.items():
            if depth <= shape.size:  # else an epilogue has given the slot up
                caller[number] = stack.word(end - depth)
        # Assembly may be entered by a jump, with another's frame on the stack.
        elf, bias = self._files.locate(caller[PC]) or (None, 0)
        if elf is None or not _follows_call(elf, caller[PC] - bias):
            raise no_table
        return caller

    def _shape(self, address: int, pc: int) -> FrameShape | None:
        if pc not in self._shapes:
            elf, bias = self._locate(address)
            try:
                start, size = self._function_around(elf, address - bias)
                fits = 0 < size <= _MAX_FUNCTION_SIZE
                code = elf.read(start, size) if fits else b""
                shape = disassembler.frame_shape(code, start, pc - bias) if fits else None
            except (Uncertain, BadElf):
                shape = None
            self._shapes[pc] = shape
        return self._shapes[pc]

    def _function_around(self, elf: ElfFile, address: int) -> tuple[int, int]:
        """Its start and size. A cold part will not do, because it is entered with a frame."""
        if symbol := self._files.symbol(elf, address):
            return (0, 0) if is_cold_part(symbol.name) else (symbol.address, symbol.size)
        entry = UnwindTable(elf).covering(address)
        if entry and entry.is_frameless_at(entry.start):
            return entry.start, entry.end - entry.start
        return 0, 0


def _follows_call(elf: ElfFile, address: int) -> bool:
    """Whether `address` can be a return address."""
    return any(
        elf.is_code(address - size, size) and disassembler.is_call(elf.read(address - size, size))
        for size in machine.CALL_SIZES
    )


def _evaluate(
    expression: Expression, registers: Registers, stack: StackCopy, frame_address: int
) -> int:
    """Knows the operations that compilers, glibc and OpenSSL put in unwind tables."""
    values: list[int] = []
    try:
        for code, first, second in expression:
            if code == _STACK_VALUE:
                break
            if code == _CALL_FRAME_CFA:
                value = frame_address
            elif code == _PLUS_UCONST:
                value = values.pop() + first
            elif code in (_BREGX, _REGX):
                value = registers[first] + (second if code == _BREGX else 0)
            elif code in _BREGS:
                value = registers[code - _BREGS.start] + first
            elif code == _DEREF:
                value = stack.word(values.pop())
            elif code in _LITERALS:
                value = code - _LITERALS.start
            elif code in _CONSTANTS:
                value = first
            elif code in _BINARY:
                right = values.pop()
                value = _BINARY[code](values.pop(), right)
            else:
                raise _Stuck(f"the unwind table uses DWARF operation {code:#x}")
            values.append(value % _WORD)
        return values[-1]
    except KeyError:
        raise _UnknownRegister from None
    except IndexError:
        raise _Stuck("the unwind table is corrupt") from None
