"""Three real gloo ranks: their spans, their stacks, a straggler and hangs."""

import contextlib
import json
import os
import shutil
import signal
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.support import processes
from tests.support.findings import findings_of, let_pass, only, place_named, place_of
from tests.support.harness import (
    PROGRAMS,
    TIMEOUT_S,
    TRACER,
    Recording,
    Tracer,
    children_of,
    is_running,
    wait_until,
)
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.distributed.arrivals import match_arrivals
from tracer.analysis.distributed.clocks import compare_clocks
from tracer.analysis.distributed.collectives import collectives_by_rank
from tracer.store.database import Database
from tracer.store.reader import Reader
from tracer.store.segments import segment_name

pytestmark = pytest.mark.heavy

NEWER_TORCH = Path(__file__).parents[2] / ".pythons" / "torch-2.14.1" / "bin" / "python"
ENVIRONMENT = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
LOOPBACK_ONLY = [sys.executable, PROGRAMS / "loopback_only.py"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--master-addr=127.0.0.1"]
MILLISECOND = 10**6


def at(name):
    return place_named("ranks_job.py", name)


class Job:
    def __init__(self, folder):
        self.folder = folder

    def log(self, rank):
        """The rank's pid and time, just before each step's all_reduce."""
        path = self.folder / f"rank{rank}.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return list(map(json.loads, lines))

    def take_steps(self, count):
        goal = len(self.log(0)) + count
        wait_until(lambda: all(len(self.log(rank)) >= goal for rank in range(3)), "it has stepped")

    def order(self, name, text=""):
        (self.folder / name).write_text(text)

    @property
    def pids(self):
        return [self.log(rank)[0][0] for rank in range(3)]

    def hang(self, text=""):
        self.order("hang", text)
        wait_until(lambda: len(list(self.folder.glob("hung*"))) == 3, "it hangs")
        let_pass(self.pids[0], 0.3)


@contextlib.contextmanager
def started(folder, *command):
    with processes.start(command, env=ENVIRONMENT) as launcher:
        job = Job(folder)
        job.pid = launcher.pid
        try:
            job.take_steps(3)
            yield job
        finally:
            ranks = children_of(launcher.pid)
            launcher.kill()
            for pid in filter(is_running, ranks):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def spawned(folder, *arguments):
    return started(folder, sys.executable, PROGRAMS / "ranks_job.py", folder, "spawn", *arguments)


@contextlib.contextmanager
def attached(path, *pids, budget="2"):
    options = [f"--pid={pid}" for pid in pids]
    with contextlib.closing(Tracer(path, "attach", *options, "--budget", budget)) as tracer:
        tracer.wait_for_line("tracing ")
        yield tracer.recording
        tracer.stop()


def stacks(pid, *options):
    command = [*TRACER, "stacks", "--pid", str(pid), *options]
    return processes.run(command, check=True).stdout


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """One job under mp.spawn, met late and under the default budget, in each of its conditions."""
    folder = tmp_path_factory.mktemp("ranks")
    with spawned(folder) as job:
        with attached(folder / "healthy", job.pid) as healthy:
            wait_until(lambda: healthy.count("gloo:all_reduce"), "the tracer keeps up")
            job.order("tour")
            job.take_steps(30)
        job.order("straggle")
        with attached(folder / "straggling", job.pid) as straggling:
            job.take_steps(20)
        job.hang()
        with attached(folder / "hung", job.pid) as hung:
            let_pass(job.pids[0], 2.3)
        standing = stacks(job.pid)
    return SimpleNamespace(
        job=job, healthy=healthy, straggling=straggling, hung=hung, standing=standing
    )


def check_the_tour(recording, job):
    seen = {pid: {} for pid in job.pids}
    spans = recording.spans("collective")
    for span in spans:
        if own := [f for f in span["stack"] if f["file"].endswith("ranks_job.py")]:
            seen[span["pid"]][place_of(own[0]), span["name"]] = span["attrs"]

    def everywhere(line, name, *keys):
        found = [by_place.get((at(line), f"gloo:{name}")) for by_place in seen.values()]
        return [attrs and tuple(attrs.get(key) for key in keys) for attrs in found]

    size = ("bytes", "dtype")
    assert everywhere("broadcast", "broadcast enqueue", *size) == [(120, "int64")] * 3
    assert everywhere("all_gather", "all_gather enqueue", *size) == [(1024, "float32")] * 3
    assert everywhere("backward", "all_reduce enqueue", *size) == [(4 * 65 * 64, "float32")] * 3
    assert everywhere("barrier", "barrier enqueue", *size) == [(None, None)] * 3
    assert everywhere("async_wait", "all_reduce wait", "phase") == [("wait",)] * 3
    assert everywhere("send", "send wait", "operation") == [("send",), None, None]
    assert everywhere("recv", "recv wait", "operation") == [None, ("recv",), None]
    group = ("communicator", "sequence", "group_rank", "group_size", "bytes")
    pair = everywhere("pair", "all_reduce enqueue", *group)
    assert pair == [None, ("1", 1, 0, 2, 14), ("1", 1, 1, 2, 14)]
    numbers = everywhere("async", "all_reduce enqueue", "sequence")
    assert len(set(numbers)) == 1 and numbers[0][0] > 0
    assert all((at("backward"), "DDP gradients wait") in by_place for by_place in seen.values())
    runs = [span for span in spans if span["name"] == "gloo:barrier"]
    enqueues = {span["id"] for span in spans if span["name"] == "gloo:barrier enqueue"}
    assert len(runs) == 3 and {span["link"] for span in runs} == enqueues
    assert all(at("barrier") in map(place_of, span["link_stack"]) for span in runs)
    assert {(span["pid"], span["rank"]) for span in runs} == set(
        zip(job.pids, range(3), strict=True)
    )


def test_every_collective_has_spans_on_its_line(story):
    check_the_tour(story.healthy, story.job)


def test_what_is_matched_is_the_same_step_by_the_ranks_own_logs(story):
    with Database() as database, Reader([story.healthy.path], database) as reader:
        ranks = collectives_by_rank(reader)
        tables = match_arrivals(Scratch(reader))
        matched = reader.rows(
            f"""SELECT list([a.rank, arrived_ns]) FROM {tables.arrivals} a JOIN {tables.calls} c
               ON a.pid = c.pid AND arrived_ns = start_ns AND bytes = 16
               GROUP BY collective"""
        )
    assert [(rank.rank, rank.pid) for rank in ranks] == list(enumerate(story.job.pids))
    assert len(matched) >= 30
    logs = [story.job.log(rank) for rank in range(3)]
    for (arrivals,) in matched:
        steps = [sum(time <= ns + MILLISECOND for _, time in logs[rank]) for rank, ns in arrivals]
        assert len(steps) == 3 and len(set(steps)) == 1


def test_healthy_ranks_have_no_findings(story):
    assert {finding["kind"] for finding in findings_of(story.healthy)} <= {"cpu-starved"}


def check_the_straggler(*recordings):
    found = only(findings_of(*recordings), "straggler")
    assert (found["rank"], place_of(found)) == (1, at("slow"))
    evidence = found["evidence"]
    assert evidence["collective_at"] == at("backward")
    assert evidence["last"] >= 0.4 * evidence["collectives"]  # every other one is DDP's
    assert evidence["typical_late_ns"] > 30 * MILLISECOND


def test_a_straggler(story):
    check_the_straggler(story.straggling)


def check_the_hang(recording, call):
    found = only(findings_of(recording), "hang")
    assert (found["rank"], place_of(found)) == (2, at("stuck"))
    waiting = [(each["rank"], each["call"], each["at"]) for each in found["evidence"]["waiting"]]
    assert waiting == [(0, call, at("backward")), (1, call, at("backward"))]


def test_a_job_that_hung_before_attach(story):
    assert story.hung.spans("collective") == []
    found = only(findings_of(story.hung), "hang")
    assert (found["evidence"]["pid"], place_of(found)) == (story.job.pids[2], at("stuck"))
    waiting = {each["pid"]: each["at"] for each in found["evidence"]["waiting"]}
    assert waiting == dict.fromkeys(story.job.pids[:2], at("backward"))


def test_stacks_groups_the_children_of_mp_spawn(story):
    first, second, odd = story.job.pids
    backward = "model(batch).sum().backward()  # @backward"
    assert story.standing.splitlines()[:2] == [
        f"Rank 2, process {odd}: {at('stuck')}  threading.Event().wait()  # @stuck",
        f"Ranks 0, 1, processes {first}, {second}: {at('backward')}  {backward}",
    ]
    assert "c10d::Reducer::finalize_backward" in story.standing


def test_run_traces_all_that_torchrun_starts_on_the_newer_torch(tmp_path, start_tracer):
    if not NEWER_TORCH.exists():
        pytest.skip("needs torch 2.14.1: run `make test-all`")
    job = Job(tmp_path)
    job.order("tour")
    job.order("straggle")
    command = [NEWER_TORCH, *TORCHRUN, PROGRAMS / "ranks_job.py", tmp_path]
    # The launcher has these from a scheduler, for which they number the hosts.
    environment = {**ENVIRONMENT, "RANK": "0", "WORLD_SIZE": "1"}
    tracer = start_tracer("run", "--", *command, prefix=LOOPBACK_ONLY, env=environment)
    try:
        for rank in range(3):
            wait_until((tmp_path / f"rank{rank}.log").exists, "it has started")
        job.take_steps(40)
    finally:
        job.order("stop")
    recording = tracer.finish()
    launcher = recording.manifest["processes"][0]
    assert "torch.distributed.run" in launcher["command"] and launcher["rank"] is None
    ranks = [(info["rank"], info["world_size"]) for info in map(recording.process, job.pids)]
    assert ranks == [(0, 3), (1, 3), (2, 3)]
    # Two a step but for the last, and those of the tour.
    assert recording.count("gloo:all_reduce enqueue") == 3 * 2 * len(job.log(0)) + 2
    check_the_tour(recording, job)
    check_the_straggler(recording)


def test_attach_and_stacks_on_torchrun_as_it_hangs(tmp_path):
    command = [*LOOPBACK_ONLY, sys.executable, *TORCHRUN, PROGRAMS / "ranks_job.py", tmp_path]
    with started(tmp_path, *command) as job:
        with attached(tmp_path / "hanging", job.pid) as hanging:
            job.take_steps(5)
            job.hang()
            let_pass(job.pids[0], 2.3)
        with attached(tmp_path / "hung", job.pid) as hung:
            let_pass(job.pids[0], 2.3)
        text, documents = stacks(job.pid), json.loads(stacks(job.pid, "--json"))
        alone = json.loads(stacks(job.pid, "--json", "--no-children"))
    check_the_hang(hanging, "DDP's all_reduce")
    check_the_hang(hung, "backward()")
    assert [line.partition(", process")[0] for line in text.splitlines()[:2]] == [
        "Rank 2",
        "Ranks 0, 1",
    ]
    launcher, *ranks = documents
    assert [each["pid"] for each in alone] == [launcher["pid"]] == [job.pid]
    assert [(each["rank"], each["pid"]) for each in ranks] == list(enumerate(job.pids))
    assert ranks[0]["group"] == ranks[1]["group"] != ranks[2]["group"]


def test_a_hang_that_ends_in_gloos_timeout(tmp_path):
    with spawned(tmp_path, "timeout") as job:
        tracer = Tracer(tmp_path / "recording", "attach", "--pid", job.pid)
        with contextlib.closing(tracer):
            tracer.wait_for_line("tracing ")
            job.take_steps(5)
            job.hang("barrier")
            tracer.process.wait(TIMEOUT_S)
            findings = findings_of(tracer.finish())
    (found,) = (each for each in findings if each["kind"] == "hang")
    assert (found["rank"], place_of(found)) == (2, at("stuck"))
    waiting = [(each["rank"], each["call"], each["at"]) for each in found["evidence"]["waiting"]]
    assert waiting == [(0, "DDP's all_reduce", at("backward")), (1, "barrier", at("lonely"))]


def as_if_elsewhere(recording, path, ahead_ns):
    """A copy, as a host with another name and a wrong clock would have written it."""
    shutil.copytree(recording.path, path)
    for segment in path.glob("*/*.parquet"):
        table = pq.read_table(segment)
        for name in {"start_ns", "end_ns", "time_ns"} & set(table.column_names):
            index = table.column_names.index(name)
            table = table.set_column(index, name, pc.add(table[name], ahead_ns))
        pq.write_table(table, segment)
    manifest = recording.manifest | {"host": "elsewhere", "clock_error_ns": None}
    for table, segments in manifest["segments"].items():
        for info in segments:
            written = path / table / segment_name(info["first"], info["last"])
            info["crc32"] = zlib.crc32(written.read_bytes())
    timed = [info for infos in manifest["segments"].values() for info in infos if info["end_ns"]]
    for record in (manifest, *manifest["processes"], *timed):
        for name in {
            "started_ns",
            "ended_ns",
            "until_ns",
            "updated_ns",
            "start_ns",
            "end_ns",
        } & set(record):
            record[name] += ahead_ns
    (path / "manifest.json").write_text(json.dumps(manifest))
    return Recording(path)


def test_recordings_of_two_hosts_with_a_wrong_clock(tmp_path):
    with spawned(tmp_path) as job:
        job.order("straggle")
        first, second, third = job.pids
        with attached(tmp_path / "a", first, second) as a, attached(tmp_path / "b", third) as b:
            job.take_steps(25)
    ahead_ns = 7_000 * MILLISECOND
    b = as_if_elsewhere(b, tmp_path / "moved", ahead_ns)
    with Database() as database, Reader([a.path, b.path], database) as reader:
        _, clock = compare_clocks(reader)
    # Each tracer reads the offset of Unix time for itself, a few microseconds apart.
    own_ns = b.manifest["clock_offset_ns"] - a.manifest["clock_offset_ns"]
    assert abs(clock.ahead_ns - ahead_ns - own_ns) <= clock.uncertainty_ns < 100 * MILLISECOND
    assert "elsewhere is 7.0 s ±" in a.command("report", b.path)
    check_the_straggler(a, b)
