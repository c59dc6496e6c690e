"""Everything that depends on the processor, behind the interface in `interface.py`.

`machine` is here. `code` has what needs the disassembler, which a warm start does not load, and
`cpython` has the interpreter's offsets.
"""

import os

from tracer.arch.interface import Machine
from tracer.arch.x86_64 import machine as _x86_64
from tracer.model.errors import TracerError

# On any other processor this still imports, so that recordings open there.
machine: Machine = _x86_64


def require_supported() -> None:
    host = os.uname()
    if (host.sysname, host.machine) != ("Linux", machine.UNAME):
        raise TracerError(
            f"Tracing needs Linux on {machine.NAME}; this is {host.sysname} on {host.machine}.",
            f"Trace on an {machine.NAME} host. "
            "Its recordings open here with `tracer report` and `serve`.",
        )
