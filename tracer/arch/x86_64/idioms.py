"""Recognises thunks and getters in x86-64 code."""

from itertools import pairwise

from iced_x86 import Code, Decoder, Register

_PROLOGUE = 12  # instructions


def slots_used(code: bytes, start: int, jumps_only: bool) -> list[int]:
    return [
        each.ip_rel_memory_address
        for each in Decoder(64, code, ip=start)
        if each.is_ip_rel_memory_operand
        and (each.is_jmp_near_indirect or (each.is_call_near_indirect and not jumps_only))
    ]


def getter_offset(code: bytes, start: int) -> int | None:
    listed = list(Decoder(64, code, ip=start))
    first, second = {Register.RDI}, {Register.RSI}
    for each in listed[:_PROLOGUE]:
        for copies in (first, second):
            if each.code in (Code.MOV_RM64_R64, Code.MOV_R64_RM64) and each.op1_register in copies:
                copies |= {each.op0_register} - {Register.NONE}
    offsets = [
        load.memory_displacement
        for load, store in pairwise(listed)
        if (load.code, store.code) == (Code.MOV_R64_RM64, Code.MOV_RM64_R64)
        and load.memory_base in second
        and store.memory_base in first
        and load.op0_register == store.op1_register
        and not (load.memory_index or store.memory_index or store.memory_displacement)
    ]
    return offsets[0] if len(offsets) == 1 else None
