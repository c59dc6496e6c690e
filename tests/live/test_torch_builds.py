"""One program on each build of torch, against torch.profiler and Dynamo's own counts."""

import bisect
import contextlib
import os
import re
import sys
from types import SimpleNamespace

import pytest

import tracer as api
from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS, Target, Tracer, line_named, wait_until
from tests.support.paths import ENVIRONMENTS
from tests.support.sessions import record_parts

JOB = "builds_job.py"
OTHERS = ["2.5.1", "2.8.0", "2.11.0", "2.11.0-free-threaded", "conda-forge", "2.14.1"]
BUILDS = [
    pytest.param("2.13.0", marks=pytest.mark.heavy),
    *(pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHERS),
]


@pytest.fixture(scope="module", params=BUILDS)
def build(request):
    return request.param


@pytest.fixture(scope="module")
def job(build, tmp_path_factory):
    folder = ENVIRONMENTS / f"torch-{build}"
    if build != "2.13.0" and not (folder / "installed").exists():
        pytest.skip("run scripts/setup-torch-builds.sh")
    python = sys.executable if build == "2.13.0" else folder / "bin/python"
    command = [python, PROGRAMS / JOB, tmp_path_factory.mktemp("job")]
    with contextlib.closing(Target(command)) as target:
        version = "2.13.0" if build == "conda-forge" else build.partition("-")[0]
        assert target.describe()["torch"].startswith(version)
        yield target


@pytest.fixture(scope="module")
def by_default(job, tmp_path_factory):
    """A loop under the default settings, until one of its steps was traced whole.

    The cache is cold, so samples meet the modules' code before torch's probes are planned.
    """
    folder = tmp_path_factory.mktemp("default")

    def steps():
        with api.open(folder / "recording") as recording:
            return recording.sql("FROM steps ORDER BY start_ns").to_pylist()

    job.tell("train_until", folder / "stop")
    try:
        env = {**os.environ, "TRACER_CACHE_DIR": str(folder / "cache")}
        tracer = Tracer(folder / "recording", "attach", "--pid", job.pid, env=env)
        with contextlib.closing(tracer):
            tracer.wait_for_line("tracing ")
            wait_until(lambda: any(each["traced"] for each in steps()), "a step is whole", 0.5)
            recording = tracer.stop()
    finally:
        (folder / "stop").touch()
        stamps = job.result()
    return SimpleNamespace(recording=recording, steps=steps(), stamps=stamps)


@pytest.fixture(scope="module")
def parts(job, tmp_path_factory):
    options = ("--detail=all", "--pid", job.describe()["peer"])
    return record_parts(
        tmp_path_factory,
        job,
        *options,
        step=job.step,
        compiling=job.compile_three_times,
        gloo=job.communicate,
    )


@pytest.fixture(scope="module")
def profiled(job):
    return job.profile_step()


def own_line(stack):
    return next((frame["line"] for frame in stack if frame["file"].endswith(JOB)), None)


def test_every_step_is_listed_once(by_default):
    steps = by_default.steps
    firsts = [bisect.bisect(by_default.stamps, step["start_ns"]) for step in steps]
    assert firsts == list(range(firsts[0], firsts[0] + len(steps)))
    assert {step["marker"] for step in steps} == {"Optimizer.step#SGD.step"}
    assert steps[0]["marker_place"].endswith(f"{JOB}:{line_named(JOB, 'step')}")


def test_a_whole_step_has_its_modules(by_default):
    step = next(step for step in by_default.steps if step["traced"])
    layers = [
        (span["attrs"]["shapes"][0], span["attrs"]["module"], span["attrs"]["module_class"])
        for span in by_default.recording.spans("op")
        if span["name"] == "aten::linear" and step["start_ns"] <= span["start_ns"] < step["end_ns"]
    ]
    paths = {5: "body.in5", 6: "body.in6", 7: "in7"}
    assert layers == [([4, width], path, "Linear") for width, path in paths.items()]


def test_only_what_the_build_cannot_give_is_noted(build, parts):
    notes = parts.step.tracer.recording.manifest["coded_notes"]
    lacking = [note["consequence"] for note in notes if note["code"] == "library-lacks"]
    old = ["compiling a backward graph counts as backward time"]
    assert lacking == (old if build == "2.5.1" else [])


def test_operators_and_shapes_equal_the_profilers(profiled, parts):
    def tensors(attrs):
        pairs = zip(attrs.get("shapes", []), attrs.get("dtypes", []), strict=True)
        return [list(pair) for pair in pairs if pair[1]]

    found = [[span["name"], tensors(span["attrs"])] for span in parts.step.spans("op")]
    assert found == [event for event in profiled if event[0].startswith("aten::")]
    assert ["aten::div", [[[4, 7], "float32"], [[4, 1], "float32"], [[4, 7], "float32"]]] in found


def test_ranges_and_backward_nodes_have_the_profilers_names(profiled, parts):
    names = [name for name, _ in profiled]
    evaluated = (re.fullmatch(r"autograd::engine::evaluate_function: (.*)", name) for name in names)
    nodes = [match[1].removeprefix("torch::autograd::") for match in evaluated if match]
    backward = parts.step.spans("backward")
    assert [span["name"] for span in backward] == nodes
    custom = backward[nodes.index("TwiceBackward")]
    assert own_line(custom["link_stack"]) == line_named(JOB, "head")
    # Some releases record `detach` once more, from its autograd kernel.
    ranges = [name for name in names if not re.search("::|Backward|^detach$", name)]
    assert [span["name"] for span in parts.step.spans("range")] == ranges
    assert {"body", "Twice", "Optimizer.step#SGD.step"} <= set(ranges)


def test_compiles_and_their_causes_equal_dynamos_account(parts):
    account = parts.compiling.result
    findings = findings_of(parts.compiling.tracer.recording)
    (found,) = (each for each in findings if each["kind"] == "compile")
    evidence = found["evidence"]
    assert place_of(found) == place_named(JOB, "compiled")
    assert evidence["compiles"] == account["frames"] == 4
    assert (evidence["recompiles"], evidence["graph_breaks"]) == (2, 1)
    assert evidence["backward_compiles"] == account["backward"]
    assert evidence["guards"] == ["len(self.names) == 1", "len(self.names) == 2"]
    failures = " ".join(account["failures"]).replace("L['self']", "self")
    assert all(guard in failures for guard in evidence["guards"])
    assert place_named(JOB, "break") in evidence["details"][0]


def test_collectives_are_matched_across_ranks(job, parts):
    keys = ("operation", "communicator", "sequence", "group_size", "dtype", "bytes")
    by_rank = {0: {}, 1: {}}
    for span in parts.gloo.spans("collective"):
        if span["attrs"]["phase"] == "enqueue":
            rank = span["attrs"]["group_rank"]
            assert rank == (span["pid"] != job.pid)
            by_rank[rank][own_line(span["stack"])] = [span["attrs"].get(key) for key in keys]
    for own in by_rank.values():
        first, second, pair = (own[line_named(JOB, n)] for n in ("all_reduce", "broadcast", "pair"))
        assert first == ["all_reduce", "0", 1, 2, "float32", 1024]
        assert second == ["broadcast", "0", 2, 2, "int64", 120]
        assert pair == ["all_reduce", "1", 1, 2, "float16", 14]
    ranks = {
        each["pid"]: each["rank"] for each in parts.gloo.tracer.recording.manifest["processes"]
    }
    assert (ranks[job.pid], ranks[job.describe()["peer"]]) == (0, 1)
    runs = [span for span in parts.gloo.spans("collective") if span["name"] == "gloo:broadcast"]
    assert [own_line(span["link_stack"]) for span in runs] == [line_named(JOB, "broadcast")] * 2
