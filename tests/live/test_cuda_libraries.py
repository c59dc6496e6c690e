"""NVIDIA's real compilers, runtimes, drivers and NCCL with no GPU; then handles, on the double."""

import os
import sys

import pytest

from tests.cuda.double import cuda_double  # noqa: F401
from tests.cuda.toolkit import CUDA_13, host_compile, nvcc, real_driver, wheel_file
from tests.support.harness import PROGRAMS, changed_code_bytes, line_named, wait_until

JOB = "cuda_library_job.py"
KINDS = ("launch", "memcpy", "alloc", "sync", "collective", "range")
PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"

pytestmark = pytest.mark.heavy


def assert_spans_are(expected, tracer, failing=()):
    spans = tracer.stop().spans(*KINDS)
    assert [[span["kind"], span["name"], span["attrs"]] for span in spans] == expected
    assert len(spans) > 8
    for span in spans:
        assert span["stack"][0]["line"] == line_named(JOB, "call")
        assert span["status"] == ("raised" if span["kind"] in failing else "ok")
    assert "not traced" not in tracer.log


@pytest.mark.parametrize(
    ("version", "runtime", "flags"),
    [
        (13, "shared", "-O3"),
        (13, "static", "-O3"),
        (13, "shared", f"-O0 -Xlinker=-s {PER_THREAD}"),
        (12, "shared", "-O3 -Xlinker=-s -Xcompiler=-fno-plt"),
        (12, "static", f"-O0 -rdc=true {PER_THREAD}"),
    ],
)
def test_the_real_runtime(version, runtime, flags, tmp_path, start_target, attach):
    library = nvcc(version, runtime, tmp_path, *flags.split())
    # With a GPU, the made-up arguments would be used.
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    job = start_target(sys.executable, PROGRAMS / JOB, library, env=environment)
    tracer = attach(job, probe=())
    expected = job.call("launches") + job.call("other_calls")
    assert_spans_are(expected, tracer, failing=("launch", "memcpy", "alloc", "sync"))


@pytest.mark.parametrize("flags", [[], [PER_THREAD]], ids=["legacy", "per-thread"])
@pytest.mark.parametrize(("driver", "headers"), [(575, 12), (595, 13)])
def test_the_real_driver(driver, headers, flags, tmp_path, start_target, attach):
    library = host_compile("driver.cpp", headers, tmp_path, *flags)
    job = start_target(
        sys.executable, PROGRAMS / JOB, real_driver(driver) / "libcuda.so.1", library
    )
    tracer = attach(job, probe=())
    assert_spans_are(job.call("calls"), tracer, failing=("alloc",))


def test_the_real_nccl(tmp_path, start_target, attach):
    nccl = wheel_file("nvidia/nccl/lib/libnccl.so.2")
    library = host_compile("nccl.cpp", 13, tmp_path, f"-I{nccl.parents[1]}/include", nccl)
    job = start_target(sys.executable, PROGRAMS / JOB, nccl, library)
    tracer = attach(job, probe=())
    assert_spans_are(job.call("calls"), tracer)


@pytest.fixture(scope="module")
def stripped_program(tmp_path_factory):
    return nvcc(13, "shared", tmp_path_factory.mktemp("program"), "-O3", "-Xlinker=-s")


@pytest.fixture
def on_double(cuda_double, start_target):  # noqa: F811
    def start(*libraries, handles="opaque"):
        arguments = [PROGRAMS / JOB, "libcuda.so.1", *libraries]
        return start_target(
            *cuda_double.command(*arguments, handles=handles, python=sys.executable)
        )

    return start


def names(tracer):
    return [span["name"] for span in tracer.stop().spans("launch")]


def test_opaque_handles_of_a_stripped_file_after_a_late_attach(on_double, stripped_program, attach):
    job = on_double(stripped_program)
    job.call("launches")
    tracer = attach(job, probe=())
    assert_spans_are(job.call("launches"), tracer)


@pytest.mark.parametrize("handles", ["opaque", "named"])
def test_names_outlive_the_process(handles, on_double, stripped_program, attach):
    job = on_double(stripped_program, handles=handles)
    tracer = attach(job, probe=())
    expected = job.call_and_exit("launches")
    spans = tracer.finish().spans("launch")
    assert [[span["kind"], span["name"], span["attrs"]] for span in spans] == expected


def test_kernels_of_a_library_that_was_just_loaded(on_double, stripped_program, attach):
    job = on_double()
    tracer = attach(job, probe=())
    expected = job.load_and_call(stripped_program, "launches")
    wait_until(lambda: tracer.recording.manifest["totals"], "the spans are written")
    assert_spans_are(expected, tracer)


@pytest.mark.parametrize(
    ("handles", "unseen"), [("opaque", "unnamed"), ("named", "third")], ids=["opaque", "named"]
)
def test_a_reused_handle_never_keeps_its_old_name(handles, unseen, on_double, attach):
    job = on_double(handles=handles)
    tracer = attach(job, probe=())
    _, lasting = job.define("lasting")
    used = set()
    for name in ("first", "second", "first"):
        module, function = job.define(name)
        job.launch(function)
        job.unload(module)
        used.add(function)
    job.launch(function := job.define_unseen("third"))
    job.launch(lasting)
    assert used == {function}
    assert names(tracer) == ["first", "second", "first", unseen, "lasting"]


def test_the_kernels_of_a_loaded_library_are_named_until_it_goes(on_double, attach):
    job = on_double()
    tracer = attach(job, probe=())
    kernel, function = job.define_in_library("gemm")
    job.launch(kernel)
    job.launch(function)
    job.unload_library()
    assert job.define_unseen("other") == kernel
    job.launch(kernel)
    assert names(tracer) == ["gemm", "gemm", "unnamed"]


def test_a_launch_by_tvm_is_inside_its_packed_call(cuda_double, start_target, attach):  # noqa: F811
    program = "cuda_tvm_job.py"
    command = cuda_double.command(PROGRAMS / program, handles="named", python=sys.executable)
    job = start_target(*command, env={**os.environ, "CUDA_PATH": str(CUDA_13)})
    job.run()
    tracer = attach(job, probe=())
    job.run()
    spans = {span["id"]: span for span in tracer.stop().spans()}
    (launch,) = (span for span in spans.values() if span["kind"] == "launch")
    assert launch["name"] == "add_one_kernel"
    assert (launch["attrs"]["grid"], launch["attrs"]["block"]) == ([4, 1, 1], [64, 1, 1])
    assert launch["stack"][0]["line"] == line_named(program, "run")
    assert spans[launch["parent"]]["kind"] in ("packed", "kernel")


def test_a_name_longer_than_a_probe_can_read(on_double, attach):
    job = on_double(handles="named")
    twins = ["long_" * 200 + end for end in "ab"]
    functions = [job.define(name)[1] for name in twins]
    tracer = attach(job, probe=())
    for function in functions:
        job.launch(function)
    assert names(tracer) == twins


def test_a_wait_behind_a_thunk_lasts_until_it_is_over(on_double, attach):
    """The double's device takes 40 µs a kernel, and at least as long as it takes to launch them."""
    job = on_double()
    tracer = attach(job, probe=())
    job.wait_for_kernels(job.define("work")[1], 2000)
    *launches, wait = tracer.stop().spans("launch", "sync")
    assert (wait["name"], wait["status"]) == ("cuStreamSynchronize", "ok")
    assert wait["end_ns"] - launches[0]["start_ns"] >= 2000 * 40_000


@pytest.mark.parametrize("handles", ["opaque", "named"])
def test_the_budget_takes_the_probes_out_and_names_stay_right(handles, on_double, attach):
    job = on_double(handles=handles)
    job.keep_launching(["one", "two", "three"])
    tracer = attach(job, "--budget", "2", probe=())

    def elapsed_ns():
        info = tracer.recording.process(job.pid)
        return info["until_ns"] - info["started_ns"] if info else 0

    wait_until(lambda: elapsed_ns() > 8e9, "8 s are recorded")
    recording = tracer.stop()
    info = recording.process(job.pid)
    reasons = recording.query("select attrs->>'reason' from spans where kind = 'gap'")
    assert ("budget",) in reasons
    assert 0 < info["traced_ns"] < 0.2 * elapsed_ns()
    # The tracer's own CPU time, much of it at the start, counts only if the host is loaded.
    assert info["overhead_ns"] - info["contention_ns"] < 0.025 * elapsed_ns()
    seen = recording.query(
        "select distinct name, (attrs->>'$.grid[0]')::int from spans where kind = 'launch'"
    )
    named = {pair for pair in seen if pair[0] != "unnamed" or handles == "named"}
    assert named and named <= {("one", 1), ("two", 2), ("three", 3)}
    assert changed_code_bytes(job.pid, "libcuda.so") == 0
