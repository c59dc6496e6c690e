import json

import pytest

from tests.support.recordings import HOSTILE, rows, run_tracer
from tests.support.traces import BASE_NS, PID, event, imported, kernel, out_of_memory, step, text
from tracer.importer.trace_file import NotATrace


@pytest.fixture(scope="module")
def one_step(tmp_path_factory):
    with imported(tmp_path_factory.mktemp("step"), text(step())) as recording:
        yield recording


def test_spans_have_their_nesting_lines_and_modules(one_step):
    gemm, at_line = "void ns::gemm<float, Tile>(float*)", ("train.py", 12, "Linear_1", "Linear")
    query = (
        "SELECT kind, name, depth, file, line, module, module_class FROM spans ORDER BY start_ns"
    )
    assert rows(one_step, query) == [
        ("range", "ProfilerStep", 0, None, None, None, None),
        ("op", "aten::mm", 1, *at_line),
        ("launch", gemm, 2, *at_line),
        ("backward", "MmBackward0", 0, *at_line),
        ("op", "aten::mm", 1, *at_line),
        ("launch", "gemm_backward", 2, *at_line),
    ]
    _, forward, launch, node, *_ = one_step.spans().to_pylist()
    assert (forward["start_ns"], forward["self_ns"]) == (BASE_NS + 100_001, 40_000)
    assert json.loads(forward["attrs"]) == {"shapes": [[4, 8], [8, 2]], "dtypes": ["float32"] * 2}
    assert json.loads(launch["attrs"])["short_name"] == "gemm<Tile>"
    assert (node["link"], node["stack_id"]) == (forward["id"], None)


def test_steps_kernels_and_memory(one_step):
    assert rows(one_step, "SELECT index, end_ns - start_ns FROM steps") == [(3, 1_000_000)]
    query = f"SELECT stream, tid, launch_ns - {BASE_NS} FROM device_activity ORDER BY start_ns"
    assert rows(one_step, query) == [(7, PID, 125_000), (7, PID + 1, 525_000)]
    query = "SELECT device, bytes, operator FROM allocations ORDER BY time_ns"
    assert rows(one_step, query) == [("cuda:0", 512, "aten::mm"), ("cuda:0", -512, "aten::mm")]
    assert rows(one_step, "SELECT max(allocated_bytes) FROM memory") == [(512,)]
    functions = {row.function: row.sampled_ns for row in one_step.report("function").rows}
    assert functions == {"step": 900_000, "forward": 150_000}
    assert one_step.summary().overhead_ratio is None


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (out_of_memory(110, 8192), ("cuda:0", 8192, 512, 4096, "full")),
        (out_of_memory(515, 1024, tid=PID + 1), ("cuda:0", 1024, 512, 4096, "fragmented")),
        (out_of_memory(110, 2**60, device_type=0), ("cpu", 2**60, None, None, None)),
    ],
    ids=["forward", "backward", "cpu"],
)
def test_an_allocation_that_failed_is_a_finding_at_its_line(failure, expected, tmp_path):
    recording = imported(tmp_path, text([failure, *step()]))
    query = "SELECT depth, duration_ns, line FROM spans WHERE kind = 'oom'"
    assert rows(recording, query) == [(2, 0, 12)]
    assert rows(recording, "SELECT sum(abs(bytes)) FROM allocations") == [(1024,)]
    (found,) = (each for each in recording.findings() if each.kind == "oom")
    names = ("device", "bytes", "allocated_bytes", "reserved_bytes", "cause")
    assert (found.line, *map(found.evidence.get, names)) == (12, *expected)


def test_times_keep_nanoseconds_that_a_float_would_lose(tmp_path):
    content = text([event("cpu_op", "aten::a", "TS", 1)]).replace(b'"TS"', b"1712195495519689.047")
    assert rows(imported(tmp_path, content), "SELECT start_ns FROM spans") == [
        (1712195495519689047,)
    ]


def test_the_spelling_of_old_releases(tmp_path):
    stack = "torch/nn/functional.py(1753): linear;train.py(12): step"
    shapes = {"Input_dims": [[4, 8], [8, 2]], "Call_stack": stack}
    events = [
        event("Operator", "ProfilerStep#3", 0, 1000, "140211", PID),
        event("Operator", "aten::mm", 100, 50, "140211", PID, **shapes),
        event("Runtime", "cudaLaunchKernel", 120, 10, "140211", PID, correlation=5),
        event("Operator", "MmBackward", 500, 100, "140212", PID),
        event("Kernel", "gemm", 135, 200, "stream 7", 0, device=0, correlation=5),
    ]
    recording = imported(tmp_path, text(events))
    assert rows(recording, "SELECT kind, name, line FROM spans ORDER BY start_ns") == [
        ("range", "ProfilerStep", None),
        ("op", "aten::mm", 12),
        ("launch", "gemm", 12),
        ("backward", "MmBackward", None),
    ]
    assert rows(recording, "SELECT stream, tid FROM device_activity") == [(7, 140211)]
    bare = [{"name": "aten::add", "ph": "X", "ts": 5.5, "dur": 2, "tid": 1, "pid": "CPU functions"}]
    oldest = imported(tmp_path / "bare", json.dumps(bare).encode())
    assert rows(oldest, "SELECT name, duration_ns FROM spans") == [("aten::add", 2000)]


def test_ranks_with_one_pid_stay_apart_and_a_repeated_file_counts_once(tmp_path):
    traces = [text(step(), distributedInfo={"rank": rank, "world_size": 2}) for rank in (0, 1, 1)]
    recording = imported(tmp_path, *traces)
    query = "SELECT rank, pid, count(DISTINCT id), min(tid) FROM spans GROUP BY ALL ORDER BY rank"
    assert rows(recording, query) == [(0, PID, 6, PID), (1, 10_000_000 + PID, 6, 10_000_000 + PID)]
    assert "2.json repeats another" in " ".join(recording.summary().notes)


def test_traces_of_one_process_have_a_gap_between_them(tmp_path):
    recording = imported(tmp_path, text(step(9000, 9)), text(step(0, 3)))
    (process,) = recording.summary().processes
    assert process.coverage == 0.2
    assert rows(recording, "SELECT duration_ns FROM spans WHERE kind = 'gap'") == [(8_000_000,)]


def test_without_the_profilers_steps_the_optimizer_marks_them(tmp_path):
    marks = [event("user_annotation", "Optimizer.step#SGD.step", at, 5) for at in (0, 100, 300)]
    query = "SELECT index, end_ns - start_ns FROM steps ORDER BY index"
    assert rows(imported(tmp_path, text(marks)), query) == [(0, 100_000), (1, 200_000)]


def test_single_steps_are_compared_as_steps_and_no_state_is_made_up(tmp_path):
    paths = [
        imported(tmp_path / n, text(step(), distributedInfo={"rank": 0})).paths[0] for n in "ab"
    ]
    diff = json.loads(run_tracer("diff", *paths, "--json").stdout)
    assert (diff["steps_are_marked"], diff["after"]["step_ns"]) == (True, 1_000_000)
    assert "Running" not in run_tracer("report", paths[0], "--by", "rank").output


def test_a_bad_file_leaves_nothing_behind(tmp_path):
    with pytest.raises(NotATrace, match=r"1\.json"):
        imported(tmp_path, text(step()), b"hello")
    assert not (tmp_path / "rec").exists()


def test_the_command_takes_a_folder_and_keeps_text_as_text(tmp_path):
    secret = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    odd = [
        event("user_annotation", f"{HOSTILE} {secret}", 1, 5, tid=2**70, Input_Dims={"a": 1}),
        event("python_function", f"{HOSTILE}.py(1): {HOSTILE}".replace("\n", ""), 0, 7),
        event("cpu_op", "aten::mm", 2, 1, Input_Dims=[[-1], "x"], Input_type=[1, "float"]),
        event("cpu_op", "aten::unfinished", 2, -1),
        kernel(HOSTILE, 3, 1, correlation=99, stream=-5),
    ]
    (tmp_path / "a.pt.trace.json").write_bytes(text([*odd, *step()])[:-70])
    output = run_tracer("import", tmp_path, "-o", tmp_path / "rec").output
    assert "a.pt.trace.json is cut short" in output
    assert "could not be read: 1 left out" in output
    assert "[range] <img" in output
    assert "\x1b[31m" not in output
    assert secret not in output
