"""native_job.py, and a stack that takes much room to describe."""

import sys

import native_job
from puppet import serve


def spin_deep_down(seconds):
    inner = native_job.spin
    for _ in range(60):
        scope = {"inner": inner}
        exec("def down(s):\n" + " s = s\n" * 400 + " inner(s)", scope)
        inner = scope["down"]
    inner(seconds)


native_job.load(sys.argv[1])
serve({**vars(native_job), "spin_deep_down": spin_deep_down})
