"""Against torch.profiler, on a real GPU. Only `make test-gpu` runs these."""

import shutil
import subprocess

import pytest

from tests.cuda.comparison import KINDS, line_in, work_of_profile, work_of_spans
from tests.cuda.toolkit import TORCH_PYTHON, require
from tests.support.harness import PROGRAMS, Target, line_named

JOB = "cuda_job.py"

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def gpu_job():
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs an NVIDIA GPU: nvidia-smi is not installed")
    python = require(TORCH_PYTHON, "setup-newer-torch.sh")
    check = subprocess.run([python, "-c", "import torch; torch.cuda.init()"], capture_output=True)
    if check.returncode:
        pytest.skip(f"needs a GPU that torch can use: {check.stderr.decode().splitlines()[-1]}")
    job = Target([python, PROGRAMS / JOB])
    job.capture()
    yield job
    job.close()


@pytest.fixture
def trace(gpu_job, attach):
    """After a warm-up, so that no kernel is looked up while we watch."""

    def trace(workload):
        getattr(gpu_job, workload)()
        tracer = attach(gpu_job, probe=())
        getattr(gpu_job, workload)()
        return tracer.stop().spans(*KINDS)

    return trace


@pytest.mark.parametrize("workload", ["linear", "training", "replay", "triton_kernel", "compiled"])
def test_launches_and_copies_equal_those_of_torch_profiler(workload, gpu_job, trace):
    ours = work_of_spans(trace(workload))
    theirs = work_of_profile(gpu_job.profile(workload))
    assert theirs
    assert ours == theirs


def test_hidden_waits_and_backward_launches_are_on_their_lines(trace):
    spans = trace("training")
    waits = {line_in(JOB, span["stack"]) for span in spans if span["kind"] == "sync"}
    assert waits >= {line_named(JOB, name) for name in ("item", "cpu", "mask")}
    forward = {line_in(JOB, span.get("link_stack", [])) for span in spans if not span["stack"]}
    assert forward >= {line_named(JOB, name) for name in ("first", "norm", "gelu", "loss")}


def test_captured_launches_are_labelled(trace):
    captured = [span for span in trace("capture") if span["attrs"].get("graph") == "captured"]
    launches = [span for span in captured if span["kind"] == "launch"]
    assert [line_in(JOB, span["stack"]) for span in launches] == [line_named(JOB, "captured")] * 2


def test_collectives(trace):
    attrs = [span["attrs"] for span in trace("collectives") if span["kind"] == "collective"]
    assert [(each["operation"], each["dtype"], each["bytes"]) for each in attrs] == [
        ("all_reduce", "float32", 8192),
        ("broadcast", "float16", 32),
    ]
