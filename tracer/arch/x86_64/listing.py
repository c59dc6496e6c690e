"""Decodes x86-64 instructions, and knows what the kernel's uprobes do with them.

The reference for the latter is arch/x86/kernel/uprobes.c as of Linux 5.15.
"""

import re
from itertools import compress, count

from iced_x86 import (
    Decoder,
    EncodingKind,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from tracer.arch import interface
from tracer.arch.types import Flow, Uncertain

_MAX_DELAY = 8


_EMULATED = re.compile(
    rb"\x41?[\x50-\x57]|\x90|\xf2?(?:[\xe8\xe9]....|[\xeb\x70-\x7f].|\x0f[\x80-\x8f]....)",
    re.DOTALL,
)
_PREFIXES = re.compile(rb"[\x26\x2e\x36\x3e\x64-\x67\xf0\xf2\xf3\x40-\x4f]*")
_REFUSED_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\xf0")
_NOTRACK, _OPERAND_SIZE = 0x3E, 0x66
# Refused: port I/O, interrupts, mov to a segment register. Stepped wrongly: pushf, popf, string
# operations, and prefixed forms of 0x90, which the kernel takes for a nop.
_UNSAFE_OPCODES = frozenset(
    b"\x6c\x6d\x6e\x6f\xe4\xe5\xe6\xe7\xec\xed\xee\xef\xca\xcb\xcc\xcd\xcf\xf1\xf4\xfa\xfb\x8e"
    b"\x9c\x9d\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf\x90"
)
_SYSTEM_OPCODES = frozenset((*range(0x0C), *range(0x20, 0x28), 0x30, *range(0x32, 0x38), 0xAA))
# Recent kernels turn a probed five-byte nop into a call to code that they map into the target.
_NOP5 = b"\x0f\x1f\x44\x00\x00"

_CALL_STATE = frozenset(
    getattr(Register, name) for name in ("RSP", "RDI", "RSI", "RDX", "RCX", "R8", "R9")
)
_READS = frozenset((OpAccess.NONE, OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS))
_EPILOGUE_MNEMONICS = frozenset(
    value
    for name, value in vars(Mnemonic).items()
    if re.fullmatch(
        "POP|LEAVE|LEA|NOP|ADD|SUB|AND|OR|XOR|NOT|NEG|INC|DEC|SH[LR]|SAR|CMP|TEST|CDQE|VZEROUPPER"
        "|CMOV.*|SET[A-Z]{1,2}|MOV|MOV[SZ]XD?|V?MOV([AU]P[SD]|DQ[AU]|S[SD]|[DQ]|[HL]PS)|V?PXOR"
        "|V?XORP[SD]|V?PUNPCKLQDQ|V?PINSRQ",
        name,
    )
)
_REGISTER_NAMES = {value: name.lower() for name, value in vars(Register).items() if name.isupper()}
_instruction_info = InstructionInfoFactory()


class Listing(interface.Listing):
    """The instructions of one stretch of x86-64 code."""

    def __init__(self, code: bytes, start: int) -> None:
        self.start = start
        self.end = start + len(code)
        self._code = code
        self._instructions = instructions = list(Decoder(64, code, ip=start))
        self.addresses = [instruction.ip for instruction in instructions]
        controls = [instruction.flow_control for instruction in instructions]
        self.flows = {
            index: _FLOWS.get(controls[index]) or _rare_flow(instructions[index])
            for index in compress(count(), controls)  # FlowControl.NEXT is 0.
        }
        self.targets = {
            index: target
            for index in self.flows
            if (target := instructions[index].near_branch_target)
        }

    def code(self, index: int) -> bytes:
        offset = self.addresses[index] - self.start
        return self._code[offset : offset + self._instructions[index].len]

    def is_emulated(self, index: int) -> bool:
        return _EMULATED.fullmatch(self.code(index)) is not None

    def can_probe(self, index: int) -> bool:
        if self.is_emulated(index):
            return True
        instruction, code, prefixes = (
            self._instructions[index],
            self.code(index),
            self._prefixes(index),
        )
        opcode = code[len(prefixes) :]
        # The kernel misreads some VEX and EVEX opcodes as branches, and "emulates" them.
        if instruction.encoding != EncodingKind.LEGACY or code == _NOP5:
            return False
        if not _REFUSED_PREFIXES.isdisjoint(prefixes) or opcode[0] in _UNSAFE_OPCODES:
            return False
        if opcode[0] == 0x0F and opcode[1] in _SYSTEM_OPCODES:
            return False
        if index not in self.flows:
            return True
        return (
            index not in self.targets
            and self.flows[index] is not Flow.TRAP
            and _OPERAND_SIZE not in prefixes
            and not (instruction.is_jmp_far_indirect or instruction.is_call_far_indirect)
        )

    def condition(self, index: int) -> int | None:
        if self.flows[index] is not Flow.BRANCH:
            return None
        code = self.code(index)
        return code[-2 if len(code) <= 3 else -5] & 0xF

    def called_register(self, index: int) -> str | None:
        """For `call rax` and the like, and for the `jmp rax` of a tail call."""
        instruction = self._instructions[index]
        is_tail_call = self.flows.get(index) is Flow.INDIRECT_JUMP and not self.is_switch(index)
        is_call = instruction.mnemonic == Mnemonic.CALL or is_tail_call
        if not is_call or instruction.op0_kind != OpKind.REGISTER:
            return None
        return _REGISTER_NAMES[instruction.op0_register] if self.can_probe(index) else None

    def loaded_address(self, index: int) -> int | None:
        """For a `lea` of an address in the file."""
        instruction = self._instructions[index]
        is_load = instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand
        return instruction.ip_rel_memory_address if is_load else None

    def returned_address(self, index: int) -> int | None:
        is_result = self._instructions[index].op0_register == Register.RAX
        returns = self.flows.get(index + 1) is Flow.RETURN
        return self.loaded_address(index) if is_result and returns else None

    def constants(self) -> list[int]:
        found = set()
        for instruction in self._instructions:
            if instruction.memory_base not in (Register.NONE, Register.RSP, Register.RIP):
                found.add(instruction.memory_displacement)
            if instruction.op_count == 2 and instruction.op1_kind == OpKind.IMMEDIATE8:
                found.add(instruction.immediate8)
            is_sum = (
                instruction.mnemonic == Mnemonic.ADD and instruction.op0_register != Register.RSP
            )
            if is_sum and instruction.op1_kind == OpKind.IMMEDIATE8TO64:  # a field's address
                found.add(instruction.immediate8to64)
        return sorted(found)

    def is_padding(self, index: int) -> bool:
        return self._instructions[index].mnemonic == Mnemonic.NOP

    def is_branch_landing(self, index: int) -> bool:
        return self._instructions[index].mnemonic == Mnemonic.ENDBR64

    def suits_an_epilogue(self, index: int) -> bool:
        instruction = self._instructions[index]
        return (
            instruction.mnemonic in _EPILOGUE_MNEMONICS
            and not instruction.has_lock_prefix
            and not instruction.is_string_instruction
        )

    def keeps_arguments(self, index: int) -> bool:
        info = _instruction_info.info(self._instructions[index])
        return all(memory.access in _READS for memory in info.used_memory()) and (
            _CALL_STATE.isdisjoint(self._written_registers(index))
        )

    def first_emulated_in_frame(self, index: int) -> int:
        for later in range(index, min(index + _MAX_DELAY, len(self.addresses))):
            if later in self.flows:
                is_branch = self.flows[later] in (Flow.BRANCH, Flow.JUMP)
                return later if is_branch and self.is_emulated(later) else index
            if {Register.RSP, Register.RAX} & self._written_registers(later):
                break
        return index

    def slot(self, index: int) -> int | None:
        instruction = self._instructions[index]
        return instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else None

    def mentioned_addresses(self, is_relocatable: bool) -> set[int]:
        found = set()
        for instruction in self._instructions:
            if instruction.mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand:
                found.add(instruction.ip_rel_memory_address)
            elif is_relocatable:
                continue  # Its constants cannot be addresses.
            elif instruction.memory_index_scale == 8 and instruction.memory_base == Register.NONE:
                found.add(instruction.memory_displacement)
            elif instruction.mnemonic == Mnemonic.MOV and instruction.op1_kind in _IMMEDIATES:
                found.add(instruction.immediate(1))
        return found

    def is_switch(self, index: int) -> bool:
        if _NOTRACK in self._prefixes(index):
            return True
        source = self._source_of_target(index)
        if source is None:
            return False
        if source.mnemonic == Mnemonic.LEA:
            return source.memory_index != Register.NONE
        return source.mnemonic == Mnemonic.ADD and source.op1_kind == OpKind.REGISTER

    def fixed_table(self, index: int) -> int | None:
        source = self._source_of_target(index)
        if source and source.memory_index_scale == 8 and source.memory_base == Register.NONE:
            return source.memory_displacement
        return None

    def _source_of_target(self, index: int) -> Instruction | None:
        jump = self._instructions[index]
        if jump.op0_kind != OpKind.REGISTER:
            return jump
        for earlier in reversed(range(max(0, index - 32), index)):
            if self.flows.get(earlier, Flow.BRANCH) is not Flow.BRANCH:
                break
            if jump.op0_register in self._written_registers(earlier):
                return self._instructions[earlier]
        return None

    def _written_registers(self, index: int) -> set[int]:
        used = _instruction_info.info(self._instructions[index]).used_registers()
        return {RegisterExt.full_register(u.register) for u in used if u.access not in _READS}

    def _prefixes(self, index: int) -> bytes:
        match = _PREFIXES.match(self.code(index))
        return match[0] if match else b""


_IMMEDIATES = (OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64)
_FLOWS = {
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.INDIRECT_BRANCH: Flow.INDIRECT_JUMP,
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.RETURN: Flow.RETURN,
}


def _rare_flow(instruction: Instruction) -> Flow:
    if instruction.is_invalid:
        raise Uncertain("bytes that are no instruction")
    if instruction.flow_control == FlowControl.EXCEPTION:
        return Flow.TRAP
    # An interrupt or the end of a transaction may come back, like a call to an unknown place.
    return Flow.BRANCH if instruction.mnemonic == Mnemonic.XBEGIN else Flow.CALL
