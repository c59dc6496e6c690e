"""Makes a program obey its test: one JSON call a line on stdin, one JSON result on stdout."""

import json
import os
import sys


def serve(functions):
    print(json.dumps(os.getpid()), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(functions[name](*arguments)), flush=True)
