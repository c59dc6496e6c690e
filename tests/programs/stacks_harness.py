"""Starts a program that prints one line when it is ready, and then waits on its input."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support import processes
from tracer.target.process import Process


@dataclass
class Job:
    child: subprocess.Popen
    process: Process
    greeting: str

    def proceed(self):
        """Lets the program past its `input()`, and returns the next line that it prints."""
        self.child.stdin.write("\n")
        self.child.stdin.flush()
        return self.child.stdout.readline().strip()

    def end(self):
        self.child.kill()
        self.child.wait()


@contextlib.contextmanager
def started(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with processes.start(command, **pipes, **options) as child:
        try:
            greeting = child.stdout.readline().strip()
            assert greeting, "the program ended before it was ready"
            with Process(child.pid) as process:
                yield Job(child, process, greeting)
        finally:
            child.kill()


def program(name):
    return str(Path(__file__).with_name(name))


def wait_until(condition):
    """The first true value of `condition()`. The test's own timeout bounds the wait."""
    while not (value := condition()):
        os.sched_yield()
    return value
