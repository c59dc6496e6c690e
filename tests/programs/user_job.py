"""native_job.py, and ways of becoming what its user may not trace."""

import ctypes
import subprocess
import sys

import native_job
from puppet import serve

children = []


def set_dumpable(value):
    return ctypes.CDLL(None).prctl(4, value, 0, 0, 0)


def enter_user_namespace():
    return ctypes.CDLL(None).unshare(0x10000000)


def start(*command):
    """It gets its input from us, and so ends with us."""
    children.append(subprocess.Popen(command, stdin=subprocess.PIPE))
    return children[-1].pid


def could_ptrace(pid):
    """The kernel's own answer: this takes the same check as PTRACE_ATTACH."""
    try:
        open(f"/proc/{pid}/mem", "rb").close()
    except PermissionError:
        return False
    return True


if __name__ == "__main__":
    if sys.argv[1:]:
        native_job.load(sys.argv[1])
    serve({**vars(native_job), **globals()})
