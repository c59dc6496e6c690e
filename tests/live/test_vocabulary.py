"""The words of tracer/spec.py, on a toy framework."""

import os
import subprocess
import sys

import pytest

from tests.support.harness import PROGRAMS, Tracer, line_named, tree

TOY = PROGRAMS / "toy"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    toy, binding = folder / "libtoy.so", folder / "libbinding.so"
    compiler = ["cc", "-O2", "-shared", "-fPIC", "-pthread"]
    subprocess.run([*compiler, TOY / "toy.c", "-o", toy], check=True)
    subprocess.run([*compiler, TOY / "binding.c", toy, "-o", binding], check=True)
    return toy, binding


def trace_with(source, libraries, folder):
    (folder / "toy.py").write_text(source)
    tracer = Tracer(
        folder / "recording",
        *("run", "--", sys.executable, "-S", TOY / "toy_job.py", *libraries),
        prefix=[sys.executable, TOY / "with_probes.py"],
        env={**os.environ, "TOY_PROBES": str(folder)},
    )
    return tracer.finish().spans("op", "alloc", "packed", "kernel")


@pytest.fixture(scope="module")
def spans(libraries, tmp_path_factory):
    source = (TOY / "toy_probes.py").read_text()
    return trace_with(source, libraries, tmp_path_factory.mktemp("probes"))


def test_the_example_of_the_manual(libraries, tmp_path):
    page = (PROGRAMS.parents[1] / "docs" / "internals/adding-a-framework.md").read_text()
    source = page.partition("```python")[2].partition("```")[0]
    assert tree(trace_with(source, libraries, tmp_path)) == ["first!", "second!", "first!"]


def test_a_call_that_its_caller_covers_has_no_span(spans):
    assert [(s["name"], s["attrs"]) for s in spans[:2]] == [
        ("runtime", {"bytes": 5}),
        ("driver", {"bytes": 6}),
    ]


def test_a_reused_handle_has_the_name_last_learnt_at_a_silent_calls_exit(spans):
    assert tree(spans[2:5]) == ["first! in 2", "second! in 2", "first! in 2"]


def test_a_label_can_bring_the_frames_that_caused_it(spans):
    assert spans[2]["link_stack"] == [{"file": "/model.py", "line": 3, "function": "build"}]


def test_a_kept_value_indexes_an_array_or_ends_a_text(spans):
    assert spans[5]["attrs"]["read"] == ["first!", "first"]


def test_a_call_through_a_bare_jump_ends_in_its_caller(spans):
    assert tree(spans[6:12]) == ["jump", "  body", "    driver"] * 2


def test_work_leads_back_to_its_line_across_two_queues(spans):
    submit, first, handing_on, second, leaf = spans[12:17]
    assert (first["link"], second["link"]) == (submit["id"], handing_on["id"])
    assert len({submit["tid"], first["tid"], second["tid"]}) == 3
    assert (leaf["stack"], leaf["link"]) == ([], None)
    assert leaf["link_stack"][0]["line"] == line_named("toy/toy_job.py", "submit")


def test_a_string_that_is_paged_out_is_read_only_if_it_is_a_constant(spans):
    assert tree(spans[17:]) == ["a constant", "unread", "unread"]
