"""Calls libdemo. A comment that begins with @ names its line for the tests."""

import ctypes
import gc
import hashlib
import multiprocessing
import os
import struct
import sys
import threading
import time

from puppet import serve

demo = None
stopping = threading.Event()
background = []


def load(path):
    global demo
    demo = ctypes.CDLL(path)


def call(name, value=1, times=1):
    function = getattr(demo, name)
    for _ in range(times):
        result = function(value)  # @call
    return result


def call_for(name, value, seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        call(name, value)


def own_stack():
    """Calls in, and returns the stack at that line as Python itself sees it."""

    def stack():
        frame, frames = sys._getframe(1), []
        while frame:
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            frames.append({"file": code.co_filename, "line": frame.f_lineno, "function": name})
            frame = frame.f_back
        return frames

    class Model:
        def __init__(self):
            self.stack = (demo.branch(1), stack())[1]

    def generate():
        yield Model().stack

    # Often enough for the interpreter to specialise the calls.
    return [sorted([0], key=lambda _: stacks.append(next(generate()))) and stacks.pop()
            for stacks in [[]] * 100]  # fmt: skip


def own_stack_on_a_thread():
    """In a free-threaded 3.14, that thread runs its own copies of the bytecode."""
    found = []
    thread = threading.Thread(target=lambda: found.extend(own_stack()))
    thread.start()
    thread.join()
    return found


def holding_the_gil(path):
    ctypes.PyDLL(path).leaf(1)  # @held


def with_callback():
    @ctypes.CFUNCTYPE(ctypes.c_long)
    def callback():
        return demo.leaf(1)  # @callback

    demo.call_back(callback)  # @with_callback


def recurse(depth):
    sys.setrecursionlimit(depth + 100)

    def down(left):
        return down(left - 1) if left else demo.leaf(1)

    down(depth)


def made_and_freed(count):
    for number in range(count):
        scope = {"demo": demo}
        source = "\n" * (number % 7) + "def made_%05d(): demo.leaf(1)" % number
        exec(compile(source, "<made>", "exec"), scope)
        scope.pop("made_%05d" % number)()


def many_sites(count):
    exec(compile("leaf(1)\n" * count, "<sites>", "exec"), {"leaf": demo.leaf})


def short_threads(count):
    for _ in range(count):
        thread = threading.Thread(target=demo.leaf, args=(1,))
        thread.start()
        thread.join()


def oddly_named(file, function, thread_name):
    def inner():
        with open("/proc/thread-self/comm", "wb") as comm:
            comm.write(os.fsencode(thread_name))
        demo.leaf(1)

    names = {"co_filename": file, "co_name": function}
    if hasattr(inner.__code__, "co_qualname"):
        names["co_qualname"] = function
    inner.__code__ = inner.__code__.replace(**names)
    thread = threading.Thread(target=inner)
    thread.start()
    thread.join()


def collect_and_import(module):
    gc.collect(1)  # @collect
    exec("import " + module)


def python_calls():
    def outer():
        return inner() + inner()

    def inner():
        return leaf(1)

    leaf = demo.leaf
    sys.setprofile(lambda *_: None)  # without one, 3.11 does not fire function__entry
    outer()
    sys.setprofile(None)


def start_calling(name, value, pause=0):
    """Until `stop_calling`, which gives the number of calls."""
    counts = [0]

    def loop():
        function = getattr(demo, name)
        while not stopping.is_set():
            function(value)  # @background
            counts[0] += 1
            if pause:
                time.sleep(pause)

    stopping.clear()
    background.append((threading.Thread(target=loop, daemon=True), counts))
    background[-1][0].start()


def stop_calling():
    stopping.set()
    total = 0
    while background:
        thread, counts = background.pop()
        thread.join()
        total += counts[0]
    return total


def start_idle_threads(count):
    for _ in range(count):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


def start_blocking():
    """Returns once another thread is inside demo::block, where it stays."""
    reader, writer = os.pipe()
    threading.Thread(target=lambda: demo.block(writer), daemon=True).start()  # @block
    os.read(reader, 1)


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:  # @spin
        pass


def nap(seconds):
    time.sleep(seconds)  # @nap


def fight_for_the_gil(seconds):
    threads = [threading.Thread(target=spin, args=(seconds,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def share_one_cpu(seconds):
    """Two threads that need no GIL, and one CPU."""
    until, data = time.monotonic() + seconds, bytes(1 << 24)

    def digest():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        while time.monotonic() < until:
            hashlib.sha256(data)  # @hash

    other = threading.Thread(target=digest)
    other.start()
    digest()
    other.join()


def start_switching():
    """Two threads hand a byte back and forth, until the process ends."""
    one, other = os.pipe(), os.pipe()

    def relay(source, sink):
        while True:
            os.write(sink[1], os.read(source[0], 1))  # @relay

    os.write(one[1], b"x")
    for pipes in ((one, other), (other, one)):
        threading.Thread(target=relay, args=pipes, daemon=True).start()


def address_of(symbol):
    return ctypes.cast(demo[symbol], ctypes.c_void_p).value


def short_children(count, seconds):
    for _ in range(count):
        if not (child := os.fork()):
            time.sleep(seconds)
            os._exit(0)
        os.waitpid(child, 0)


def work_when_told(path, connection):
    load(path)
    connection.send(os.getpid())
    while connection.recv():
        demo.branch(1)  # @worker
        connection.send(None)


def start_worker(method, path):
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context(method).Process(
        target=work_when_told, args=(path, theirs), daemon=True
    )
    worker.start()
    background.append((worker, ours))
    return ours.recv()


def use_worker():
    _, connection = background[-1]
    connection.send(True)
    connection.recv()


def end_worker():
    worker, connection = background.pop()
    connection.send(False)
    worker.join()


def leave(status):
    sys.exit(status)


def become(*command):
    os.execv(command[0], command)


def forbid_other_system_calls():
    """A seccomp filter that kills for any call but those that this program is known to make."""
    allowed = [0, 1, 3, 9, 10, 11, 12, 13, 14, 15, 25, 28, 60, 131, 202, 228, 231]
    load_number, if_equal, finish, allow, kill = 0x20, 0x15, 0x06, 0x7FFF0000, 0x80000000
    steps = [(load_number, 0, 0, 0)]
    steps += [(if_equal, len(allowed) - at, 0, number) for at, number in enumerate(allowed)]
    steps += [(finish, 0, 0, kill), (finish, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    return [prctl(no_new_privileges, 1, 0, 0, 0), prctl(set_seccomp, 2, program, 0, 0)]


if __name__ == "__main__":
    if sys.argv[1:]:
        load(sys.argv[1])
    serve(globals())
