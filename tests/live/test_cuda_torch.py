"""The real CUDA build of torch on the test double, whose log says what was launched, and where."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cuda import comparison
from tests.cuda.comparison import KINDS, line_in, rows_of_log, rows_of_spans
from tests.cuda.double import cuda_double, take_log  # noqa: F401
from tests.cuda.toolkit import wheel_file
from tests.support.harness import PROGRAMS, Recording, Target, Tracer, line_named, tree
from tracer.api.metrics.exporter import Metrics
from tracer.binary.constant_arguments import CallsOf
from tracer.binary.elf.file import ElfFile
from tracer.probes.cuda.stubs import Stubs

JOB = "cuda_job.py"
WORKLOADS = (
    *("linear", "training", "capture", "replay", "triton_kernel", "compiled"),
    *("waits", "memory", "ranges", "collectives", "capture_on_two_streams"),
)

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]


class Run(NamedTuple):
    spans: list
    log: list
    recording: Recording

    def of(self, *kinds):
        return [span for span in self.spans if span["kind"] in kinds]

    def ancestors(self, span):
        by_id = {each["id"]: each for each in self.spans}
        while span := by_id.get(span["parent"]):
            yield span["name"]


def trace(double, folder, handles, warm_up):
    """Each workload's spans and log."""
    log = folder / "log"
    job = Target(double.command(PROGRAMS / JOB, log=log, handles=handles))
    tracer = None
    try:
        for workload in WORKLOADS if warm_up else ():
            getattr(job, workload)()
        tracer = Tracer(folder / "recording", "attach", "--pid", job.pid, "--budget=off")
        tracer.wait_for_line("tracing ")
        job.log_lines()
        take_log(log)
        logs = {}
        for workload in WORKLOADS:
            job.mark(workload)
            getattr(job, workload)()
            logs[workload] = take_log(log)
        for entry in logs["compiled"]:  # Python knows only the `def` of compiled code
            if entry.get("name", "").startswith("triton_poi_fused"):
                entry["line"] = line_named(JOB, "fused")
        spans = tracer.stop().spans()
    finally:
        job.close()
        if tracer:
            tracer.close()
    runs, current = {}, []
    for span in spans:
        if span["kind"] == "range" and span["name"] in WORKLOADS:
            runs[span["name"]] = Run(current := [], logs[span["name"]], tracer.recording)
        elif span["kind"] != "gap":
            current.append(span)
    return runs


@pytest.fixture(scope="module")
def late(cuda_double, tmp_path_factory):  # noqa: F811
    """Attached after warm-up, to a driver whose handles tell nothing."""
    return trace(cuda_double, tmp_path_factory.mktemp("late"), "opaque", warm_up=True)


@pytest.fixture(scope="module")
def early(cuda_double, tmp_path_factory):  # noqa: F811
    return trace(cuda_double, tmp_path_factory.mktemp("early"), "opaque", warm_up=False)


@pytest.fixture(scope="module")
def late_with_names(cuda_double, tmp_path_factory):  # noqa: F811
    return trace(cuda_double, tmp_path_factory.mktemp("named"), "named", warm_up=True)


def lines(spans, stack="stack"):
    return [line_in(JOB, span.get(stack, [])) for span in spans]


@pytest.mark.parametrize("workload", WORKLOADS[:-1])
@pytest.mark.parametrize("case", ["early", "late_with_names"])
def test_spans_equal_the_log_with_every_name(case, workload, request):
    run = request.getfixturevalue(case)[workload]
    assert run.log
    ours, logged = rows_of_spans(run.of(*KINDS), JOB), rows_of_log(run.log)
    fused = line_named(JOB, "fused")
    for row in ours:  # tuning a compiled kernel is on its line too
        if row["line"] == fused and not row.get("name", "").startswith("triton_poi_fused"):
            row["line"] = fused - 1
    assert ours == logged


@pytest.mark.parametrize("workload", WORKLOADS[:-1])
def test_after_warm_up_only_the_kernels_of_others_lack_names(workload, late):
    run = late[workload]
    expected = rows_of_log(run.log)
    for row, entry in zip(expected, run.log, strict=True):
        if entry.get("name", "").startswith(("double_", "triton_", "add_one")):
            row["name"] = "unnamed"
    assert expected
    assert rows_of_spans(run.of(*KINDS), JOB) == expected


def test_linear_is_under_its_operator_and_an_unnamed_kernel_has_its_library(late):
    gemm, relu = late["linear"].of("launch")
    assert list(late["linear"].ancestors(gemm)) == ["aten::addmm", "aten::linear"]
    assert (gemm["name"], gemm["attrs"]["library"]) == ("unnamed", "libcublas-double.so")
    assert relu["attrs"]["short_name"] == "vectorized_elementwise_kernel<launch_clamp_scalar>"
    assert lines([gemm, relu]) == [line_named(JOB, "linear"), line_named(JOB, "relu")]


def test_backward_launches_lead_to_the_forward_line(late):
    run = late["training"]
    backward = [span for span in run.of("launch") if not span["stack"]]
    nodes = [list(run.ancestors(span))[-1] for span in backward]
    assert set(zip(nodes, lines(backward, "link_stack"), strict=True)) == {
        ("NllLossBackward0", line_named(JOB, "loss")),
        ("LogSoftmaxBackward0", line_named(JOB, "loss")),
        ("AddmmBackward0", line_named(JOB, "second")),
        ("GeluBackward0", line_named(JOB, "gelu")),
        ("NativeLayerNormBackward0", line_named(JOB, "norm")),
        ("AddmmBackward0", line_named(JOB, "first")),
    }


def test_hidden_waits_are_under_their_operators(late):
    run = late["training"]
    waits = run.of("sync")[-3:]
    assert lines(waits) == [line_named(JOB, name) for name in ("item", "cpu", "mask")]
    assert [next(run.ancestors(span)) for span in waits] == [
        "aten::_local_scalar_dense",
        "aten::copy_",
        "aten::nonzero",
    ]


def test_a_capture_is_a_range_around_its_launches(late):
    run = late["capture"]
    captured = [span for span in run.of("launch") if span["attrs"].get("graph") == "captured"]
    assert [list(run.ancestors(span))[-1] for span in captured] == ["graph capture"] * 2


def test_a_stream_that_may_have_joined_a_capture_is_not_said_to_run(late):
    run = late["capture_on_two_streams"]
    logged = [entry.get("graph") for entry in run.log if entry["kind"] == "launch"]
    ours = [span["attrs"].get("graph") for span in run.of("launch")]
    assert (logged[-3:], ours[-3:]) == (
        ["captured", "captured", None],
        ["captured", "unknown", None],
    )


def test_nvtx_with_no_tool_attached(late):
    spans = late["ranges"].of("range", "op")
    assert tree(spans) == ["outer", "  шаг 1", "    aten::sin", "  a mark", "started"]
    assert lines(spans)[0] == line_named(JOB, "nvtx")


def test_collectives_hold_their_kernels(late):
    run = late["collectives"]
    spans = run.of("collective")
    assert [(s["name"], s["attrs"]["dtype"], s["attrs"]["bytes"]) for s in spans] == [
        ("ncclAllReduce", "float32", 8192),
        ("ncclBroadcast", "float16", 32),
    ]
    assert {span["id"] for span in spans} <= {span["parent"] for span in run.of("launch")}


def test_the_views_of_a_real_recording(late_with_names):
    recording = late_with_names["training"].recording
    log = [entry for run in late_with_names.values() for entry in run.log]
    gelu = f"{PROGRAMS / JOB}:{line_named(JOB, 'gelu')}"

    report = json.loads(recording.command("report", "--by", "kernel", "--limit", 0, "--json"))
    (line,) = (line for line in report["lines"] if line["place"] == gelu)
    assert {(each["kernel"], each["backward"]) for each in line["kernels"]} == {
        ("vectorized_elementwise_kernel<GeluCUDAKernelImpl>", False),
        ("vectorized_elementwise_kernel<GeluBackwardCUDAKernelImpl>", True),
    }
    waits = {(each["place"].rpartition(":")[2], each["operator"]) for each in report["syncs"]}
    assert (str(line_named(JOB, "item")), "aten::item") in waits

    explanation = recording.command("explain", gelu)
    assert re.search(r"aten::gelu\(.*\n.*vectorized_elementwise_kernel<GeluCUDA", explanation)

    families = text_string_to_metric_families(Metrics([recording.path]).render().decode())
    totals = Counter()
    for sample in (sample for family in families for sample in family.samples):
        totals[sample.name] += sample.value
    assert totals["tracer_copied_bytes_total"] == sum(
        entry["bytes"] for entry in log if entry["kind"] == "memcpy"
    )
    assert totals["tracer_syncs_total"] == sum(entry["kind"] == "sync" for entry in log)


@pytest.mark.parametrize("workload", ["training", "replay", "compiled"])
def test_the_comparison_that_a_gpu_would_run(workload, late_with_names):
    run = late_with_names[workload]
    events = list(comparison.as_torch_profiler_would(run.log))[::-1]
    ours = comparison.work_of_spans(run.of(*KINDS))
    assert ours == comparison.work_of_profile(events)
    assert ours != comparison.work_of_profile([e for e in events if e["cat"] != "kernel"])


def test_every_kernel_of_libtorch_cuda_has_the_name_that_its_symbols_suggest():
    """The symbols are a second opinion, for all but the kernels that take a lambda."""
    path = wheel_file("torch/lib/libtorch_cuda.so")
    symbols = defaultdict(set)
    for line in subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines():
        address, _, name = line.split()
        symbols[int(address, 16)].add(name)
    variables = {
        at for at, names in symbols.items() if any(n.endswith("E8__handle") for n in names)
    }
    with ElfFile(os.open(path, os.O_RDONLY), str(path)) as elf:
        trades = list(CallsOf(elf, "__cudaGetKernel").everywhere())
        stub_of = {variable: stub for variable, stub, *_ in trades}
        stubs = Stubs(elf)
        names = {variable: stubs.kernel(stub).decode() for variable, stub in stub_of.items()}
    assert set(names) == variables and len(variables) > 20_000
    assert all(stub == stub_of[variable] for variable, stub, *_ in trades)
    for variable, name in names.items():
        (symbol,) = symbols[variable]
        agreed = re.split(r"Unv[a-z]*l", symbol.partition("__device_stub_")[2])[0]
        assert agreed.startswith(name) or (name.startswith(agreed) and "Unv" in symbol)
