"""The addresses that a file passes to a function, where its x86-64 code spells them out."""

from bisect import bisect_left
from collections.abc import Iterator

from iced_x86 import (
    Code,
    Decoder,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    Register,
    RegisterExt,
)

from tracer.binary import x86
from tracer.binary.elf.file import ElfFile
from tracer.binary.sites.body import CodeMap
from tracer.binary.sites.call_sites import references
from tracer.binary.sites.types import Uncertain

_MAX_FUNCTION = 4 << 20
_ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX)
_PRESERVED = (Register.RBX, Register.RBP, Register.R12, Register.R13, Register.R14, Register.R15)
_COPIES = (Code.MOV_RM64_R64, Code.MOV_R64_RM64)
_IMMEDIATES = (Code.MOV_R32_IMM32, Code.MOV_RM64_IMM32)

Known = dict[int, int]  # by register
Arguments = list[int | None]  # the first four, as addresses in the file


class CallsOf:
    """The calls of a function that a file defines or imports."""

    def __init__(self, elf: ElfFile, name: str) -> None:
        self._elf = elf
        self._map = CodeMap(elf)
        self._effects = InstructionInfoFactory()
        imported = self._map.linkage.ways_to(name)
        own = None if imported else elf.symbols.find(name)
        self._targets = {own.address} if own else imported

    def everywhere(self) -> Iterator[Arguments]:
        decoded_until = 0
        for end in references(self._elf, self._targets, x86.BEFORE_CALLED):
            if end > decoded_until and (extent := self._extent(end - 1)):
                decoded_until = extent.stop
                yield from self._within(extent)

    def in_function_at(self, address: int) -> list[Arguments]:
        extent = self._extent(address) if self._targets else None
        return self._within(extent) if extent else []

    def _extent(self, address: int) -> range | None:
        try:
            fde = self._map.unwind.covering(address)
        except Uncertain:
            return None
        return range(fde.start, fde.end) if fde and fde.end - fde.start <= _MAX_FUNCTION else None

    def _within(self, extent: range) -> list[Arguments]:
        """Follows constants through registers, keeping at each join what all paths agree on."""
        decoded = Decoder(64, self._elf.read_up_to(extent.start, len(extent)), ip=extent.start)
        code = [each for each in decoded if each.mnemonic != Mnemonic.NOP]
        addresses = [each.ip for each in code]
        targets = {each.near_branch_target for each in code}
        joins = {target: bisect_left(addresses, target) for target in targets if target in extent}
        known_at: dict[int, Known | None] = dict.fromkeys(joins.values())
        calls: dict[int, Arguments] = {}
        pending: list[tuple[int, Known]] = [(0, {})]
        # After a call that may never return, or a jump: taken only if no jump leads there.
        doubtful: dict[int, Known] = {}
        while pending or doubtful:
            if pending:
                start, known = pending.pop()
            else:
                known = doubtful.pop(start := next(iter(doubtful)))
                if known_at.get(start) is not None:
                    continue
            for index in range(start, len(code)):
                if index in known_at:
                    before = known_at[index]
                    known = known if before is None else dict(known.items() & before.items())
                    if known == before:
                        break
                    known_at[index] = dict(known)
                each = code[index]
                if (flow := each.flow_control) == FlowControl.NEXT:
                    self._execute(each, known)
                elif flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
                    if (each.near_branch_target or _addressed(each)) in self._targets:
                        calls[index] = [known.get(register) for register in _ARGUMENTS]
                    known = {name: known[name] for name in _PRESERVED if name in known}
                    if index + 1 in known_at:
                        doubtful[index + 1] = known
                        break
                else:
                    if each.near_branch_target in joins:
                        pending.append((joins[each.near_branch_target], dict(known)))
                    if flow != FlowControl.CONDITIONAL_BRANCH:
                        doubtful[index + 1] = {}
                        known_at.setdefault(index + 1, None)
                        break
        return list(calls.values())

    def _execute(self, instruction: Instruction, known: Known) -> None:
        if instruction.mnemonic == Mnemonic.PUSH:
            return
        value = self._value(instruction, known)
        for used in self._effects.info(instruction).used_registers():
            if used.access not in (OpAccess.READ, OpAccess.COND_READ):
                known.pop(RegisterExt.full_register(used.register), None)
        if value is not None and instruction.op0_register:
            known[RegisterExt.full_register(instruction.op0_register)] = value

    def _value(self, instruction: Instruction, known: Known) -> int | None:
        code = instruction.code
        if code == Code.LEA_R64_M:
            return _addressed(instruction)
        if code in _IMMEDIATES:
            return instruction.immediate(1)
        if code in _COPIES and instruction.op1_register:
            return known.get(instruction.op1_register)
        if code == Code.MOV_R64_RM64 and (slot := _addressed(instruction)):
            bound = self._map.linkage.import_at(slot)
            return bound.address if bound else None
        return None


def _addressed(instruction: Instruction) -> int | None:
    return instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else None
