"""What the tests of MindSpore and OneFlow share."""

import json
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, TIMEOUT_S, Target, Tracer, line_named, wait_until
from tests.support.reach_and_break import Inquiry

# Resolved, since OneFlow knows its own frames only by their real path.
_ENVIRONMENTS = (Path(__file__).parent.parent.parent / ".pythons").resolve()


def python_with(environment):
    if not (_ENVIRONMENTS / environment / "installed").exists():
        pytest.skip(f"run scripts/setup-{environment.partition('-')[0]}.sh")
    return _ENVIRONMENTS / environment / "bin/python"


class Job(Target):
    def __init__(self, environment, program):
        self.program = program
        super().__init__([python_with(environment), PROGRAMS / program])

    def line(self, name):
        return line_named(self.program, name)

    def place(self, name):
        return f"{PROGRAMS / self.program}:{self.line(name)}"

    def own_line(self, stack):
        return next((f["line"] for f in stack or [] if f["file"].endswith(self.program)), None)

    def names_at(self, spans, kind, line_name, stack="stack"):
        line = self.line(line_name)
        chosen = (s for s in spans if s["kind"] == kind and self.own_line(s.get(stack)) == line)
        return Counter(span["name"] for span in chosen)

    def record(self, path, work, *options):
        """Attaches late, and gives the recording and what `work` returned."""
        tracer = Tracer(path, "attach", "--pid", self.pid, *options)
        try:
            tracer.wait_for_line("tracing ")
            result = work(tracer.recording)
            return tracer.stop(), result
        finally:
            tracer.close()

    def record_under_a_budget(self, path, name):
        """Until some calls were seen, and others missed."""

        untraced_ns = []

        def is_enough(recording):
            self.compute(500)
            if recording.count(name):
                info = recording.process(self.pid)
                untraced_ns.append(info["until_ns"] - info["started_ns"] - info["traced_ns"])
            return untraced_ns and untraced_ns[-1] > untraced_ns[0] + 1e9

        def work(recording):
            wait_until(lambda: is_enough(recording), "there was a window and a gap", pause_s=0)

        recording, _ = self.record(path, work, "--budget", "1")
        assert any(gap["name"] == "budget" for gap in recording.spans("gap"))
        return recording

    def ask(self, request, command, *arguments, ready="tracing "):
        return Inquiry(request, command, "--pid", self.pid, *arguments).wait_for_line(ready)

    def reach(self, request, glob, library, work):
        inquiry = self.ask(request, "reach", glob, "--lib", library, "--json")
        work()
        inquiry.process.send_signal(signal.SIGINT)
        return json.loads(inquiry.finish())

    def first_stop(self, request, options, *call):
        """What `break` shows, and the call's result."""
        inquiry = self.ask(request, "break", *options, "--count", 1)
        self.tell(*call)
        try:
            inquiry.wait_for_line("stopped: ").type("\n")
        finally:
            assert self.process.poll() is None, "the target died"
        return inquiry.finish(), self.result()


def as_json(recording, *command):
    return json.loads(recording.command(*command, "--json"))


def outline(nodes, depth=0):
    """Indented names, with the number of calls."""
    for node in nodes:
        yield "  " * depth + node["name"] + f" ×{node['calls']}" * bool(node["calls"])
        yield from outline(node["children"], depth + 1)


def child(node, *names):
    for name in names:
        (node,) = (each for each in node.get("tree") or node["children"] if each["name"] == name)
    return node


def step_in_pdb(start_tracer, python, script, stop_at, expected):
    """Steps over one line under `--follow`. Gives what was printed while pdb then waited."""
    command = [python, "-m", "pdb", script]
    tracer = start_tracer("run", "--follow", "--", *command, stdin=subprocess.PIPE)

    def type_and_await(text, pattern):
        tracer.process.stdin.write(text)
        tracer.process.stdin.flush()
        shown = ""
        while not re.search(pattern, shown, re.DOTALL):
            shown += (line := tracer.process.stdout.readline())
            assert line, shown + tracer.log
        return shown

    type_and_await(f"until {stop_at}\n", rf"\({stop_at}\)<module>")
    shown = type_and_await("next\n", expected)
    tracer.process.stdin.write("quit\n")
    tracer.process.stdin.close()
    tracer.process.wait(TIMEOUT_S)
    return shown
