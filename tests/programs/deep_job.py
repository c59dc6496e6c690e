"""native_job.py, and a stack that takes much room to describe."""

import sys
import types

import native_job
from puppet import serve


def spin_deep_down(seconds):
    """Each sample takes about a megabyte, so that even thinned ones fill the ring."""
    scope = {}
    exec("def down(s):\n" + " s = s\n" * 2000 + " inner(s)", scope)
    inner = native_job.spin
    for line in range(1, 71):
        code = scope["down"].__code__.replace(co_firstlineno=line)
        inner = types.FunctionType(code, {"inner": inner})
    inner(seconds)


native_job.load(sys.argv[1])
serve({**vars(native_job), "spin_deep_down": spin_deep_down})
