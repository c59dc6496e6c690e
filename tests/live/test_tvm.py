"""The release wheel of TVM, always after a late attach, against TVM's own instruments."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, Target, Tracer, line_named, tree, wait_until
from tests.support.loops import record_loop
from tests.support.reach_and_break import Inquiry
from tests.support.sessions import record_parts

JOB = "tvm_job.py"
KINDS = ("packed", "pass", "kernel", "error", "op")
UNNAMED = "(unnamed function)"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    target = Target([sys.executable, PROGRAMS / JOB])
    target.export(tmp_path_factory.mktemp("tvm") / "model.so")
    yield target
    target.close()


@pytest.fixture(scope="module")
def parts(job, tmp_path_factory):
    return record_parts(
        tmp_path_factory,
        job,
        build=job.build,
        infer=lambda: [job.infer("jit", 3), job.infer("exported", 2)],
        kernel=lambda: [job.kernel((1, 4), (1, 4)), job.kernel((1, 5), (1, 4))],
        broken_machine=job.machine_without_its_function,
        failing_passes=lambda: [job.failing_pass(), job.failing_pass()],
    )


def outcome(part):
    return part.result, part.spans(*KINDS)


def lines_of(spans):
    own = (next(f for f in span["stack"] if f["file"].endswith(JOB)) for span in spans)
    return {frame["line"] for frame in own}


def only(spans, *kinds):
    """With each parent replaced by the nearest ancestor of those kinds."""
    by_id = {span["id"]: span for span in spans}

    def kept(number):
        span = by_id.get(number)
        return span and (number if span["kind"] in kinds else kept(span["parent"]))

    return [{**span, "parent": kept(span["parent"])} for span in spans if span["kind"] in kinds]


def test_a_build_has_tvms_own_passes_and_nearly_all_calls_named(job, parts):
    expected = job.passes_as_tvm_sees_them()
    _, spans = outcome(parts.build)
    passes, packed = only(spans, "pass"), only(spans, "packed")
    assert len(expected) > 50 and tree(passes) == expected
    assert lines_of(passes) == {line_named(JOB, "build")}
    assert {"transform.RunPass", "target.build.llvm"} <= {span["name"] for span in packed}
    assert sum(span["name"] == UNNAMED for span in packed) <= 0.02 * len(packed)


def test_the_vms_calls_are_those_that_it_reports_itself_jit_or_exported(job, parts):
    expected = job.calls_as_tvm_sees_them()
    results, spans = outcome(parts.infer)
    assert results == [36, 36]
    spans = [span for span in spans if lines_of([span]) == {line_named(JOB, "infer")}]
    runs = [span["id"] for span in spans if span["name"] == "forward"]
    assert [[s["name"] for s in spans if s["parent"] == run] for run in runs] == [expected] * 5
    kernels = Counter(span["name"] for span in spans if span["kind"] == "kernel")
    assert kernels == {"transpose": 5, "matmul": 5, "add": 5, "relu": 5}


@pytest.mark.heavy
def test_each_inference_of_a_loop_is_a_step(job, tmp_path):
    _, spans = record_loop(tmp_path, job, "infer_until")
    kernels = Counter(span["name"] for span in spans if span["kind"] == "kernel")
    assert kernels == {"transpose": 1, "matmul": 1, "add": 1, "relu": 1}


def test_an_exported_kernel_has_its_name_and_its_failed_assertion(parts):
    (_, message), spans = outcome(parts.kernel)
    spans = only(spans, "kernel", "error")
    assert tree(spans) == ["relu", "relu [raised]", "ValueError"]
    assert spans[0]["attrs"]["library"] == "model.so"
    assert lines_of(spans) == {line_named(JOB, "kernel")}
    assert spans[2]["attrs"]["message"] == message


def test_a_vm_that_lacks_a_function_names_the_cpp_function_and_the_line(job, parts):
    message, spans = outcome(parts.broken_machine)
    (error,) = (span for span in spans if span["kind"] == "error")
    assert "fused_conv2d" in message and error["attrs"]["message"] == message
    assert "VirtualMachineImpl::InitFuncPool" in error["attrs"]["function"]
    assert lines_of([error]) == {line_named(JOB, "broken")}
    source = Path(find_spec("tvm").origin).parent / "src" / "runtime" / "vm" / "vm.cc"
    assert error["attrs"]["file"].endswith("src/runtime/vm/vm.cc")
    assert "CHECK(func.has_value())" in source.read_text().splitlines()[error["attrs"]["line"] - 1]
    assert {span["id"]: span["status"] for span in spans}[error["parent"]] == "raised"
    assert job.infer("jit", 1) == 36


def test_passes_that_an_error_leaves_are_raised(parts):
    _, spans = outcome(parts.failing_passes)
    assert tree(only(spans, "pass")) == ["Outer [raised]", "  Failing [raised]"] * 2


def test_functions_registered_and_replaced_while_traced_have_their_own_names(job, attach):
    tracer = attach(job, probe=())
    for number, name in enumerate(["test.first", "test.second", "test.third"], 1):
        job.registered(name, number)
        wait_until(lambda: tracer.recording.count(name), "it is named")  # noqa: B023
        job.unregister(name)
    names = Counter(span["name"] for span in tracer.stop().spans("packed"))
    assert [names[f"test.{name}"] for name in ("first", "second", "third")] == [1, 2, 3]


def test_reach_finds_symbols_registered_functions_and_passes(job):
    command = [*TRACER, "reach", "tvm::relax::*", "--pid", str(job.pid), "--budget=off", "--json"]
    with processes.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reach:
        next(line for line in reach.stderr if line.startswith(b"tracing "))
        job.build()
        reach.terminate()
        called = json.load(reach.stdout)["called"]
    by_name = {function["function"]: function for function in called}
    assert by_name["relax.transform.LegalizeOps"]["library"] == "(packed)"
    assert by_name["LegalizeOps"]["lines"][0]["place"].endswith(f":{line_named(JOB, 'build')}")
    assert any(name.startswith("tvm::relax::") for name in by_name)
    assert not any(name.startswith(("tirx.", "ffi.")) for name in by_name)


def test_break_stops_at_a_name_that_it_has_only_at_run_time_and_at_a_throw(job, request):
    line = line_named(JOB, "broken")
    for options, call, expected in (
        (["--op", "Failing"], "failing_pass", r"stopped in Failing, from \S+tvm_job.py"),
        (["--error"], "machine_without_its_function", rf"tvm_job.py:{line}\n.*thrown at \S+vm\.cc"),
    ):
        tracer = Inquiry(request, "break", "--pid", job.pid, *options, "--count", 1)
        tracer.wait_for_line("tracing ")
        job.tell(call)
        tracer.wait_for_line("stopped: ").type("\n")
        assert re.search(expected, output := tracer.finish(), re.DOTALL), output
        job.result()


def test_pytorch_and_tvm_share_one_timeline(job, attach):
    job.with_torch()
    tracer = attach(job, probe=())
    result = job.with_torch()
    spans = tracer.stop().spans(*KINDS)
    wanted = ["aten::mm", "forward", "matmul", "aten::sum", "aten::sum"]
    assert result == 68
    assert [span["name"] for span in spans if span["name"] in wanted] == wanted


def run_with(library, script, tmp_path):
    script = f"import ctypes; tvm = ctypes.CDLL({str(library)!r})\n{script}"
    folder = Path(find_spec("tvm_ffi").origin).parent / "lib"
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    command = ["run", "--", sys.executable, "-S", "-c", script]
    return Tracer(tmp_path / "recording", *command, env=environment).finish()


def test_an_untested_vm_gets_one_message(tmp_path):
    original = Path(find_spec("tvm").origin).parent / "lib" / "libtvm_runtime.so"
    changed = Path(shutil.copy(original, tmp_path))
    changed.write_bytes(original.read_bytes().replace(b"::RunInstrCall(", b"::RunOtherwise("))
    notes = run_with(changed, "", tmp_path).manifest["notes"]
    assert sum("JIT kernels are missing" in note for note in notes) == 1


def test_a_double_of_an_older_release_is_probed_by_symbol(tmp_path):
    source, library = PROGRAMS / "tvm_legacy_double.cpp", tmp_path / "libtvm.so"
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    script = """
function = ctypes.c_void_p()
for name in (b"relay.build", b"runtime.Broken"):
    tvm.TVMFuncGetGlobal(name, ctypes.byref(function))
    tvm.TVMFuncCall(function)
    tvm.TVMFuncFree(function)
tvm.TVMFuncCall(function)
"""
    spans = run_with(library, script, tmp_path).spans("packed", "pass", "error")
    assert tree(spans) == [
        *("relay.build", "  FoldConstant"),
        *("runtime.Broken [raised]", "  TVMError"),
        *(f"{UNNAMED} [raised]", "  TVMError"),
    ]
    assert spans[3]["attrs"]["line"] == 7
