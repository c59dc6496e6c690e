"""Threads that wait in every common way, each named after what it waits for.

Prints their stacks as JSON, once each has stood still, and exits.
"""

import asyncio
import http.server
import json
import linecache
import multiprocessing
import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import resource_sharer
from multiprocessing.pool import ThreadPool

import anyio
import gevent

FOREVER = 600
lock, empty, simple, full = threading.Lock(), queue.Queue(), queue.SimpleQueue(), queue.Queue(1)
replies, jobs, shared = queue.Queue(), queue.Queue(), multiprocessing.Queue()
lock.acquire()
full.put(1)
names = {}


def named(name, function, *arguments):
    names[threading.get_ident()] = name
    return function(*arguments)


def thread(name, target):
    started = threading.Thread(target=target, daemon=True)
    started.start()
    names[started.ident] = name


def task(name, function):
    pools.append(ThreadPoolExecutor(1))
    pools[-1].submit(named, name, function)


def take_lock():
    with lock:
        pass


def fetch():
    answer = asyncio.run(asyncio.sleep(FOREVER))
    print(answer)


async def blocking_coroutine():
    time.sleep(FOREVER)


async def after_one_job():
    await anyio.to_thread.run_sync(named, "work: anyio's pool", int)
    await anyio.sleep(FOREVER)


class Prefetched:
    def __next__(self):
        return empty.get()


pools = [ThreadPool(1), ThreadPool(1)]
pools[0].apply(named, ("work: multiprocessing's pool", int))
names[pools[1].apply(threading.get_ident)] = "in task: a pool runs a function without a frame"
pools[1].apply_async(time.sleep, (FOREVER,))
names[pools[0]._result_handler.ident] = "work: a pool's results"
names[pools[0]._worker_handler.ident] = "work: a pool's supervisor"
task("work: an executor's thread", int)
task("lock: in a task", take_lock)
task("in task: a sleep", lambda: time.sleep(FOREVER))
task("result: a queue in a task", lambda: empty.get())
task("result: an event loop in a task", lambda: asyncio.run(asyncio.sleep(FOREVER)))
task("work: a worker's loop in a task", lambda: jobs.get())
listener = socket.create_server(("127.0.0.1", 0))
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
# As in a loader's worker, which hands over the descriptors of its tensors.
(address, _), peer = resource_sharer.DupFd(0)._id, socket.socket(socket.AF_UNIX)
peer.connect(address)
shutil.rmtree(os.path.dirname(address))
names[resource_sharer._resource_sharer._thread.ident] = "work: a handshake for a descriptor"
thread("work: a queue", lambda: empty.get())
thread("work: a queue in C", lambda: simple.get())
thread("work: a queue between processes", lambda: shared.get())
thread("work: a producer that is ahead", lambda: full.put(2))
thread("work: an event", lambda: threading.Event().wait())
thread("work: asyncio", lambda: asyncio.run(asyncio.sleep(FOREVER)))
thread("work: anyio", lambda: anyio.run(after_one_job))
thread("work: a gevent hub", lambda: gevent.sleep(FOREVER))
thread("work: accept", lambda: listener.accept())
thread("work: socketserver", lambda: server.serve_forever(FOREVER))
thread("lock: with", take_lock)
thread("lock: acquire", lambda: lock.acquire())
thread("lock: a semaphore", lambda: threading.Semaphore(0).acquire())
thread("data: an iterator", lambda: next(Prefetched()))
thread("result: a future", lambda: Future().result())
thread("result: a reply", lambda: replies.get())
thread("result: a child", lambda: child.wait())
thread("result: a coroutine's value", fetch)
thread("in task: a coroutine that blocks", lambda: asyncio.run(blocking_coroutine()))
thread("None: a sleep", lambda: time.sleep(FOREVER))


def frames_of(frame):
    while frame:
        file, line = frame.f_code.co_filename, frame.f_lineno
        yield file, line, frame.f_code.co_qualname, file == __file__, linecache.getline(file, line)
        frame = frame.f_back


def switches():
    """How often each other thread has left the CPU, or None while one is not asleep."""
    others = (t.native_id for t in threading.enumerate() if t is not threading.current_thread())
    statuses = []
    for tid in others:
        if tid is None:  # it is starting
            return None
        with open(f"/proc/self/task/{tid}/status") as file:
            statuses.append([line for line in file if line.startswith(("State", "voluntary"))])
    return statuses if all("sleeping" in state for state, _ in statuses) else None


def report():
    before = None
    while (now := switches()) is None or now != before:
        before = now
        time.sleep(0.05)
    frames = sys._current_frames()
    print(json.dumps({name: list(frames_of(frames[ident])) for ident, name in names.items()}))
    sys.stdout.flush()
    child.kill()
    os._exit(0)


names[threading.get_ident()] = "data: a queue in the main thread"
threading.Thread(target=report).start()
empty.get()
