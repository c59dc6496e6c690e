"""The daemon as root runs it: rules, budgets, the flight recorder, and what it survives."""

import contextlib
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.browser import open_timeline
from tests.support.daemons import Daemon, as_user, made_up_user, marker, rule
from tests.support.harness import (
    PROGRAMS,
    Recording,
    changed_code_bytes,
    is_running,
    line_named,
    wait_until,
)
from tests.support.paths import DOCS
from tracer.daemon.privilege import CAPABILITIES
from tracer.store.schema import TABLES
from tracer.store.segments import segment_name

DEMO = {"probes": ["libdemo.so:demo::*"], "budget": "off"}
PAUSING_JOB = """
import itertools, os, time, torch
weight = torch.ones(4, requires_grad=True)
sgd = torch.optim.SGD([weight])
print(os.getpid(), flush=True)
for step in itertools.count(1):
    weight.sum().backward()
    sgd.step()
    time.sleep(0.02 if step % 60 else 2)
"""


@pytest.fixture(scope="module")
def running():
    with contextlib.closing(Daemon()) as daemon:
        yield daemon.start()
        daemon.stop()


@pytest.fixture
def daemon(running):
    yield running
    running.reload("")
    for entry in running.ask("list"):
        running.ask("remove", id=entry["id"])


@pytest.fixture
def start_marked(start_target, libdemo):
    return lambda word: start_target(sys.executable, PROGRAMS / "native_job.py", libdemo, word)


def trace(daemon, job, **options):
    daemon.ask("attach", pids=[job.pid], **DEMO | options)
    return daemon.wait_for(job.pid)


def calls(recording, name="demo::leaf"):
    return [span for span in recording.spans("native") if span["name"] == name]


def test_targets_share_a_library_and_nothing_else(daemon, start_marked):
    word = marker()
    first, bystander = start_marked(f"{word}-a"), start_marked(marker())
    daemon.reload(rule("a", command=f"{word}-a", **DEMO) + rule("b", command=f"{word}-b", **DEMO))
    second = start_marked(f"{word}-b")  # one was there before its rule, and one comes after
    entries = [daemon.wait_for(job.pid) for job in (first, second)]
    first.call("leaf", 1, 300)
    second.oddly_named("second.py", "only_here", "worker")
    second.call("leaf", 1, 20)
    bystander.call("leaf", 1, 5)
    assert not changed_code_bytes(bystander.pid, "libdemo.so")
    first.close()
    second.close()
    for job in (first, second):
        daemon.wait_for(job.pid, "ended")

    one, other = map(daemon.recording, entries)
    assert len(daemon.ask("list")) == 2
    assert [each.manifest["target"] for each in (one, other)] == ["a", "b"]
    line = line_named("native_job.py", "call")
    assert [(s["pid"], s["stack"][0]["line"]) for s in calls(one)] == [(first.pid, line)] * 300
    assert len(calls(other)) == 21
    for recording, job, own in ((one, first, 0), (other, second, 1)):
        pids = "SELECT pid FROM spans UNION SELECT pid FROM samples UNION SELECT pid FROM threads"
        assert recording.query(pids) == [(job.pid,)]
        named = "SELECT count(DISTINCT file) FROM frames WHERE function = 'only_here'"
        assert recording.query(named) == [(own,)]


@pytest.fixture
def group():
    mounts = re.findall(r"^\S+ (\S+) cgroup2 ", Path("/proc/mounts").read_text(), re.MULTILINE)
    (inner := Path(mounts[0], marker(), "inner")).mkdir(parents=True)
    yield inner.parent
    inner.rmdir()
    inner.parent.rmdir()


def test_rules_by_user_and_by_cgroup(daemon, group, start_target):
    uid = made_up_user()
    daemon.reload(
        rule("both", user=uid, command=marker())
        + rule("user", user=uid)
        + rule("cgroup", cgroup=f"*/{group.name}")
    )
    mine = start_target(*as_user(uid), sys.executable, PROGRAMS / "native_job.py")
    moved = start_target(sys.executable, PROGRAMS / "native_job.py")
    (group / "inner" / "cgroup.procs").write_text(str(moved.pid))
    assert [daemon.wait_for(job.pid)["rule"] for job in (mine, moved)] == ["user", "cgroup"]


def test_children_belong_to_their_parents_target_and_leave_with_it(daemon, start_marked, libdemo):
    job = start_marked(word := marker())
    daemon.reload(rule("job", command=word, **DEMO))
    entry = daemon.wait_for(job.pid)
    worker = job.start_worker("fork", libdemo)  # its command line matches too
    recording = daemon.recording(entry)
    wait_until(lambda: job.use_worker() or recording.count("demo::branch"), "the worker is traced")
    assert [each["processes"] for each in daemon.ask("list")] == [[job.pid, worker]]

    daemon.ask("detach", id=entry["id"])
    for pid in (job.pid, worker):
        wait_until(lambda pid=pid: not changed_code_bytes(pid, "libdemo.so"), "the probes are out")
    job.start_worker("fork", libdemo)
    daemon.wait_for(start_marked(word).pid)  # so the rule has looked since
    assert [each["state"] for each in daemon.ask("list")] == ["ended", "live"]
    job.end_worker()
    job.end_worker()


def test_reloading_changes_budgets_in_place_and_survives_a_bad_file(daemon, start_marked):
    job = start_marked(word := marker())
    daemon.reload(rule("job", command=word, **DEMO))
    entry = daemon.wait_for(job.pid)
    daemon.reload(rule("job", command=word, **DEMO | {"budget": 5}))
    assert [(e["id"], e["budget_percent"]) for e in daemon.ask("list")] == [(entry["id"], 5)]

    said = daemon.reload('[[rule]]\nname = "job"\nbugdet = 3\n')
    line = daemon.config.read_text().splitlines().index("bugdet = 3") + 1
    assert f"config.toml:{line}: " in said and "old config stays" in said
    daemon.wait_for(start_marked(word).pid)

    daemon.reload("")
    assert {each["reason"] for each in daemon.ask("list")} == {"Its rule was removed."}
    wait_until(lambda: not changed_code_bytes(job.pid, "libdemo.so"), "the probes are out")


def test_a_target_whose_memory_is_followed_takes_no_budget(daemon, job):
    daemon.ask("attach", pids=[job.pid], memory=True, **DEMO)
    refused = daemon.command("budget", daemon.wait_for(job.pid)["id"], 5)
    assert refused.returncode and "--memory" in refused.stderr


def test_each_target_has_its_own_budget_and_it_can_change(daemon, start_job):
    bounded, exact = start_job(), start_job()
    entry, other = trace(daemon, bounded), trace(daemon, exact)
    recording = daemon.recording(entry)

    def change_budget(value):
        began_ns = time.time_ns()
        assert daemon.command("budget", entry["id"], value).returncode == 0

        def has_switched():  # a gap is written when it ends
            return any(
                gap["name"] == "attaching" and gap["start_ns"] > began_ns
                for gap in recording.spans("gap")
            )

        wait_until(has_switched, "the new budget holds")

    change_budget(2)
    made = 100_000
    for job in (bounded, exact):
        job.call("many_framed", made)
    daemon.ask("detach", id=other["id"])
    whole = daemon.recording(other)
    assert whole.count("demo::framed") + whole.process(exact.pid)["lost_events"] == made
    daemon.ask("settle", id=entry["id"])
    assert recording.count("demo::framed") < made / 2
    assert "budget" in {gap["name"] for gap in recording.spans("gap")}

    change_budget("off")
    bounded.call("descend", 0, 50_000)
    daemon.ask("detach", id=entry["id"])
    assert recording.count("demo::descend") == 50_000


def test_a_second_attach_knows_the_stacks_of_threads_that_slept_through(daemon, job):
    for _ in range(2):
        entry = trace(daemon, job)
        recording = daemon.recording(entry)
        if len(daemon.ask("list")) == 1:
            job.call("leaf")  # so it falls asleep again under our eyes
        wait_until(lambda r=recording: any(r.path.glob("samples/*.parquet")), "it is sampled")
        daemon.ask("detach", id=entry["id"])
    assert recording.query("SELECT DISTINCT doubt FROM samples JOIN stacks USING (stack_id)") == [
        (None,)
    ]


def test_one_bad_target_takes_down_no_other(daemon, start_job):
    good, bad = start_job(), start_job()
    entry, doomed = trace(daemon, good), trace(daemon, bad)
    shutil.rmtree(daemon.recording(doomed).path, ignore_errors=True)
    assert "Cannot write" in daemon.wait_for(bad.pid, "failed")["reason"]
    wait_until(lambda: not changed_code_bytes(bad.pid, "libdemo.so"), "its probes are out")
    refusal = daemon.command("attach", "--pid", bad.pid, "--probe", "libpython*:*", "--probe=py*:*")
    assert refusal.returncode == 1 and "matches" in refusal.stderr, refusal.stderr
    good.call("leaf", 1, 7)
    daemon.ask("detach", id=entry["id"])
    assert len(calls(daemon.recording(entry))) == 7


def test_fetch_copies_every_table(daemon, job, tmp_path):
    entry = trace(daemon, job)
    daemon.ask("detach", id=entry["id"])
    names = [f"{table}/{segment_name(900, 900)}" for table in TABLES]
    for name in names:
        (daemon.recording(entry).path / name).write_text(name)
    assert daemon.command("fetch", entry["id"], "-o", tmp_path / "copy").returncode == 0
    assert [(tmp_path / "copy" / name).read_text() for name in names] == names


def test_the_past_ages_out_but_for_the_windows_that_are_kept(daemon, job, tmp_path):
    daemon.reload('[recorder]\nmax_age = 4\nkeep_before = 2\nkeep_after = 1\nstall = "off"')
    entry = trace(daemon, job)
    recording = daemon.recording(entry)
    job.call("leaf", 1, 3)
    window = daemon.http.post(
        f"/api/v1/targets/{entry['id']}/keep", json={"reason": "Mine."}
    ).json()
    job.call("many_framed", 2)
    wait_until(
        lambda: not any(recording.spans("native")) and recording.count("demo::framed"), "aged"
    )
    assert recording.manifest["dropped_before_ns"]

    assert daemon.command("fetch", window["id"], "-o", tmp_path / "kept").returncode == 0
    kept = Recording(tmp_path / "kept")
    assert [span["name"] for span in kept.spans("native")] == ["demo::leaf"] * 3 + [
        "demo::framed"
    ] * 2
    assert "kept: Mine." in kept.command("report")
    late = daemon.ask("keep", id=entry["id"])
    assert not daemon.recording(late).spans("native")

    daemon.ask("detach", id=entry["id"])
    daemon.reload("[recorder]\nmax_age = 0.1")
    wait_until(lambda: not recording.path.exists(), "the ended recording is removed")
    assert [each["id"] for each in daemon.ask("list")] == [window["id"], late["id"]]


@pytest.mark.heavy
def test_windows_around_a_stall_and_a_fatal_error_are_kept(daemon, start_target):
    daemon.reload("[recorder]\nstall = 2")
    program = (
        "import os, sys, torch; print(os.getpid(), flush=True); input()\n"
        "torch.ones(2).sum(); input()\n"
        "torch.mm(torch.ones(2, 3), torch.ones(2, 3))"
    )
    job = start_target(sys.executable, "-c", program)
    trace(daemon, job, probes=[])
    job.tell()
    assert "made no progress" in daemon.wait_for(job.pid, "kept")["reason"]
    job.tell()
    daemon.wait_for(job.pid, "ended")
    (window,) = (e for e in daemon.entries(job.pid, "kept") if "error" in e["reason"])
    (error,) = daemon.recording(window).spans("error")
    assert "cannot be multiplied" in error["attrs"]["message"]


@pytest.mark.heavy
def test_a_slow_step_is_kept_whole(daemon, start_target):
    daemon.reload("[recorder]\nslow_step = 10\nkeep_before = 0.1\nkeep_after = 0.1")
    job = start_target(sys.executable, "-c", PAUSING_JOB)
    trace(daemon, job, probes=[], budget=2)
    snapshot = daemon.wait_for(job.pid, "kept")
    assert snapshot["reason_code"] == "slow-step"
    index, seconds = re.match(r"Step (\d+) took ([\d.]+) s", snapshot["reason"]).groups()
    kept = daemon.recording(snapshot)
    wait_until(lambda: kept.manifest["ended_ns"], "the snapshot is complete")
    ((duration_ns,),) = kept.query(f"SELECT end_ns - start_ns FROM steps WHERE index = {index}")
    assert duration_ns / 1e9 == pytest.approx(float(seconds), abs=0.001)
    assert duration_ns > 10 * 0.02e9  # a loaded host may hold up a step before the job does


def test_the_api_attaches_changes_and_detaches(daemon, job):
    http = daemon.http
    assert http.get("/api/v1/targets", headers={"Authorization": ""}).status_code == 401
    for route in ("overview", "report", "recordings"):  # with no recording yet
        assert http.get(f"/api/v1/{route}").status_code < 500
    created = http.post("/api/v1/targets", json={"pid": job.pid, **DEMO})
    assert created.status_code == 201, created.text
    number = daemon.wait_for(job.pid)["id"]
    path = f"/api/v1/targets/{number}"
    job.call("forward", 1, 4)
    assert http.patch(path, json={"budget": 7.5}).json()["budget_percent"] == 7.5
    for answer, status in (
        (http.post("/api/v1/targets", json={"pid": job.pid}), 409),
        (http.post("/api/v1/targets", json={"pid": daemon.process.pid}), 409),
        (http.patch(path, json={"budget": 0}), 422),
        (http.post(f"{path}/keep", json={"reason": "\x1b[2J"}), 422),
        (http.get("/api/v1/targets/999999"), 404),
    ):
        assert answer.status_code == status, answer.text
    http.post(f"{path}/keep").raise_for_status()
    assert http.post(f"{path}/detach").json()["state"] == "ended"
    report = http.get("/api/v1/report", params={"recording": number, "by": "op"}).json()
    assert {row["name"]: row["calls"] for row in report["rows"]}["demo::forward"] == 4
    total = r'^tracer_spans_total\{kind="native",name="demo::forward"\} (\d+)'
    assert re.search(total, http.get("/metrics").text, re.MULTILINE)[1] == "4"  # not the kept ones
    assert http.delete(path).status_code == 204
    assert number not in [each["id"] for each in http.get("/api/v1/recordings").json()]


@pytest.mark.heavy
def test_the_page_attaches_changes_keeps_and_detaches(daemon, job):
    with open_timeline(daemon.ask("url")) as timeline:
        page = timeline.page
        page.get_by_label("Pid").fill(str(job.pid))
        page.get_by_role("button", name="Attach", exact=True).click()
        number = daemon.wait_for(job.pid)["id"]
        row = page.locator(f'[data-target="{number}"]')
        row.get_by_label("Budget").select_option("off")
        wait_until(lambda: daemon.ask("show", id=number)["budget_percent"] is None, "it is off")
        row.get_by_role("button", name="Keep").click()
        page.get_by_text(f"snapshot of {number},").wait_for()
        row.get_by_role("button", name="Detach").click()
        daemon.wait_for(job.pid, "ended")
        row.get_by_role("button", name="python").click()
        assert timeline.boxes("sample")


def test_each_process_has_only_the_privilege_that_it_needs(daemon, job):
    def status(pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {name: value.split() for name, _, value in (each.partition(":") for each in lines)}

    entry = trace(daemon, job)
    daemon.http.get("/healthz").raise_for_status()
    needed = sum(1 << bit for bit in CAPABILITIES.values())
    for pid in (daemon.process.pid, daemon.child("supervisor")):
        for tid in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                assert int(status(tid)["CapPrm"][0], 16) & ~needed == 0
                assert status(tid)["NoNewPrivs"] == ["1"]
    server = status(daemon.child("web_child"))
    assert "0" not in server["Uid"] + server["Gid"] and int(server["CapPrm"][0], 16) == 0
    daemon.ask("detach", id=entry["id"])
    for path in (daemon.state / "recordings", *daemon.state.glob("recordings/**/*")):
        found = path.stat()
        assert (found.st_uid, found.st_gid) == (0, int(server["Gid"][0]))
        assert found.st_mode & 0o777 == (0o750 if path.is_dir() else 0o640)
    page = (DOCS / "reference/daemon.md").read_text()
    assert set(re.findall(r"`CAP_(\w+)`", page)) == set(CAPABILITIES)


def test_a_second_daemon_leaves_the_first_alone(daemon):
    second = daemon.command("--config", daemon.config)
    assert second.returncode == 1 and "Another daemon" in second.stderr
    assert daemon.ask("list") == []


@pytest.mark.heavy
def test_rules_attach_again_whichever_process_is_killed(start_marked):
    job = start_marked(word := marker())
    config = rule("job", command=word, source_files=False, **DEMO)
    with contextlib.closing(Daemon(config)) as daemon:

        def record_calls(count):
            recording = daemon.recording(daemon.wait_for(job.pid))
            job.call("leaf", 1, count)
            wait_until(lambda: recording.count("demo::leaf") == count, "they are written")

        daemon.start()
        record_calls(1)
        for name in ("web_child", "supervisor"):
            os.kill(daemon.child(name), signal.SIGKILL)
        daemon.wait_for(job.pid, "ended")
        record_calls(2)
        assert len(daemon.http.get("/api/v1/targets").json()) == 2
        # Which of the later calls it counts depends on how soon it was up.
        counted = re.findall(r'spans_total.*demo::leaf"} (\d+)', daemon.http.get("/metrics").text)
        assert counted in ([], ["1"], ["2"])

        helpers = [daemon.child(name) for name in ("web_child", "supervisor")]
        daemon.process.kill()
        wait_until(lambda: not any(map(is_running, helpers)), "its helpers have ended")
        assert not changed_code_bytes(job.pid, "libdemo.so")
        daemon.start()
        record_calls(3)
        entries = daemon.ask("list")
        assert [each["state"] for each in entries] == ["ended", "interrupted", "live"]
        daemon.stop()
        assert [len(calls(daemon.recording(each))) for each in entries] == [1, 2, 3]
        assert not changed_code_bytes(job.pid, "libdemo.so")
        assert not daemon.socket.exists()
        assert not list(daemon.state.glob("*/*/sources/*"))
