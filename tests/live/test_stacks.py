import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from iced_x86 import Decoder

from tests.programs.stacks_harness import program, started, wait_until
from tests.support import processes
from tests.support.pythons import PYTHONS
from tracer.arch.x86_64.frames import frame_shape
from tracer.arch.x86_64.machine import DWARF_NUMBERS
from tracer.binary.dwarf.libdw import FrameTable
from tracer.render.thread_stacks import render
from tracer.target.cpython.frames import MAX_FRAMES, Frame, PythonStack, read_stack
from tracer.target.cpython.interpreter import find_interpreter
from tracer.target.libraries import Libraries
from tracer.target.process import Process
from tracer.target.stacks import snapshot

PAUSE, FUTEX = 34, 202
ON_OR_NEAR_A_CPU = ("running", "waiting for a CPU")
# It dies with the launcher.
CONTAINER = ("unshare", "--pid", "--mount-proc", "--kill-child")


def build(path, *flags):
    subprocess.run(["cc", "-O2", *flags, program("stacks_native.c"), "-o", path], check=True)
    return str(path)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("stacks") / "libnative.so", "-shared", "-fPIC")


@pytest.fixture(scope="module", params=["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def executable(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("stacks") / "native", request.param)


@contextlib.contextmanager
def off_cpu(python, mode, library, syscall):
    """The job, the thread that reported, and its callers as Python gave them."""
    with started(python, program("stacks_python.py"), mode, library) as job:
        report = json.loads(job.greeting)
        wait_for_syscall(job.process, report["tid"], syscall)
        yield job, report["tid"], [Frame(*frame) for frame in report["callers"]]


def wait_for_syscall(process, tid, syscall):
    wait_until(lambda: process.thread_state(tid).syscall == syscall)


def inspect(process):
    libraries = Libraries(process)
    libraries.refresh()
    return libraries, find_interpreter(process, libraries)


def stacks_of(process):
    return {stack.tid: stack for stack in snapshot(process, *inspect(process))}


def stack_when(process, tid, condition):
    """A running thread cannot announce that it has arrived, so look until it has."""
    return wait_until(lambda: condition(stack := stacks_of(process)[tid]) and stack)


def names(stack, file=None):
    """Of the Python frames, the gaps, and the native frames in `file`."""
    return [
        "GAP" if frame.kind == "gap" else frame.function.rpartition(".")[2]
        for frame in stack.frames
        if frame.kind != "native" or (frame.file == file and not frame.plumbing)
    ]


def tracer_stacks(*arguments):
    return processes.run([*processes.TRACER, "stacks", *arguments])


MIXED = ["wait_forever", "report_and", "callback", "call_back", "steps", "__init__", "mixed"]


@pytest.mark.parametrize("python", PYTHONS)
def test_python_frames_are_exact_and_interleave_with_native_ones(python, library):
    with off_cpu(python, "in_thread", library, PAUSE) as (job, tid, callers):
        found = read_stack(job.process, inspect(job.process)[1], tid)
        assert (found.frames[1:], found.doubt) == (callers, None)
        stack = stacks_of(job.process)[tid]
    assert names(stack, library) == [*MIXED, "run", "_bootstrap_inner", "_bootstrap"]
    assert (stack.state, stack.syscall, stack.moved) == ("blocked", "pause", False)
    assert "report_and(library.wait_forever)" in [frame.source for frame in stack.frames]


@pytest.mark.parametrize("python", PYTHONS)
def test_python_frames_go_on_where_unwinding_stops(python, library):
    with off_cpu(python, "dynamic_frame", library, PAUSE) as (job, tid, _):
        found = names(stacks_of(job.process)[tid], library)
    assert found == ["wait_with_alloca", "GAP", "report_and", "dynamic_frame", "<module>"]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_running_thread(python, library):
    with off_cpu(python, "running", library, None) as (job, tid, _):
        stack = stack_when(job.process, tid, lambda stack: stack.frames[0].file == library)
    assert names(stack, library) == ["spin_without_table", "report_and", "running", "<module>"]
    assert stack.state in ON_OR_NEAR_A_CPU


@pytest.mark.parametrize("python", PYTHONS)
def test_a_forked_child_in_a_container(python, library):
    with started(*CONTAINER, python, program("stacks_python.py"), "forked", library) as job:
        with Process(*job.process.children()) as parent, Process(*parent.children()) as child:
            assert child.inner_thread_id(child.pid) == json.loads(job.greeting)["tid"] != child.pid
            wait_for_syscall(child, child.pid, PAUSE)
            stack = stacks_of(child)[child.pid]
        assert names(stack, library) == [*MIXED, "forked", "<module>"]


@pytest.mark.parametrize("python", PYTHONS)
def test_waiting_for_the_gil_is_told_from_waiting_for_a_lock(python, library, monkeypatch):
    monkeypatch.setenv("PYTHON_GIL", "1")  # as a free-threaded build has after some imports
    with off_cpu(python, "gil", library, PAUSE) as (job, holder, _):
        for tid in set(job.process.thread_ids()) - {holder}:
            stack_when(job.process, tid, lambda stack: stack.state == "waiting for the GIL")
        assert stacks_of(job.process)[holder].state == "blocked"
    with off_cpu(python, "named", library, FUTEX) as (job, tid, _):
        assert stacks_of(job.process)[tid].state == "blocked"


@pytest.mark.parametrize("python", PYTHONS)
def test_deep_recursion_is_cut_and_says_so(python, library):
    with off_cpu(python, "deep", library, FUTEX) as (job, tid, callers):
        found = read_stack(job.process, inspect(job.process)[1], tid)
        assert (found.frames[1:], found.doubt) == (callers[: MAX_FRAMES - 1], "cut")
        stack = stacks_of(job.process)[tid]
    assert names(stack) == ["report_and", *["deep"] * (MAX_FRAMES - 1), "GAP"]
    assert f"(and {MAX_FRAMES - 2} more of the same)" in render([stack], brief=False)


@pytest.mark.parametrize("python", PYTHONS)
def test_awkward_names_are_exact_and_harmless(python, library):
    with off_cpu(python, "named", library, FUTEX) as (job, tid, callers):
        assert read_stack(job.process, inspect(job.process)[1], tid).frames[1:] == callers
        text = tracer_stacks("--pid", tid).stdout
        [document] = json.loads(tracer_stacks("--pid", tid, "--json").stdout)
    assert "\x1b" not in text
    assert "/файл 😀\\x1b[2J\\n\\xff.py:1" in text
    [thread] = document["threads"]
    assert thread["name"] == "\x1b[31m\\xff\n"
    places = {frame["function"]: frame["place"] for frame in thread["frames"]}
    assert places["模型"] == "/файл 😀\x1b[2J\n\\xff.py:1"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("blocked", ["wait_forever", "run", "main"]),
        ("signal", ["wait_forever", "on_signal", "run", "main"]),
        ("alloca", ["wait_with_alloca", "GAP"]),
    ],
)
def test_blocked_native_code(executable, mode, expected):
    with started(executable, mode) as job:
        wait_for_syscall(job.process, job.child.pid, PAUSE)
        assert names(stacks_of(job.process)[job.child.pid], executable) == expected


@pytest.mark.parametrize(
    ("mode", "innermost", "expected"),
    [("clock", "[vdso]", ["spin_on_clock", "run", "main"]), ("jit", None, ["GAP"])],
)
def test_running_native_code(executable, mode, innermost, expected):
    def has_arrived(stack):
        is_there = (stack.frames[0].kind, stack.frames[0].file) == ("native", innermost)
        found = names(stack, executable)
        if is_there and found != expected and found[-1:] == ["GAP"]:
            # At a few instructions the unwind stops early and says so. It must not be wrong.
            assert found[:-1] == expected[: len(found) - 1]
            return False
        return is_there

    with started(executable, mode) as job:
        assert names(stack_when(job.process, job.child.pid, has_arrived), executable) == expected


def test_native_frames_have_lines_where_there_is_debug_information(tmp_path):
    debug, source = build(tmp_path / "debug", "-g"), program("stacks_native.c")
    line = Path(source).read_text().splitlines().index("    run(words[count - 1]);") + 1
    with started(debug, "blocked") as job:
        wait_for_syscall(job.process, job.child.pid, PAUSE)
        assert source not in render(
            snapshot(job.process, *inspect(job.process), native_lines=False)
        )
        text = tracer_stacks("--pid", job.child.pid).stdout
        [document] = json.loads(tracer_stacks("--pid", job.child.pid, "--json").stdout)
    assert ["main", "debug", f"{source}:{line}"] in [row.split() for row in text.splitlines()]
    [main] = [frame for frame in document["threads"][0]["frames"] if frame["function"] == "main"]
    assert (main["source_file"], main["source_line"]) == (source, line)
    assert (main["file"], main["line"]) == (debug, None)


def test_a_static_program(tmp_path):
    static = build(tmp_path / "static", "-static")
    with started(static, "blocked") as job:
        wait_for_syscall(job.process, job.child.pid, PAUSE)
        found = names(stacks_of(job.process)[job.child.pid], static)
    assert found[:3] == ["wait_forever", "run", "main"]
    assert "GAP" not in found


def test_the_target_is_not_even_woken_and_nothing_stays_open(library):
    with off_cpu(sys.executable, "mixed", library, PAUSE) as (job, tid, _):
        libraries, interpreter = inspect(job.process)
        snapshot(job.process, libraries, interpreter)  # may start the demangler
        before = job.process.thread_state(tid), set(os.listdir("/proc/self/fd"))
        snapshot(job.process, libraries, interpreter)
        assert job.process.thread_state(tid) == before[0]
        assert set(os.listdir("/proc/self/fd")) <= before[1]


def test_a_stopped_process_stays_stopped(library):
    with off_cpu(sys.executable, "mixed", library, PAUSE) as (job, tid, _):
        job.process.signal(signal.SIGSTOP)
        os.waitpid(tid, os.WUNTRACED)
        stack = stacks_of(job.process)[tid]
        assert (stack.state, names(stack, library)) == ("stopped", [*MIXED, "<module>"])
        assert job.process.thread_state(tid).state == "T"


def test_a_stack_that_keeps_changing_comes_with_a_warning():
    def is_torn(stack):
        functions = {frame.function for frame in stack.frames}
        return {"math_factorial", "b"} <= functions or {"zlib_crc32", "a"} <= functions

    script = """
import math, zlib
def a(): math.factorial(300)
def b(): zlib.crc32(bytes(9000))
print("ready", flush=True)
while True: a(); b()
"""
    with started(sys.executable, "-c", script) as job:
        libraries, interpreter = inspect(job.process)
        stacks = [snapshot(job.process, libraries, interpreter)[0] for _ in range(60)]
    # The watch misses a call that starts and ends between two of its looks.
    assert sum(is_torn(stack) and not stack.moved for stack in stacks) <= 1
    assert "read on the move" in render(stacks, brief=False)


def test_frame_sizes_from_code_agree_with_the_unwind_table():
    with Process(os.getpid()) as process:
        [libc] = [found for found in inspect(process)[0] if found.name.startswith("libc.so")]
    pairs = []
    rsp, rbp = DWARF_NUMBERS["rsp"], DWARF_NUMBERS["rbp"]
    with contextlib.closing(FrameTable(libc.elf, len(DWARF_NUMBERS))) as table:
        for function in libc.elf.symbols.functions(b"^[a-z]"):
            code = libc.elf.read(function.address, function.size)
            for call in Decoder(64, code, ip=function.address):
                rules = call.is_call_near and len(code) < 500 and table.rules_at(call.ip)
                shape = rules and frame_shape(code, function.address, call.next_ip)
                if shape and rules.frame_address[0].first in (rsp, rbp):
                    _, base, offset = rules.frame_address[0]
                    pairs.append((shape.size if base == rsp else shape.saved.get(rbp), offset))
    assert len(pairs) > 500
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def test_several_processes_and_a_wrong_pid(executable):
    with started(executable, "blocked") as one, started(executable, "blocked") as two:
        pids = [one.child.pid, two.child.pid]
        result = tracer_stacks("--pid", pids[0], "--pid", pids[1], "--json")
        assert [(d["pid"], d["python"]) for d in json.loads(result.stdout)] == [
            (pid, None) for pid in pids
        ]
    result = tracer_stacks("--pid", 2**22 + 1)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: There is no process")


def test_a_torch_job():
    def is_in_matmul(stack):
        return any(frame.function == "at::_ops::addmm::call" for frame in stack.frames)

    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    with started(sys.executable, program("stacks_torch.py"), env=environment) as job:
        train, save, *_ = json.loads(job.greeting)
        matmul = stack_when(job.process, train, is_in_matmul)
        locked = stack_when(
            job.process, save, lambda s: s.state == "blocked" and names(s)[0] == "save"
        )
        interpreter = inspect(job.process)[1]
        stacks = [read_stack(job.process, interpreter, tid) for tid in job.process.thread_ids()]
        assert PythonStack() in stacks  # OpenMP's worker
    functions = [frame.function for frame in matmul.frames if not frame.plumbing]
    order = ["at::_ops::addmm::call", "at::_ops::linear::call", "Linear.forward", "train"]
    assert [function for function in functions if function in order] == order
    brief = render([matmul, locked, locked], brief=True)
    assert "│ model(batch)" in brief
    assert "│ with lock:" in brief.partition("2 threads")[2]
    assert "threading.py" not in brief
