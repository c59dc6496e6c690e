"""Tells the kernel side where an interpreter keeps its frames: `struct python` in records.h."""

from tracer.capture.abi import struct
from tracer.target.cpython.interpreter import Interpreter
from tracer.target.cpython.stamps import StampLayout

# Every other field has the value of its namesake in `Layout`, which must have one.
_NOT_FROM_LAYOUT = {
    *("runtime_start", "runtime_end", "frame_size", "scope_epoch"),
    *("state_in_key", "state_in_library", "state_offset"),
    *("scope_marks", "scope_codes", "scopes_found", "takes_stamps", *StampLayout._fields),
}


def describe_python(shared: struct.python, python: Interpreter) -> None:
    """Turn on the walk of Python stacks."""
    layout = python.layout
    for name, _ in struct.python._fields_:
        if name not in _NOT_FROM_LAYOUT:
            setattr(shared, name, getattr(layout, name))
    last = max(
        layout.frame_previous, layout.frame_code, layout.frame_instruction, layout.frame_owner
    )
    shared.frame_size = last // 8 * 8 + 8
    variable = python.state_variable
    shared.state_in_key = variable is None
    shared.state_in_library = variable is not None and variable >= 0
    shared.state_offset = variable or 0
    shared.runtime_end = python.runtime_end
    shared.runtime_start = python.runtime_start  # last, since this is what turns the walk on
