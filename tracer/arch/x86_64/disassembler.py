"""The `Disassembler` of tracer/arch/interface.py for x86-64."""

from tracer.arch.x86_64.arguments import constant_arguments
from tracer.arch.x86_64.frames import frame_shape, is_call
from tracer.arch.x86_64.idioms import getter_offset, slots_used
from tracer.arch.x86_64.search import references

__all__ = [
    "constant_arguments",
    "frame_shape",
    "getter_offset",
    "is_call",
    "references",
    "slots_used",
]
