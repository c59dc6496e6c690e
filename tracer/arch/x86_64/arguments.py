"""The constants that x86-64 code passes to a function."""

from bisect import bisect_left
from collections.abc import Callable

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

_ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX)
_PRESERVED = (Register.RBX, Register.RBP, Register.R12, Register.R13, Register.R14, Register.R15)
_COPIES = (Code.MOV_RM64_R64, Code.MOV_R64_RM64)
_IMMEDIATES = (Code.MOV_R32_IMM32, Code.MOV_RM64_IMM32)

Known = dict[int, int]  # by register
BoundTo = Callable[[int], int | None]

_effects = InstructionInfoFactory()


def constant_arguments(
    code: bytes, start: int, targets: set[int], bound_to: BoundTo
) -> list[list[int | None]]:
    """Follows constants through registers, keeping at each join what all paths agree on."""
    extent = range(start, start + len(code))
    listed = [each for each in Decoder(64, code, ip=start) if each.mnemonic != Mnemonic.NOP]
    addresses = [each.ip for each in listed]
    jumped_to = {each.near_branch_target for each in listed}
    joins = {target: bisect_left(addresses, target) for target in jumped_to if target in extent}
    known_at: dict[int, Known | None] = dict.fromkeys(joins.values())
    calls: dict[int, list[int | None]] = {}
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
        for index in range(start, len(listed)):
            if index in known_at:
                before = known_at[index]
                known = known if before is None else dict(known.items() & before.items())
                if known == before:
                    break
                known_at[index] = dict(known)
            each = listed[index]
            if (flow := each.flow_control) == FlowControl.NEXT:
                _execute(each, known, bound_to)
            elif flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
                if (each.near_branch_target or _addressed(each)) in targets:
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


def _execute(instruction: Instruction, known: Known, bound_to: BoundTo) -> None:
    if instruction.mnemonic == Mnemonic.PUSH:
        return
    value = _value(instruction, known, bound_to)
    for used in _effects.info(instruction).used_registers():
        if used.access not in (OpAccess.READ, OpAccess.COND_READ):
            known.pop(RegisterExt.full_register(used.register), None)
    if value is not None and instruction.op0_register:
        known[RegisterExt.full_register(instruction.op0_register)] = value


def _value(instruction: Instruction, known: Known, bound_to: BoundTo) -> int | None:
    code = instruction.code
    if code == Code.LEA_R64_M:
        return _addressed(instruction)
    if code in _IMMEDIATES:
        return instruction.immediate(1)
    if code in _COPIES and instruction.op1_register:
        return known.get(instruction.op1_register)
    if code == Code.MOV_R64_RM64 and (slot := _addressed(instruction)):
        return bound_to(slot)
    return None


def _addressed(instruction: Instruction) -> int | None:
    return instruction.ip_rel_memory_address if instruction.is_ip_rel_memory_operand else None
