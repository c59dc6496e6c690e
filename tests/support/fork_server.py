"""Imports some modules once, then forks a copy of itself for each Python command it is sent.

This is the far end of processes.py. It runs without the `tests` package on its path.
"""

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import socket
import struct
import sys
from pathlib import Path

_PR_SET_MM, _PR_SET_MM_MAP = 35, 14
_libc = ctypes.CDLL(None, use_errno=True)
_libc.sbrk.restype = ctypes.c_ulong
_libc.malloc.restype = ctypes.c_void_p


def serve():
    """Returns only in a copy, with the code that the copy is to run as `__main__`."""
    channel = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()  # one collection after the imports costs less than many during them
    for name in sys.argv[2:]:
        _import(name)
    gc.collect()
    gc.enable()
    while True:
        request, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
        if not request:
            os._exit(0)
        reader, writer = os.pipe()
        # Through a middle process that ends at once, so that the test adopts the copy.
        if not (middle := os.fork()):
            if copy := os.fork():
                os.write(writer, str(copy).encode())
                os._exit(0)
            for fd in (reader, writer, channel.detach()):
                os.close(fd)
            return _become(streams, **json.loads(request))
        for fd in (writer, *streams):
            os.close(fd)
        os.waitpid(middle, 0)
        channel.send(os.read(reader, 32))
        os.close(reader)


def _import(name):
    """A module, or with `package.*` all that are in a package."""
    module = importlib.import_module(name.removesuffix(".*"))
    if name.endswith(".*"):
        for inner in pkgutil.walk_packages(module.__path__, name[:-1]):
            importlib.import_module(inner.name)


def _become(streams, command, environment, folder, new_session):
    if new_session:
        os.setsid()
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    _show_in_proc(command, [f"{name}={value}" for name, value in environment.items()])
    if command[1] == "-m":
        gc.freeze()  # or each collection, and the exit, would copy every inherited page
        sys.argv, sys.path[0] = command[2:], folder
        return f"import runpy; runpy.run_module({command[2]!r}, run_name='__main__')"
    script = Path(command[1]).absolute()
    sys.argv, sys.path[0] = command[1:], str(script.resolve().parent)
    sys.modules["__main__"].__file__ = str(script)
    return compile(script.read_bytes(), str(script), "exec")


def _show_in_proc(command, variables):
    """Make /proc/PID/cmdline and /proc/PID/environ read as they would after an exec."""
    bounds = []
    for words in (command, variables):
        block = b"".join(os.fsencode(word) + b"\0" for word in words)
        start = _libc.malloc(len(block) + 1)
        ctypes.memmove(start, block, len(block))
        bounds += [start, start + len(block)]
    stat = dict(enumerate(Path("/proc/self/stat").read_text().rpartition(") ")[2].split(), 3))
    *segments, stack = (int(stat[field]) for field in (26, 27, 45, 46, 47, 28))
    layout = struct.pack("12QIi", *segments, _libc.sbrk(0), stack, *bounds, 0, 0, -1)
    if _libc.prctl(_PR_SET_MM, _PR_SET_MM_MAP, layout, len(layout), 0):
        raise OSError(ctypes.get_errno(), "cannot set the command line; set TRACER_TEST_FRESH=1")
