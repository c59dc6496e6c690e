"""The real CUDA build of torch, on the test double: no GPU is involved."""

import os
import shlex

import pytest

from tests.cuda.double import cuda_double  # noqa: F401
from tests.support.findings import findings_of, place_named, place_of
from tests.support.harness import PROGRAMS
from tracer.analysis.distributed.collectives import collectives_by_rank
from tracer.store.database import Database
from tracer.store.reader import Reader

pytestmark = pytest.mark.heavy


def syncs_of(recording):
    found = (each for each in findings_of(recording) if each["kind"] == "sync")
    return {place_of(each): each["evidence"] for each in found}


def test_lines_that_force_a_sync(cuda_double, start_target, attach):  # noqa: F811
    job = start_target(*cuda_double.command(PROGRAMS / "cuda_job.py"))
    job.training()
    tracer = attach(job, probe=())
    job.linear(200)
    assert syncs_of(tracer.stop()) == {}
    tracer = attach(job, probe=())
    for _ in range(100):
        job.training()
    syncs = syncs_of(tracer.stop())
    for line, operator in (("item", "item"), ("cpu", "_to_copy"), ("mask", "index")):
        evidence = syncs[place_named("cuda_job.py", line)]
        assert (evidence["syncs"], evidence["operator"]) == (100, f"aten::{operator}")
    assert len(syncs) == 5  # the others are the two uploads from pageable memory


def test_nccl_enqueues_are_matched_under_run(cuda_double, start_tracer, tmp_path):  # noqa: F811
    os.mkfifo(tmp_path / "fifo")
    rank = shlex.join(cuda_double.command(PROGRAMS / "nccl_rank_job.py", tmp_path / "fifo"))
    script = f"RANK=0 {rank} & RANK=1 {rank}; wait"
    recording = start_tracer("run", "--", "sh", "-c", script).finish()
    with Database() as database, Reader([recording.path], database) as reader:
        first, second = collectives_by_rank(reader)
    assert (first.matched, second.matched, second.waited_ns) == (20, 20, None)
    assert second.last >= 18
