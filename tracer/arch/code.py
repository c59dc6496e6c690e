"""This processor's readers of machine code. Importing this module loads the disassembler."""

from tracer.arch.interface import Disassembler
from tracer.arch.x86_64 import disassembler as _x86_64
from tracer.arch.x86_64.listing import Listing

__all__ = ["Listing", "disassembler"]

disassembler: Disassembler = _x86_64
