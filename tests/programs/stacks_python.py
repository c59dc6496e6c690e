"""Parks threads in known places. Usage: MODE LIBRARY. Prints what Python itself says of them."""

import ctypes
import json
import os
import sys
import threading

library = ctypes.CDLL(sys.argv[2])
never = threading.Lock()
never.acquire()


def report_and(action, *arguments):
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append([code.co_filename, frame.f_lineno, name])
        frame = frame.f_back
    print(json.dumps({"tid": threading.get_native_id(), "callers": frames}), flush=True)
    action(*arguments)


class Model:
    def __init__(self, last):
        if last:
            next(steps())


def steps():
    yield library.call_back(ctypes.CFUNCTYPE(None)(callback))


def callback():
    report_and(library.wait_forever)


def mixed():
    # Often enough for the interpreter to specialise the call.
    for count in range(100):
        Model(count == 99)


def in_thread():
    thread = threading.Thread(target=mixed)
    thread.start()
    thread.join()


def forked():
    if os.fork():
        os.wait()
    else:
        ctypes.CDLL(None).prctl(1, 9)  # die with the parent
        mixed()


def dynamic_frame():
    report_and(library.wait_with_alloca, 64)


def running():
    report_and(library.spin_without_table)


def deep(depth=5000):
    sys.setrecursionlimit(10000)
    return deep(depth - 1) if depth else report_and(never.acquire)


def named():
    ctypes.CDLL(None).prctl(15, b"\x1b[31m\xff\n")
    source = "def 模型(): report_and(never.acquire)\n模型()"
    exec(compile(source, "/файл 😀\x1b[2J\n\udcff.py", "exec"), globals())


def gil():
    sys.setswitchinterval(1000)
    go = threading.Event()

    def wait_for_gil():
        go.wait()
        never.acquire()

    for _ in range(3):
        threading.Thread(target=wait_for_gil).start()
    # Calls through PyDLL keep the GIL.
    holding = ctypes.PyDLL(sys.argv[2]).wait_forever
    report_and(lambda: (go.set(), holding()))


globals()[sys.argv[1]]()
