"""A function's frame at one of its instructions, worked out from its machine code.

The unwind table is not enough in two cases. MKL's assembly kernels have no entries in it. And
where frame pointers are kept it needs rbp, which /proc does not show for a blocked thread.
"""

from iced_x86 import (
    Decoder,
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from tracer.arch.types import FrameShape
from tracer.arch.x86_64.machine import CALLEE_SAVED, DWARF_NUMBERS

_RETURN_ADDRESS_SIZE = 8
_ENDS_PATH = (FlowControl.RETURN, FlowControl.INDIRECT_BRANCH, FlowControl.EXCEPTION)
_JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)
_IMMEDIATES = (OpKind.IMMEDIATE8TO64, OpKind.IMMEDIATE32TO64)
_READS = (OpAccess.READ, OpAccess.COND_READ)
# With their DWARF numbers.
_CALLEE_SAVED = {getattr(Register, name.upper()): DWARF_NUMBERS[name] for name in CALLEE_SAVED}


def frame_shape(code: bytes, start: int, address: int) -> FrameShape | None:
    """`code` is a whole function, entered at `start`.

    None unless all paths to `address` agree, and if the function ever moves rsp by an amount that
    only shows at run time, as alloca and stack alignment do.
    """
    instructions = list(Decoder(64, code, ip=start))
    if any(map(_moves_stack_freely, instructions)):
        return None
    size = _size_at({instruction.ip: instruction for instruction in instructions}, start, address)
    if size is None:
        return None
    saved = _saved_by_prologue(instructions, address)
    touched = set(saved)
    for instruction in instructions:
        if len(touched) == len(_CALLEE_SAVED):
            break
        touched |= _written(instruction)
    saved[DWARF_NUMBERS["rip"]] = _RETURN_ADDRESS_SIZE
    return FrameShape(size, saved, frozenset(_CALLEE_SAVED.values()) - touched)


def is_call(code: bytes) -> bool:
    instruction = Decoder(64, code).decode()
    return instruction.flow_control in _CALLS and instruction.len == len(code)


def _saved_by_prologue(instructions: list[Instruction], address: int) -> dict[int, int]:
    saved: dict[int, int] = {}
    written: set[int] = set()
    size = _RETURN_ADDRESS_SIZE
    for instruction in instructions:
        is_straight = instruction.flow_control == FlowControl.NEXT
        if instruction.ip >= address or not is_straight or _restores_stack(instruction):
            break
        size += _growth(instruction)
        register, depth = _store_to_stack(instruction, size)
        if (number := _CALLEE_SAVED.get(register)) is not None and number not in written:
            saved.setdefault(number, depth)
        written |= _written(instruction)
    return saved


def _store_to_stack(instruction: Instruction, size: int) -> tuple[int, int]:
    """The register stored, if any, and how far below the frame's end."""
    if instruction.mnemonic == Mnemonic.PUSH:
        return instruction.op0_register, size
    if (
        instruction.mnemonic == Mnemonic.MOV
        and instruction.op0_kind == OpKind.MEMORY
        and (instruction.memory_base, instruction.memory_index) == (Register.RSP, Register.NONE)
    ):
        return instruction.op1_register, size - _signed(instruction.memory_displacement)
    return Register.NONE, 0


def _written(instruction: Instruction) -> set[int]:
    used = InstructionInfoFactory().info(instruction).used_registers()
    whole = (RegisterExt.full_register(use.register) for use in used if use.access not in _READS)
    return {_CALLEE_SAVED[register] for register in whole if register in _CALLEE_SAVED}


def _size_at(instructions: dict[int, Instruction], start: int, address: int) -> int | None:
    sizes: dict[int, int] = {}
    pending = [(start, _RETURN_ADDRESS_SIZE)]
    while pending:
        at, size = pending.pop()
        if at in sizes:
            if sizes[at] != size:
                return None
            continue
        if (instruction := instructions.get(at)) is None:  # a jump out of the function
            continue
        sizes[at] = size
        flow = instruction.flow_control
        if flow in _ENDS_PATH or _restores_stack(instruction):
            continue
        size += _growth(instruction)
        if flow in _JUMPS:
            pending.append((instruction.near_branch_target, size))
        if flow != FlowControl.UNCONDITIONAL_BRANCH:
            pending.append((instruction.next_ip, size))
    return sizes.get(address)


def _writes_rsp(instruction: Instruction) -> bool:
    return (
        instruction.op_count > 0
        and instruction.op0_kind == OpKind.REGISTER
        and instruction.op0_register == Register.RSP
        and instruction.mnemonic not in (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.PUSH)
    )


def _restores_stack(instruction: Instruction) -> bool:
    """Whether it sets rsp from rbp, as an epilogue does."""
    if not _writes_rsp(instruction):
        return instruction.mnemonic == Mnemonic.LEAVE
    if instruction.mnemonic == Mnemonic.LEA:
        return (instruction.memory_base, instruction.memory_index) == (Register.RBP, Register.NONE)
    return instruction.mnemonic == Mnemonic.MOV and instruction.op1_register == Register.RBP


def _adds_constant(instruction: Instruction) -> bool:
    return (
        instruction.mnemonic in (Mnemonic.ADD, Mnemonic.SUB) and instruction.op1_kind in _IMMEDIATES
    )


def _moves_stack_freely(instruction: Instruction) -> bool:
    return instruction.is_invalid or (
        _writes_rsp(instruction)
        and not (_adds_constant(instruction) or _restores_stack(instruction))
    )


def _growth(instruction: Instruction) -> int:
    if _writes_rsp(instruction):
        amount = _signed(instruction.immediate(1))
        return amount if instruction.mnemonic == Mnemonic.SUB else -amount
    return 0 if instruction.flow_control in _CALLS else -instruction.stack_pointer_increment


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
