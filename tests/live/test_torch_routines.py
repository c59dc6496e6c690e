"""The routine that does an operator's work."""

import re
import sys
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, Target, Tracer, line_named

JOB = "torch_routines_job.py"
NEWER_TORCH = Path(__file__).parents[2] / ".pythons" / "torch-2.14.1" / "bin" / "python"
# In `perf record` of a loop of each, most samples are in this routine or in what it calls. Where
# the compiler may inline one function into another, either will do.
ROUTINES = {
    "matmul": "(?i)sgemm",
    "conv2d": r"dnnl::.*convolution_fwd_t.*::execute",
    "attention": "(?i)sgemm",
    "layer_norm": "LayerNormKernelImpl",
    "batch_norm": "batch_norm_cpu_(kernel|contiguous_impl)",
    "softmax": "softmax_lastdim",
    "embedding": "index_select_out_cpu_",
    "max_pool": "cpu_max_pool|max_pool2d_kernel_impl",
    "avg_pool": "cpu_avg_pool|avg_pool2d_kernel_impl",
    "mul": r"mul_kernel::\(lambda\)",
    "gelu": r"dnnl::.*eltwise_fwd_t.*::execute",
    "sigmoid": r"sigmoid_kernel::\(lambda\)",
    "sum": r"cascade_sum::\(lambda\)",
    "cat": "structured_cat_out_cpu::impl",
    "conv2d_backward": r"dnnl::.*convolution_bwd_.*::execute",
    "softmax_backward": "softmax_backward_lastdim",
    "relu_backward": r"threshold_kernel::\(lambda\)",
    "embedding_backward": r"add_kernel::\(lambda\)",
    "layer_norm_backward": "LayerNormBackwardKernelImpl",
}


@pytest.fixture(scope="module", params=["2.13.0", pytest.param("2.14.1", marks=pytest.mark.heavy)])
def recording(request, tmp_path_factory):
    python = NEWER_TORCH if request.param == "2.14.1" else Path(sys.executable)
    if not python.exists():
        pytest.skip("needs torch 2.14.1: run `make test-all`")
    job = Target([python, PROGRAMS / JOB])
    request.addfinalizer(job.close)
    path = tmp_path_factory.mktemp("routines") / "recording"
    tracer = Tracer(path, "attach", "--pid", job.pid, "--budget=off", "--detail", "all")
    request.addfinalizer(tracer.close)
    tracer.wait_for_line("tracing ")
    job.run_all()
    return tracer.stop()


@pytest.fixture(scope="module")
def workers(recording):
    """By the name of each call, the attributes of its outermost operator that has a routine."""
    found, name = {}, None
    for span in recording.spans("range", "op"):
        if span["kind"] == "range":
            name = span["name"]
        elif "native_frames" in span["attrs"]:
            found.setdefault(name, span["attrs"])
    return found


@pytest.mark.parametrize("call", ROUTINES)
def test_the_innermost_frame_does_the_work(workers, call):
    assert re.search(ROUTINES[call], workers[call]["native_frames"][0]["function"])


def test_both_gradients_of_a_convolution_are_named(workers):
    attrs = workers["conv2d_backward"]
    names = [frame["function"] for frame in (attrs["native_frames"][0], *attrs["more_routines"])]
    assert any("bwd_weights" in name for name in names)
    assert any("bwd_weights" not in name for name in names)
    assert not any("reorder" in name for name in names)


def test_explain_shows_the_routine(recording):
    convolution, attention = (
        recording.command("explain", f"{JOB}:{line_named(JOB, name)}")
        for name in ("conv2d", "attention")
    )
    assert "convolution_fwd_t" in convolution and "reorder" not in convolution
    assert "cpu_flash_attention" in attention and "DispatchStub" not in attention
