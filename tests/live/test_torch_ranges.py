"""A range lasts from its own enter to its own exit, and custom autograd functions have names."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, Target, Tracer, line_named, tree

JOB = "torch_ranges_job.py"
NEWER_TORCH = Path(__file__).parents[2] / ".pythons" / "torch-2.14.1" / "bin" / "python"
# The operators of a scene that begin and end within its ranges, and those that follow them.
SCENES = {
    "dispatch_modes": {"moded": (["sin"], ["cos"])},
    "function_mode": {"overridden": (["sin"], ["cos"])},
    "through_torch_ops": {"new": (["sin", "cos"], ["tan"]), "legacy": (["sin"], ["cos", "tan"])},
    "script": {"scripted": (["sin"], ["cos"])},
    "generator": {"producing": (["sin", "cos"], ["tan"])},
    "other_thread": {"handed": (["sin"], ["cos"])},
    "dead_thread": {"inherited": (["sin"], ["cos"])},
    "exception": {"failing": (["dot", "sin"], ["cos"])},
    "dropped": {"dropped": (["sin"], ["cos"])},
    "hooks": {"between": (["neg", "mul"], [])},
}
NESTED = ("dispatch_modes", "through_torch_ops", "script", "inside_a_call", "functions")


@pytest.fixture(scope="module", params=["2.13.0", pytest.param("2.14.1", marks=pytest.mark.heavy)])
def job(request):
    python = NEWER_TORCH if request.param == "2.14.1" else Path(sys.executable)
    if not python.exists():
        pytest.skip("needs torch 2.14.1: run `make test-all`")
    target = Target([python, PROGRAMS / JOB])
    yield target
    target.close()


@pytest.fixture(scope="module")
def spans(job, tmp_path_factory):
    scenes = [*SCENES, "inside_a_call", "requests", "functions"]
    job.run(*scenes)  # whatever they import, they do now
    path = tmp_path_factory.mktemp("ranges") / "recording"
    tracer = Tracer(path, "attach", "--pid", job.pid, "--budget=off")
    try:
        tracer.wait_for_line("tracing ")
        job.run(*scenes)
        job.never_ended()
        recording = tracer.stop()
        rows = recording.query("SELECT id, depth, self_ns FROM spans")
        more = {id_: {"depth": depth, "self_ns": self_ns} for id_, depth, self_ns in rows}
        return [span | more[span["id"]] for span in recording.spans()]
    finally:
        tracer.close()


def named(spans, name):
    (span,) = (span for span in spans if span["name"] == name)
    return span


def during(spans, scene):
    whole = named(spans, f"scene {scene}")
    return [span for span in spans if whole["start_ns"] <= span["start_ns"] <= whole["end_ns"]]


def operators(spans):
    return list(dict.fromkeys(s["name"].removeprefix("aten::") for s in spans if s["kind"] == "op"))


def lines(stack):
    return [frame["line"] for frame in stack if JOB in frame["file"]]


@pytest.mark.parametrize("scene", SCENES)
def test_a_range_lasts_from_its_enter_to_its_exit(spans, scene):
    spans = during(spans, scene)
    assert [span["name"] for span in spans if span["kind"] == "range"][1:] == list(SCENES[scene])
    for name, (inside, after) in SCENES[scene].items():
        found = named(spans, name)
        assert found["status"] == "ok"
        begun = [span for span in spans if span["start_ns"] > found["start_ns"]]
        assert operators(span for span in begun if span["end_ns"] < found["end_ns"]) == inside
        if after:
            assert operators(span for span in begun if span["start_ns"] > found["end_ns"]) == after


def test_the_operators_that_enter_and_exit_are_left_out(spans):
    assert [span["name"] for span in spans if span["name"].startswith("profiler::")] == []
    moded = named(spans, "moded")
    assert (moded["parent"], moded["depth"]) == (named(spans, "scene dispatch_modes")["id"], 1)
    assert line_named(JOB, "moded") in lines(moded["stack"])


def test_a_range_has_children_on_its_own_thread_until_it_ends(spans):
    def shape(scene):
        return tree([span for span in during(spans, scene) if span["kind"] in ("op", "range")])[1:]

    assert shape("other_thread") == ["  handed", "    aten::sin", "  aten::cos"]
    assert shape("dead_thread") == ["inherited", "  aten::sin", "  aten::cos"]


def test_a_range_is_the_child_of_a_call_unless_it_outlives_it(spans):
    assert (
        named(spans, "within")["parent"]
        == (named(during(spans, "inside_a_call"), "NegBackward0")["id"])
    )
    between = named(spans, "between")
    assert between["parent"] == named(spans, "scene hooks")["id"]
    assert named(during(spans, "hooks"), "ExpBackward0")["parent"] == between["id"]


@pytest.mark.parametrize("scene", NESTED)
def test_self_time_is_what_the_children_leave(spans, scene):
    spans = during(spans, scene)
    for span in spans:
        children = (each for each in spans if each["parent"] == span["id"])
        covered_ns = sum(child["end_ns"] - child["start_ns"] for child in children)
        assert span["self_ns"] == span["end_ns"] - span["start_ns"] - covered_ns, span["name"]


def test_ranges_may_overlap_without_end(spans):
    spans = during(spans, "requests")
    requests = [span for span in spans if span["name"].startswith("request ")]
    assert [span["name"] for span in requests] == [f"request {number}" for number in range(300)]
    assert {span["status"] for span in requests} == {"ok"}
    assert all(a["end_ns"] > b["start_ns"] for a, b in itertools.pairwise(requests))
    assert max(span["depth"] for span in requests) < 10
    assert named(spans, "aten::sin")["parent"] == spans[0]["id"]
    assert sum(span["self_ns"] for span in spans) == spans[0]["end_ns"] - spans[0]["start_ns"]


def test_a_range_that_has_not_ended_is_kept(spans):
    unfinished = named(spans, "unfinished")
    assert unfinished["status"] in ("open", "inferred")
    (sine,) = (span for span in spans if span["parent"] == unfinished["id"])
    assert unfinished["end_ns"] - unfinished["start_ns"] - unfinished["self_ns"] == (
        sine["end_ns"] - sine["start_ns"]
    )


def custom(names):
    return [name for name in names if re.match("Cube|Double|Checkpoint|CompiledF|PyNode", name)]


def test_custom_functions_have_the_names_that_torch_profiler_gives(job, spans):
    found = custom(span["name"] for span in during(spans, "functions"))
    assert found == custom(job.profiled("functions"))
    assert len(set(found)) == 6


def test_a_custom_backward_is_linked_to_its_forward(spans):
    by_id = {span["id"]: span for span in spans}
    nodes = [span for span in spans if span["kind"] == "backward" and custom([span["name"]])]
    assert len(nodes) == 12
    assert all(f"{by_id[node['link']]['name']}Backward" == node["name"] for node in nodes)
    assert lines(nodes[-1]["link_stack"])[0] == line_named(JOB, "cube")


@pytest.mark.heavy
def test_a_compiled_graph_is_a_custom_function(job, attach):
    job.prepare_compiled()
    tracer = attach(job, probe=())
    job.run_compiled()
    spans = tracer.stop().spans()
    assert custom(span["name"] for span in spans) == custom(job.profiled("run_compiled"))
    forward, backward = named(spans, "CompiledFunction"), named(spans, "CompiledFunctionBackward")
    assert backward["link"] == forward["id"]


@pytest.mark.heavy
def test_a_function_in_cpp_has_its_class_and_its_link(job, attach, tmp_path):
    torch, library = job.installed_at(), tmp_path / "libcustom.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib"]
    source = PROGRAMS / "custom_function.cpp"
    subprocess.run(["c++", *flags, source, "-ltorch_cpu", "-lc10", "-o", library], check=True)
    job.load_library(library)
    tracer = attach(job, probe=())
    job.native_function()
    spans = tracer.stop().spans()
    name = "torch::autograd::CppNode<custom::Halve>"
    assert name in job.profiled("native_function")
    assert named(spans, name)["link"] == named(spans, "custom::halve")["id"]
