"""A rank that only the current environment, or only the process group, knows."""

import contextlib
import json
import os
import sys
from types import SimpleNamespace

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, Target, attached, wait_until

pytestmark = pytest.mark.heavy

# Kubeflow numbers the pods.
POD = {"RANK": "1", "WORLD_SIZE": "2"}


def rank_of(recording, pid):
    found = [each for each in recording.manifest["processes"] if each["pid"] == pid]
    return (found[-1]["rank"], found[-1]["world_size"]) if found else None


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    path = tmp_path_factory.mktemp("late") / "recording"
    command = [sys.executable, PROGRAMS / "late_rank_job.py"]
    with (
        contextlib.closing(Target(command, fresh=True, env={**os.environ, **POD})) as job,
        attached(path, job) as tracer,
    ):
        recording = tracer.recording

        def await_rank(pid, *expected):
            wait_until(lambda: rank_of(recording, pid) == expected, f"it is rank {expected}")

        job.multiply()
        await_rank(job.pid, 1, 2)
        job.set_title()
        job.set_variables({"RANK": "4", "WORLD_SIZE": "8"})
        await_rank(job.pid, 4, 8)
        job.multiply()
        joined = tuple(job.join(5, 8))
        helpers = job.fork_worker(), job.start_child({})
        peer = job.start_child({"RANK": "6"})
        await_rank(job.pid, *joined)
        job.multiply()
        command = [*TRACER, "stacks", "--json", "--pid", str(job.pid)]
        standing = json.loads(processes.run(command, check=True).stdout)
        job.leave()
        job.multiply()
    return SimpleNamespace(
        recording=recording, pid=job.pid, helpers=helpers, peer=peer, standing=standing
    )


def test_the_groups_rank_is_on_every_row_before_and_after_it(story):
    assert rank_of(story.recording, story.pid) == (5, 8)
    products = [span for span in story.recording.spans("op") if span["name"] == "aten::mm"]
    assert [span["rank"] for span in products] == [5] * 4


def test_helpers_belong_to_their_parents_rank_and_a_peer_does_not(story):
    assert [rank_of(story.recording, pid) for pid in story.helpers] == [(5, 8)] * 2
    assert rank_of(story.recording, story.peer) == (6, 8)


def test_stacks_asks_the_group_and_leaves_out_helpers(story):
    assert {each["pid"]: each["rank"] for each in story.standing} == {story.pid: 5, story.peer: 6}
