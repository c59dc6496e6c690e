"""`tracer break`, on the real wheel and with real gdb."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.harness import (
    DEMO_PROBE,
    PROGRAMS,
    TIMEOUT_S,
    changed_code_bytes,
    line_named,
    wait_until,
)
from tests.support.reach_and_break import Inquiry
from tracer.capture.abi import const

JOB = "break_job.py"
PRODUCT = 946
CHOSEN = f"{JOB}:{line_named(JOB, 'chosen')}"
AT_CHOSEN_MM = ("--at", CHOSEN, "--op", "aten::mm")
# The number of rows of the first argument tells the three lines apart.
FIRST_ARGUMENT = re.compile(r"self +float32\[(\d+)")


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "Tt"


@pytest.fixture
def torch_job(start_target):
    return start_target(sys.executable, PROGRAMS / JOB)


@pytest.fixture
def break_in(request):
    def start(target, *options):
        return Inquiry(request, "break", "--pid", target.pid, *options).wait_for_line("tracing ")

    return start


def test_stops_at_the_line_each_time_and_shows_the_arguments(torch_job, break_in):
    tracer = break_in(torch_job, "--at", CHOSEN, "--op", "mm", "--count", 2)
    assert tracer.log.startswith("warning: ")
    for _ in range(2):
        torch_job.tell("multiply")
        tracer.wait_for_line("stopped: ")
        assert is_stopped(torch_job.pid)
        tracer.type("\n")
        assert torch_job.result() == PRODUCT
    tracer.process.wait(TIMEOUT_S)
    output = tracer.finish()
    assert FIRST_ARGUMENT.findall(output) == ["2", "2"]
    assert "self  float32[2, 3] cpu  0, 1, 2, 3, 4, 5\n" in output
    assert "mat2  float32[3, 4] cpu  10, 13, 16, 19, 11, 14, …\n" in output
    assert re.search(rf"at::_ops::mm::call.*THPVariable_mm.*multiply +\S*{CHOSEN}", output, re.S)
    assert changed_code_bytes(torch_job.pid, "libtorch_cpu") == 0


@pytest.mark.heavy
def test_gdb_stands_in_the_operator_on_the_right_thread(torch_job, break_in):
    tracer = break_in(torch_job, *AT_CHOSEN_MM, "--gdb")
    torch_job.tell("multiply_on_a_thread")
    tracer.type("backtrace 2\n")
    shown = ""
    while "#1 " not in shown:
        shown += (line := tracer.process.stdout.readline())
        assert line, shown
    assert re.search(r"#0 .* in at::_ops::mm::call.*\n( .*\n)?#1 .*THPVariable_mm", shown)
    assert FIRST_ARGUMENT.findall(shown) == ["2"]
    assert changed_code_bytes(torch_job.pid, "libtorch_cpu") == 0
    tracer.type("tbreak at::_ops::sum::call\ncontinue\nquit\n")
    output = tracer.finish()
    assert re.search(r"hit Temporary breakpoint 1.* at::_ops::sum::call", output), output
    assert "received signal" not in output
    assert torch_job.result() == PRODUCT


def test_the_vscode_configuration_stops_a_debugger_that_continues_at_once(job, break_in):
    tracer = break_in(job, *DEMO_PROBE, "--op", "demo::branch", "--vscode")
    job.tell("call", "branch")
    tracer.wait_for_line("stopped: ")
    assert any(line == "{\n" for line in tracer.process.stdout)
    lines = iter(tracer.process.stdout.readline, "}\n")
    configuration = json.loads("{" + "".join(lines) + "}")
    assert (configuration["request"], configuration["processId"]) == ("attach", str(job.pid))
    commands = [each["text"] for each in configuration["setupCommands"]]
    commands += [f"attach {job.pid}", "continue", "shell sleep 0.5"]
    options = [word for command in commands for word in ("-ex", command)]
    gdb = subprocess.run(
        ["gdb", "-batch", *options], capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert re.search(r"Temporary breakpoint 1, .* in demo::branch", gdb.stdout), gdb
    tracer.finish()
    assert isinstance(job.result(), int)


def test_with_only_a_line_it_stops_at_its_first_operator(torch_job, break_in):
    tracer = break_in(torch_job, "--at", f"programs/{JOB}:{line_named(JOB, 'linear')}")
    assert torch_job.multiply() == PRODUCT
    torch_job.tell("linear")
    tracer.wait_for_line("stopped: ").type("\n")
    tracer.wait_for_line("stopped: ").type("q\n")
    assert torch_job.result() == 83
    assert re.findall(r"stopped in (\S+),", tracer.finish()) == ["aten::linear", "aten::t"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_target_resumes_when_the_tracer_ends_at_the_prompt(job, break_in, number):
    tracer = break_in(job, *DEMO_PROBE)
    job.tell("call", "branch")
    tracer.wait_for_line("stopped: ")
    assert is_stopped(job.pid)
    tracer.process.send_signal(number)
    assert isinstance(job.result(), int)
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo"), "the probes are out")


def test_no_hit_is_lost_among_threads_that_stop_elsewhere(job, break_in):
    at = f"native_job.py:{line_named('native_job.py', 'call')}"
    tracer = break_in(job, "--probe", "libdemo.so:demo::leaf", "--at", at)
    tracer.type("\n" * 10)
    job.start_calling("leaf", 1, 0.001)
    job.many_sites(50)
    job.call("leaf", 1, 5)
    job.stop_calling()
    tracer.process.send_signal(signal.SIGINT)
    assert tracer.finish().count("stopped in demo::leaf") == 5


@pytest.mark.heavy
def test_a_command_is_stopped_and_its_status_is_ours(request):
    tracer = Inquiry(request, "break", *AT_CHOSEN_MM, "--", sys.executable, PROGRAMS / JOB, "once")
    output = tracer.finish(status=3)
    assert FIRST_ARGUMENT.findall(output) == ["2"]
    assert f"result {PRODUCT}" in output


def test_an_unknown_operator_is_refused_with_near_names(torch_job, request):
    tracer = Inquiry(request, "break", "--pid", torch_job.pid, "--op", "matmull")
    tracer.finish(status=1)
    assert "aten::matmul" in tracer.log
    assert "boxed" in tracer.log
    assert torch_job.multiply() == PRODUCT


def test_a_command_waits_at_the_prompt_and_resumes_when_the_tracer_is_killed(request, libdemo):
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).branch(1); print('went on')"
    tracer = Inquiry(request, "break", *DEMO_PROBE, "--", sys.executable, "-c", program, libdemo)
    tracer.wait_for_line("stopped: ")
    pid = int(re.search(r"^tracing (\d+)", tracer.log, re.M)[1])
    time.sleep(const.WATCHDOG_NS / 1e9 + 1.5)  # the supervisor must not take the wait for our death
    assert is_stopped(pid)
    tracer.process.kill()
    assert "went on" in tracer.finish(status=-signal.SIGKILL)
