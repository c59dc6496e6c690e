"""On built recordings: what real programs cannot show here, and the edges of each rule."""

import json

import pytest

from tests.support import recordings
from tests.support.recordings import HOSTILE, MS, SECOND, US, Builder, run_tracer
from tracer.analysis.common.summary import summarize
from tracer.analysis.diagnosis.checks import examine
from tracer.analysis.distributed.clocks import Clock, compare_clocks
from tracer.analysis.distributed.collectives import collectives_by_rank
from tracer.store.database import Database
from tracer.store.reader import Reader

STEP = 100 * MS

C10D = "/venv/site-packages/torch/distributed/distributed_c10d.py"


def findings(*paths):
    return json.loads(run_tracer("diagnose", *paths, "--json").stdout)


def read(query, *paths):
    with Database() as database, Reader(paths, database) as reader:
        return query(reader)


def by_rank(*paths):
    rows = read(collectives_by_rank, *paths)
    return [(row.rank, row.matched, row.last, row.late_ns // MS) for row in rows]


def add_rank(builder, rank, delays, steps=range(20), ahead=0, buckets=1, pid=None, **process):
    """Steps that end in all_reduces, for which the ranks are late by `delays(step)`."""
    pid = pid or 100 + rank
    size = len(delays(0))
    builder.process(pid, 20 * STEP, rank=rank, world_size=size, **process)
    work, slow, meet = (builder.line(line, "…") for line in (10, 11, 12))
    for step in steps:
        begins = ahead + step * STEP
        arrives, ends = begins + 20 * MS + delays(step)[rank], begins + 21 * MS + max(delays(step))
        builder.samples(2, work, start=begins, pid=pid)
        builder.samples(delays(step)[rank] // (10 * MS), slow, start=begins + 19 * MS, pid=pid)
        own = {"kind": "collective", "pid": pid}
        common = {"backend": "gloo", "operation": "all_reduce"}
        for bucket in range(buckets):
            group = {"communicator": "0", "group_rank": rank, "group_size": size}
            attrs = {**common, **group, "phase": "enqueue", "sequence": step * buckets + bucket}
            at = arrives + bucket * US
            enqueue = builder.span("enqueue", at, US, meet, attrs=attrs, **own)
            attrs = {**common, "phase": "run"}
            builder.span("run", at, ends - at, attrs=attrs, link=enqueue["id"], tid=pid + 50, **own)
        attrs = {**common, "phase": "wait"}
        builder.span("wait", arrives, ends - arrives, meet, attrs=attrs, **own)


def job(path, delays, ranks=range(3), host="node-a", **options):
    builder = Builder(path, host)
    for rank in ranks:
        add_rank(builder, rank, delays, **options)
    return builder


def second_is_slow(_):
    return [0, 50 * MS, MS]


def test_collectives_are_matched_by_number_whenever_each_rank_was_met(tmp_path):
    builder = Builder(tmp_path / "r")
    for rank, steps in enumerate([range(20), range(3, 20), [*range(8), *range(10, 20)]]):
        add_rank(builder, rank, second_is_slow, steps)
    assert by_rank(builder.finish()) == [(0, 15, 0, 0), (1, 15, 15, 15 * 49), (2, 15, 0, 0)]


def test_buckets_of_one_step_count_the_delay_once(tmp_path):
    path = job(tmp_path / "r", second_is_slow, buckets=4).finish()
    assert by_rank(path)[1] == (1, 80, 80, 20 * 49)
    (found,) = findings(path)
    assert (found["kind"], found["rank"], found["line"]) == ("straggler", 1, 11)
    assert found["lost_ns"] // MS == 20 * 49


@pytest.mark.parametrize("is_a_wait", [False, True], ids=["a slow start", "waiting for the others"])
def test_what_does_not_explain_a_straggler(tmp_path, is_a_wait):
    """Each takes the straggler longer than the line that does make it late."""
    builder = Builder(tmp_path / "r")
    for rank in range(3):
        add_rank(builder, rank, lambda _: [0, 20 * MS, 0], steps=range(20, 80))
    other, wait = builder.line(5, "…"), {"backend": "gloo", "phase": "wait"}
    if is_a_wait:
        for at in range(20 * STEP + 45 * MS, 80 * STEP, STEP):
            builder.samples(5, other, start=at, pid=101)
            builder.span("wait", at - 1, 51 * MS, other, kind="collective", pid=101, attrs=wait)
    else:
        builder.samples(190, other, pid=101)
    (found,) = findings(builder.finish())
    assert (found["kind"], found["rank"], found["line"]) == ("straggler", 1, 11)


def test_a_restarted_job_is_not_matched_with_its_earlier_self(tmp_path):
    builder = job(tmp_path / "r", second_is_slow)
    for rank in range(3):
        add_rank(builder, rank, lambda _: [0, 0, 30 * MS], ahead=5 * SECOND, pid=200 + rank)
    late = [(rank, last, late_ms) for rank, _, last, late_ms in by_rank(builder.finish())]
    assert late == [(0, 0, 0), (0, 0, 0), (1, 20, 980), (1, 0, 0), (2, 0, 0), (2, 20, 600)]


def test_equal_numbers_that_cannot_be_one_collective_are_not_matched(tmp_path):
    builder = job(tmp_path / "r", second_is_slow, [0, 1])
    add_rank(builder, 2, second_is_slow, ahead=SECOND)
    assert [matched for _, matched, *_ in by_rank(builder.finish())] == [0, 0, 0]


@pytest.mark.parametrize(
    "delays",
    [
        lambda step: [50 * MS * (step % 3 == rank) for rank in range(3)],
        lambda step: [0, 70 * MS if step == 4 else MS, 0],
        lambda step: [0, 5 * MS, 0],
    ],
    ids=["in turn", "once", "a little"],
)
def test_what_makes_no_straggler(tmp_path, delays):
    assert findings(job(tmp_path / "r", delays).finish()) == []


@pytest.mark.parametrize("ahead", [3 * SECOND, -40 * MS])
def test_collectives_bound_another_hosts_clock(tmp_path, ahead):
    here = job(tmp_path / "a", second_is_slow, [0, 2]).finish()
    there = job(tmp_path / "b", second_is_slow, [1], "node-b", ahead=ahead).finish()
    _, clock = read(compare_clocks, here, there)
    assert clock == Clock("collectives", ahead, 50 * MS, MS)
    assert [(found["kind"], found["rank"]) for found in findings(here, there)] == [("straggler", 1)]


def test_clocks_without_collectives(tmp_path):
    paths = []
    for host, error_ns in (("a", 2 * MS), ("b", 3 * MS), ("c", None)):
        builder = Builder(tmp_path / host, host)
        builder.manifest.clock_error_ns = error_ns
        paths.append(builder.finish())
    _, within, unknown = read(summarize, *paths).notes
    assert "b is within 5.0 ms" in within and "c may differ from that of a by any amount" in unknown
    assert read(summarize, paths[0]).notes == []


def test_a_time_service_that_collectives_contradict_is_not_believed(tmp_path):
    builders = [
        job(tmp_path / "a", lambda _: [0, 0], [0]),
        job(tmp_path / "b", lambda _: [0, 0], [1], "node-b", ahead=SECOND),
    ]
    for builder in builders:
        builder.manifest.clock_error_ns = US
    paths = [builder.finish() for builder in builders]
    _, clock = read(compare_clocks, *paths)
    assert clock == Clock("collectives", SECOND, MS, MS)


def nccl_job(path, gap=0, imports=True, sizes=(8, 8), waits=True):
    builder = Builder(path)
    for rank, size in enumerate(sizes):
        own = {"pid": 100 + rank, "rank": rank}
        builder.process(duration=20 * STEP, **own)
        builder.gap(gap, MS, pid=100 + rank)
        importing = builder.stack(("/venv/site-packages/torch/__init__.py", 1, "<module>", None))
        builder.samples(int(imports), importing, **own)
        slow, meet = builder.line(11, "…"), builder.line(12, "…")
        attrs = {"backend": "nccl", "operation": "all_reduce", "bytes": size, "communicator": rank}
        for at in range(0, 20 * STEP, STEP):
            builder.samples(5 * rank, slow, start=at, **own)
            at += 55 * MS * rank
            builder.span("ncclAllReduce", at, US, meet, kind="collective", attrs=attrs, **own)
            if waits and not rank:
                builder.span("cudaStreamSynchronize", at + MS, 56 * MS, meet, kind="sync", **own)
    return builder.finish()


def test_nccl_is_matched_by_counting_and_says_that_it_is_host_time(tmp_path):
    path = nccl_job(tmp_path / "r")
    assert [row.waited_ns for row in read(collectives_by_rank, path)] == [None, None]
    (found,) = (each for each in findings(path) if each["kind"] == "straggler")
    assert (found["rank"], found["line"]) == (1, 11)
    assert "enqueues last" in found["summary"] and "host time" in found["evidence"]["details"][-1]


def test_a_late_nccl_enqueue_that_no_host_waits_for_is_no_finding(tmp_path):
    assert findings(nccl_job(tmp_path / "r", waits=False)) == []


@pytest.mark.parametrize("doubt", [{"gap": 5 * STEP}, {"imports": False}, {"sizes": (8, 16)}])
def test_nccl_is_not_matched_where_counting_is_unsound(tmp_path, doubt):
    path = nccl_job(tmp_path / "r", **doubt)
    assert by_rank(path) == [(0, 0, 0, 0), (1, 0, 0, 0)]
    assert "Not checked: straggler: NCCL" in run_tracer("diagnose", path).stdout


def standing(path, calls, world_size=None, then_exits=False):
    """Each rank is in that function of torch.distributed for three seconds; None has exited."""
    builder = Builder(path)
    for rank, call in enumerate(calls):
        own = {"pid": 100 + rank, "rank": rank}
        fields = {"python": "3.12.0", "world_size": world_size or len(calls), "exited": not call}
        builder.process(duration=3 * SECOND if call else MS, **own, **fields)
        if call:
            stack = builder.stack((C10D, 1, call, None), ("/job/train.py", len(call), "f", "…"))
            builder.samples(290, stack, "blocked", **own)
            builder.samples(9 * then_exits, None, start=2900 * MS, library="python3.12", **own)
    return builder.finish()


def test_ranks_in_different_collectives(tmp_path):
    (found,) = findings(standing(tmp_path / "r", ["all_reduce", "barrier", "all_reduce"]))
    assert (found["kind"], found["rank"], found["line"]) == ("hang", 1, len("barrier"))
    assert "same order" in found["next_step"]


def test_a_rank_that_has_exited(tmp_path):
    (found,) = findings(standing(tmp_path / "r", ["barrier", "barrier", None]))
    assert found["evidence"]["missing"] == [{"rank": 2, "pid": 102, "state": "exited"}]


def test_ranks_that_were_not_recorded_are_named(tmp_path):
    (found,) = findings(standing(tmp_path / "r", ["barrier"] * 2, world_size=8))
    assert "Not in these recordings: ranks 2-7." in found["evidence"]["details"]


def test_a_long_last_barrier_before_a_clean_exit_is_no_hang(tmp_path):
    assert findings(standing(tmp_path / "r", ["barrier"] * 2, then_exits=True)) == []


def test_syncs_are_ranked_by_line_and_rare_or_asynchronous_ones_left_out(tmp_path):
    builder = recordings.start(tmp_path / "r", duration=10 * SECOND)
    item, copy, log, upload = (builder.line(line, "…") for line in (1, 2, 3, 4))
    for at in range(0, 10 * SECOND, STEP):
        outer = builder.span("aten::item", at, 21 * MS, item)
        inner = builder.span("aten::_local_scalar_dense", at, 21 * MS, inside=outer)
        back = {"direction": "device_to_host"}
        builder.span("cudaMemcpyAsync", at, 19 * MS, inside=inner, kind="memcpy", attrs=back)
        builder.span("cudaStreamSynchronize", at + 19 * MS, MS, inside=inner, kind="sync")
        for line, blocking in ((copy, True), (upload, False)):
            attrs = {"direction": "device_to_host", "blocking": blocking}
            builder.span("cudaMemcpy", at + 30 * MS, MS, line, kind="memcpy", attrs=attrs)
        if at % SECOND == 0:
            builder.span("cudaDeviceSynchronize", at + 50 * MS, MS, log, kind="sync")
    found = findings(builder.finish())
    assert [(each["kind"], each["line"], each["lost_ns"]) for each in found] == [
        ("sync", 1, 2 * SECOND),
        ("sync", 2, 100 * MS),
    ]
    assert found[0]["summary"] == "This line forced a device sync 100 times, in aten::item."


def test_collections_whose_probes_were_paused_are_found_from_samples(tmp_path):
    builder = recordings.start(tmp_path / "r", duration=10 * SECOND)
    line = builder.line(7, "rows.append([])")
    builder.span("gc", 0, MS, line, kind="gc")
    builder.samples(200, line, function="visit_decref", library="libpython3.11.so.1.0")
    (found,) = findings(builder.finish())
    assert (found["kind"], found["line"], found["lost_ns"]) == ("gc", 7, 2 * SECOND)


@pytest.mark.parametrize(
    ("main", "holder", "is_found"),
    [
        ({"gil": 100, "runnable": 850, "running": 50}, {"running": 100}, True),
        ({"gil": 300, "running": 700}, {"runnable": 280, "running": 20}, False),
    ],
    ids=["the waiter lacks a CPU too", "the holder only lacks a CPU"],
)
def test_the_gil_on_a_loaded_host(tmp_path, main, holder, is_found):
    builder = recordings.start(tmp_path / "r", duration=10 * SECOND)
    for tid, states in ((recordings.PID, main), (1, holder)):
        line, start = builder.line(tid, "…"), 0
        for state, count in states.items():
            builder.samples(count, line, state, start, tid=tid)
            start += count * 10 * MS
    lines = [each["line"] for each in findings(builder.finish()) if each["kind"] == "gil"]
    assert lines == [1] * is_found


def test_ranks_with_the_same_finding_share_one(tmp_path):
    builder = Builder(tmp_path / "r")
    line = builder.line(5, "fast(x)")
    for rank in range(4):
        builder.process(100 + rank, rank=rank)
        builder.span("torch.compile", 0, (300 + rank) * MS, line, kind="compile", pid=100 + rank)
    (found,) = findings(builder.finish())
    assert (found["rank"], found["evidence"]["other_ranks"]) == (3, [0, 1, 2])


def test_importing_the_loaders_code_makes_no_process_a_worker(tmp_path):
    builder = recordings.start(tmp_path / "r")
    worker = "/venv/site-packages/torch/utils/data/_utils/worker.py"
    builder.samples(90, builder.stack((worker, 1, "<module>", None)), "runnable")
    (found,) = findings(builder.finish())
    assert found["summary"].startswith("In process ")


def test_a_healthy_recording_and_an_empty_one(tmp_path):
    assert findings(recordings.training(tmp_path / "training")) == []
    assert "No findings" in run_tracer("diagnose", tmp_path / "training").stdout
    empty = run_tracer("diagnose", Builder(tmp_path / "empty").finish()).stdout
    assert "No findings" not in empty
    assert "There are no calls and no samples." in empty


def test_hostile_text_and_attributes(tmp_path):
    builder = recordings.start(tmp_path / "r")
    stack = builder.stack((HOSTILE, 7, HOSTILE, HOSTILE))
    keys = ("backend", "operation", "sequence", "group_rank", "group_size", "bytes", "message")
    for attrs in ("{not json", "[]", dict.fromkeys(keys, HOSTILE), dict.fromkeys(keys, 2**70)):
        for kind in ("collective", "error", "error", "memcpy"):
            builder.span(HOSTILE, MS, MS, stack, kind=kind, attrs=attrs)
    path = builder.finish()
    assert {(each["kind"], each["file"]) for each in findings(path)} == {("errors", HOSTILE)}
    assert not set(run_tracer("diagnose", path).stdout) & set("\x1b\x9b\u202e")


def test_a_side_group_on_gloo_does_not_vouch_for_nccl(tmp_path):
    builder = Builder(tmp_path)
    nccl = {"backend": "nccl", "operation": "all_reduce", "communicator": 5}
    for rank in range(2):
        add_rank(builder, rank, lambda _: [0, 0], steps=[0])
        for step in range(1, 20):
            at, line = step * STEP + rank * 60 * MS, builder.line(20, "…")
            builder.span(
                "ncclAllReduce", at, US, line, kind="collective", pid=100 + rank, attrs=nccl
            )
    (note,) = read(examine, builder.finish()).unchecked
    assert note.startswith("straggler: NCCL")


def test_ranks_that_were_restarted_after_a_hang_are_not_blamed_for_it(tmp_path):
    builder = Builder(tmp_path)
    wait = {"backend": "gloo", "operation": "all_reduce", "phase": "wait"}
    for rank in range(3):
        builder.process(100 + rank, 5 * SECOND, rank=rank, world_size=3, exited=True)
        builder.span("wait", 0, MS, kind="collective", pid=100 + rank, attrs=wait)
    builder.samples(490, builder.line(30, "…"), pid=101)
    for pid in (100, 102):
        failed = {"kind": "collective", "pid": pid, "status": "raised", "attrs": wait}
        builder.span("wait", SECOND, 4 * SECOND - MS, builder.line(12, "…"), **failed)
    for rank in range(3):
        add_rank(builder, rank, lambda _: [0, 0, 0], ahead=6 * SECOND, pid=200 + rank)
        builder.manifest.processes[-1].started_ns += 6 * SECOND
        builder.manifest.processes[-1].until_ns += 6 * SECOND
    (found,) = findings(builder.finish())
    assert (found["line"], [each["pid"] for each in found["evidence"]["missing"]]) == (30, [101])


@pytest.mark.parametrize(("seen", "missing"), [([2, 3], [3]), ([2], [0, 1, 3])])
def test_ranks_outside_a_hung_subgroup_are_not_missing(tmp_path, seen, missing):
    builder = Builder(tmp_path)
    gloo = {"backend": "gloo", "operation": "all_reduce"}
    for rank in range(4):
        builder.process(100 + rank, 5 * SECOND, rank=rank, world_size=4, python="3.12.0")
        builder.samples(490, builder.line(30 + rank, "…"), pid=100 + rank)
    for rank in reversed(seen):
        pair = {"phase": "enqueue", "communicator": "1", "group_rank": rank - 2, "group_size": 2}
        own = {"kind": "collective", "pid": 100 + rank}
        enqueue = builder.span("enqueue", 0, US, attrs={**gloo, **pair}, **own)
    wait = {"attrs": {**gloo, "phase": "wait"}, "status": "open", "link": enqueue["id"]}
    builder.span("wait", MS, 4 * SECOND, builder.line(32, "…"), **wait, **own)
    (found,) = findings(builder.finish())
    assert [each["rank"] for each in found["evidence"]["missing"]] == missing


def test_compiles_of_other_frameworks_and_without_a_line(tmp_path):
    builder = recordings.start(tmp_path, duration=2 * SECOND)
    graph, dynamo = builder.line(5, "…"), builder.line(6, "…")
    builder.span("NNGraph::CompileAndInitRuntime", 0, 300 * MS, graph, kind="compile")
    builder.span("torch.compile", 400 * MS, 500 * MS, dynamo, kind="compile")
    builder.span("torch.compile", SECOND, 400 * MS, kind="compile")
    of_torch, of_graph = findings(builder.finish())
    assert (of_graph["line"], "torch" in json.dumps(of_graph).lower()) == (5, False)
    assert "400 ms of compiling has no known line" in of_torch["evidence"]["details"][1]
