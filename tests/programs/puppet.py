"""Makes a program obey its test: one JSON call a line on stdin, one JSON result on stdout."""

import json
import os
import sys
import time


def serve(functions):
    print(json.dumps(os.getpid()), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(functions[name](*arguments)), flush=True)


def repeat_until(path, step):
    """Answers once the loop runs. When the file appears, returns the time before each step."""
    step()
    print("null", flush=True)
    stamps = []
    while not os.path.exists(path):
        stamps.append(time.time_ns())
        step()
        time.sleep(0.03)  # so that the markers fit their share of the budget on a slow machine
    return stamps
