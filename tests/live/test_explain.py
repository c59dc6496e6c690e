"""`tracer explain --pid`, on the real wheel."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TIMEOUT_S, TRACER, line_named

JOB = "explain_job.py"
FOREVER = ("--timeout", "10000")  # so that only seeing the line can end it


@pytest.fixture
def job(start_target):
    return start_target(sys.executable, PROGRAMS / JOB)


@pytest.fixture
def explain(job, request):
    """Returns once it waits for the line."""

    def start(line, *options):
        command = [*TRACER, "explain", "--pid", str(job.pid), f"{JOB}:{line}", *options]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        process = processes.start(command, **pipes, text=True)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        assert any(said.startswith("waiting") and "slower" in said for said in process.stderr)
        return process

    return start


def output_of(process):
    output, log = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 0, log
    return output


def names(node):
    return [node["name"], *(name for child in node["children"] for name in names(child))]


@pytest.mark.heavy
def test_one_run_of_a_line_gives_its_tree_and_breakpoints_that_gdb_takes(job, explain):
    if not shutil.which("gdb"):
        pytest.skip("needs gdb: apt install gdb")
    line = line_named(JOB, "linear")
    process = explain(line, *FOREVER)
    job.linear()
    text = output_of(process)
    assert re.search(
        r"F\.linear\(x, weight\).*THPVariable_linear.*aten::linear\(float32\[4, 16, 64\]"
        r".*aten::t\b.*aten::matmul.*aten::mm.*CPU → .*libtorch_cpu\.so.*↳ [^\n]*(gemm|GEMM)",
        text,
        re.DOTALL,
    ), text
    assert f"tracer break --pid {job.pid} --at {PROGRAMS / JOB}:{line} --op aten::mm" in text
    commands = re.findall(r"^  (break .*)", text, re.MULTILINE)
    assert len(commands) >= 4
    options = ["-iex", "set debuginfod enabled off", "-iex", "set auto-solib-add off"]
    steps = [
        word for command in ["sharedlibrary libtorch_cpu", *commands] for word in ("-ex", command)
    ]
    gdb = ["gdb", "-nx", "-batch", *options, "-p", str(job.pid), *steps]
    said = subprocess.run(gdb, capture_output=True, text=True)
    assert len(re.findall(r"^Breakpoint \d+ at 0x", said.stdout, re.MULTILINE)) == len(commands), (
        said
    )


def test_a_line_of_a_training_loop_comes_with_its_backward(job, explain):
    job.train_on()
    result = json.loads(output_of(explain(line_named(JOB, "model"), "--json", *FOREVER)))
    assert {"aten::linear", "aten::relu", "aten::sum"} <= set(names(result["tree"]))
    assert {"AddmmBackward0", "ReluBackward0", "aten::mm"} <= set(names(result["backward"]))


@pytest.mark.parametrize("ending", ["timeout", "interrupt"])
def test_a_line_that_never_runs_gets_the_nearest_that_did(job, explain, ending):
    job.train_on()
    never = line_named(JOB, "linear")
    process = explain(never, *(("--timeout", "1") if ending == "timeout" else FOREVER))
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    text = output_of(process)
    assert "made no native call" in text and "loss = model(x).sum()" in text
