"""What is read from inside PyTorch's structures, on each release that we support."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, Target, line_named, wait_until
from tests.support.sessions import record_parts

JOB = "torch_job.py"
NEWER_TORCH = Path(__file__).parents[2] / ".pythons" / "torch-2.14.1" / "bin" / "python"


@pytest.fixture(scope="module", params=["2.13.0", pytest.param("2.14.1", marks=pytest.mark.heavy)])
def torch_job(request):
    python = NEWER_TORCH if request.param == "2.14.1" else Path(sys.executable)
    if not python.exists():
        pytest.skip("needs torch 2.14.1: run `make test-all`")
    version = "import importlib.metadata as m; print(m.version('torch'))"
    assert subprocess.check_output([python, "-c", version], text=True).startswith(request.param)
    target = Target([python, PROGRAMS / JOB])
    yield target
    target.close()


@pytest.fixture
def trace(torch_job, attach):
    return lambda *arguments: attach(torch_job, *arguments, probe=())


@pytest.fixture(scope="module")
def profiled(torch_job):
    torch_job.prepare_training()
    return torch_job.describe_profiled("training")


@pytest.fixture(scope="module")
def in_all_detail(torch_job, profiled, tmp_path_factory):
    return record_parts(
        tmp_path_factory,
        torch_job,
        "--detail=all",
        training=lambda: torch_job.work("training"),
        linear=lambda: torch_job.linear(2),
    )


@pytest.fixture(scope="module")
def module_classes(torch_job):
    return torch_job.prepare_modules()


@pytest.fixture(scope="module")
def by_default(torch_job, module_classes, tmp_path_factory):
    return record_parts(
        tmp_path_factory,
        torch_job,
        odd_tensors=torch_job.odd_tensors,
        modules=lambda: torch_job.work("modules"),
        backward=torch_job.backward_elsewhere,
        errors=lambda: torch_job.shape_errors(3),
    )


def own_line(stack):
    return next(frame["line"] for frame in stack if JOB in frame["file"])


def tensors(span):
    pairs = zip(span["attrs"].get("shapes", []), span["attrs"].get("dtypes", []), strict=True)
    return [list(pair) for pair in pairs if pair[1]]


def test_shapes_and_links_equal_those_of_torch_profiler(profiled, in_all_detail):
    spans = in_all_detail.training.spans("op", "backward")
    operators = [[span["name"], tensors(span)] for span in spans if span["kind"] == "op"]
    assert operators == profiled["operators"]
    assert sum(bool(shapes) for _, shapes in operators) > 300
    names = {span["id"]: span["name"] for span in spans}
    links = [[span["name"], names[span["link"]]] for span in spans if span["link"]]
    assert links == profiled["backward"]
    assert ["ConvolutionBackward0", "aten::convolution"] in links


def test_by_default_only_outermost_operators_have_shapes(by_default):
    spans = by_default.odd_tensors.spans("op")
    outermost = {span["name"]: span["attrs"] for span in spans if not span["parent"]}
    assert outermost["aten::add"]["shapes"] == [[1, 2, 1, 2, 1, 2, 3], []]
    assert outermost["aten::add"]["dtypes"] == ["int16", "bool"]
    assert outermost["aten::sin"] == {"shapes": [[4]], "dtypes": ["bfloat16"], "devices": ["meta"]}
    assert outermost["aten::linear"]["shapes"] == [[1, 2], [3, 2], None]
    assert "shapes" not in next(span for span in spans if span["name"] == "aten::mm")["attrs"]


def test_the_way_from_the_binding_to_blas(in_all_detail):
    attrs = {span["name"]: span["attrs"] for span in in_all_detail.linear.spans("op")}
    assert "THPVariable_linear" in attrs["aten::linear"]["caller"]
    mm = attrs["aten::mm"]
    assert mm["dispatch_keys"] == ["AutogradCPU", "CPU"]
    assert (mm["kernel"], mm["kernel_library"]) == ("wrapper_CPU_mm", "libtorch_cpu.so")
    below = [frame["function"] for frame in mm["native_frames"]]
    assert below[0].lower().startswith("sgemm")
    assert "at::native::structured_mm_out_cpu::impl" in below
    assert below[-1] == "at::_ops::mm::call"


def test_every_operator_of_a_step_is_followed_to_its_last_kernel(in_all_detail):
    attrs = {span["name"]: span["attrs"] for span in in_all_detail.training.spans("op")}
    assert attrs["aten::add_"]["dispatch_keys"] == ["AutogradCPU", "ADInplaceOrView", "CPU"]
    assert [
        name for name in attrs if not attrs[name].get("kernel", "").startswith("wrapper_")
    ] == []


def test_modules_have_their_paths_and_classes(module_classes, by_default):
    recording = by_default.modules.tracer.recording
    found = {
        span["attrs"]["module"]: span["attrs"]["module_class"]
        for span in by_default.modules.spans("op")
        if "module_class" in span["attrs"]
    }
    assert found.items() <= module_classes.items()
    assert found["transformer.h.3.attn"] == "GPT2Attention"
    assert {f"transformer.h.{layer}.mlp.c_fc" for layer in range(4)} <= found.keys()
    assert "transformer.h.3.attn" in recording.command("report", "--by", "module", "--limit", 99)


def test_backward_on_another_thread_leads_to_the_forward_line(by_default):
    spans = by_default.backward.spans("op", "backward")
    forward = next(span for span in spans if span["name"] == "aten::exp")
    backward = next(span for span in spans if span["name"] == "ExpBackward0")
    assert backward["tid"] != forward["tid"]
    assert backward["link"] == forward["id"]
    assert own_line(backward["link_stack"]) == line_named(JOB, "forward")
    assert any(span["parent"] == backward["id"] and span["name"] == "aten::mul" for span in spans)


def test_a_caught_error_has_its_message_and_both_places(by_default):
    errors = by_default.errors.spans("error")
    assert len(errors) == 3
    attrs = errors[2]["attrs"]
    assert attrs["message"] == "mat1 and mat2 shapes cannot be multiplied (1x2 and 1x2)"
    assert attrs["file"].endswith("LinearAlgebra.cpp") and attrs["line"] > 0
    functions = [frame.get("function") for frame in attrs["native_frames"]]
    assert {"at::meta::structured_mm::meta", "at::_ops::mm::call"} <= set(functions)
    assert own_line(errors[2]["stack"]) == line_named(JOB, "bad_mm")
    assert attrs["message"] in by_default.errors.tracer.summary


def test_a_flood_of_collections_hides_no_error(torch_job, trace):
    tracer = trace("--budget=2")
    torch_job.errors_among_collections(10)
    recording = tracer.stop()
    assert recording.manifest["counters"]["frequent_probe_pauses"]
    assert len(recording.spans("error")) == 10


@pytest.mark.heavy
def test_compile_time_and_inductors_kernels(torch_job, trace):
    tracer = trace()
    torch_job.compile_and_run()
    name = "cpp_fused_add_relu_0"
    wait_until(lambda: torch_job.run_compiled() or tracer.recording.count(name) > 1, "it is traced")
    spans = tracer.stop().spans("compile", "kernel")
    longest = max(spans, key=lambda span: span["end_ns"] - span["start_ns"])
    assert (longest["kind"], own_line(longest["stack"])) == ("compile", line_named(JOB, "compile"))
    assert (spans[-1]["kind"], spans[-1]["name"]) == ("kernel", name)
    assert line_named(JOB, "compiled") in [frame["line"] for frame in spans[-1]["stack"]]
