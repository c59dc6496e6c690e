"""A server that is installed as a package, beside idle threads. Prints how long its lines took."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import companion
import gevent
import library

lock = threading.Lock()


def handle():
    with lock:  # @lock
        pass


def main():
    for idle in (lambda: asyncio.run(asyncio.sleep(600)), lambda: gevent.sleep(600)):
        threading.Thread(target=idle, daemon=True).start()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(time.sleep, [0.01] * 4))
        with lock:
            pool.submit(handle)
            began = time.monotonic()
            library.wait(1.5)  # @long
            middle = time.monotonic()
            time.sleep(0.5)  # @short
            ended = time.monotonic()
            companion.wait(0.3)
    print(json.dumps({"long": middle - began, "short": ended - middle}), flush=True)
