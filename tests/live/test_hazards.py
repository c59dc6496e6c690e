"""Ways in which tracers have hurt their targets, or told them apart wrongly."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.compiled import demo_library
from tests.support.harness import (
    DEMO_PROBE,
    PROGRAMS,
    changed_code_bytes,
    children_of,
    is_running,
    line_named,
    tree,
    wait_until,
)
from tracer.binary.elf.file import ElfFile

JOB = "native_job.py"
BRANCH = ["demo::branch", "  demo::leaf", "  demo::leaf"]
ROUTES = pytest.mark.parametrize("route", ["default", "tracefs"])


def semaphores(pid):
    """Those of Debian's Python, which is not position-independent."""
    with ElfFile(os.open("/usr/bin/python3", os.O_RDONLY), "python3") as elf:
        addresses = [marker.semaphore for marker in elf.markers()]
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return sum(int.from_bytes(os.pread(memory.fileno(), 2, at), "little") for at in addresses)


def breakpoints(pid):
    return sum(changed_code_bytes(pid, name) for name in ("libdemo", "libstdc++", "python3"))


def tracefs_leftovers():
    script = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events"
    events = subprocess.run(["unshare", "-m", "sh", "-c", script], capture_output=True, text=True)
    return {line.split("/")[0] for line in events.stdout.splitlines() if "p:tracer_" in line}


def test_a_target_under_a_strict_seccomp_filter_lives(job, attach):
    job.call("caught")  # the first exception loads the unwinder
    assert job.forbid_other_system_calls() == [0, 0]
    tracer = attach(job)
    job.call("branch")
    job.call("caught")
    job.call("forward")
    assert len(tracer.stop().spans("native")) == 7
    assert job.call("caught") == -1


@pytest.mark.core
@ROUTES
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_killing_the_tracer_under_load_leaves_the_target_as_it_was(
    number, route, start_job, attach, monkeypatch
):
    monkeypatch.setenv("TRACER_ROUTE", route)
    job = start_job("/usr/bin/python3")
    tracer = attach(job)
    supervisor = tracer.supervisor()
    job.start_calling("branch", 1, 0.001)
    assert breakpoints(job.pid) and semaphores(job.pid)
    wait_until(lambda: tracer.recording.count("demo::leaf"), "spans are written")
    tracer.process.send_signal(number)
    recording = tracer.finish(-number if number == signal.SIGKILL else 0)
    wait_until(lambda: not is_running(supervisor), "the supervisor has left")
    assert (breakpoints(job.pid), semaphores(job.pid)) == (0, 0)
    assert job.stop_calling() > 0
    assert recording.spans("native")


@ROUTES
def test_killing_everything_while_it_attaches_leaves_nothing_for_long(
    route, start_job, start_tracer, attach, monkeypatch
):
    monkeypatch.setenv("TRACER_ROUTE", route)
    job = start_job("/usr/bin/python3")
    job.start_calling("branch", 1, 0.001)
    before = tracefs_leftovers()
    probe = ("--probe", "libstdc++:std::*::_M_*")  # enough sites to take a while
    tracer = start_tracer("attach", "--pid", job.pid, "--budget=off", *DEMO_PROBE, *probe)
    wait_until(lambda: semaphores(job.pid), "the first probes are in")
    supervisor = tracer.supervisor()
    os.kill(supervisor, signal.SIGKILL)
    tracer.process.kill()
    wait_until(lambda: not is_running(supervisor), "the supervisor has died")
    wait_until(lambda: (breakpoints(job.pid), semaphores(job.pid)) == (0, 0), "the probes are out")
    assert job.stop_calling() > 0
    if route == "tracefs":
        left = tracefs_leftovers() - before
        assert left
        attach(job).stop()
        assert not left & tracefs_leftovers()


def test_the_supervisors_death_ends_tracing_with_a_message(job, attach):
    tracer = attach(job)
    job.call("branch")
    os.kill(tracer.supervisor(), signal.SIGKILL)
    assert tree(tracer.finish(1).spans("native")) == BRANCH
    assert "holds the probes has died" in tracer.log
    assert breakpoints(job.pid) == 0


@pytest.mark.heavy
def test_what_a_paused_tracer_loses_is_counted_and_shown(job, attach):
    calls = 600_000
    tracer = attach(job)
    tracer.process.send_signal(signal.SIGSTOP)
    assert job.call("many", calls) == calls  # so the target does not wait
    tracer.process.send_signal(signal.SIGCONT)
    recording = tracer.stop()
    lost = recording.process(job.pid)["lost_events"]
    ((recorded,),) = recording.query("select count(*) from spans where kind = 'native'")
    ((in_gaps,),) = recording.query("select sum((attrs->>'lost')::int) from spans")
    assert lost > 0
    assert recorded + lost == calls
    assert in_gaps == lost


@pytest.mark.core
def test_another_process_with_the_same_library_is_untouched(start_job, attach):
    job, bystander = start_job(), start_job()
    tracer = attach(job)
    latecomer = start_job()
    for process in (job, bystander, latecomer):
        process.call("branch")
    assert breakpoints(bystander.pid) == breakpoints(latecomer.pid) == 0
    recording = tracer.stop()
    assert tree(recording.spans("native")) == BRANCH
    pids = recording.query("select pid from spans union select pid from samples")
    assert pids == [(job.pid,)]


def test_two_tracers_on_one_target_are_both_right(job, attach):
    first, second = attach(job), attach(job)
    job.call("branch")
    assert tree(first.stop().spans("native")) == BRANCH
    job.call("branch")
    assert tree(second.stop().spans("native")) == BRANCH * 2


@pytest.mark.core
@pytest.mark.parametrize("ending", ["exit", "kill", "exec", "detach"])
def test_a_call_that_never_ends_is_open(ending, job, attach):
    tracer = attach(job)
    job.start_blocking()
    if ending == "exit":
        job.process.stdin.close()
    elif ending == "kill":
        job.process.kill()
    elif ending == "exec":
        job.tell("become", "/bin/true")
    (span,) = (tracer.stop() if ending == "detach" else tracer.finish()).spans("native")
    assert (span["name"], span["status"]) == ("demo::block", "open")
    assert span["stack"][0]["line"] == line_named(JOB, "block")


def test_tracing_goes_on_after_exec(job, attach, libdemo):
    tracer = attach(job)
    job.call("branch")
    job.become("/usr/bin/python3", PROGRAMS / JOB, libdemo)
    job.start_calling("pause_for", 1000)
    wait_until(lambda: tracer.recording.count("demo::pause_for"), "the new program is traced")
    recording = tracer.stop()
    spans = recording.spans("native")
    assert tree(spans[:3]) == BRANCH
    assert spans[-1]["stack"][0]["line"] == line_named(JOB, "background")
    assert [info["pid"] for info in recording.manifest["processes"]] == [job.pid]


def test_a_reused_pid_is_not_touched(start_target, start_tracer, libdemo, tmp_path):
    """In a pid namespace of our own, where the next pid can be chosen."""
    command = [sys.executable, PROGRAMS / "reused_pid.py", libdemo, tmp_path / "recording"]
    result = subprocess.run(
        ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *command],
        env={**os.environ, "PYTHONPATH": str(PROGRAMS.parent.parent)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["reused", "untouched", "unseen"]


@pytest.mark.parametrize("tracer_is", ["outside", "inside"])
def test_a_container_with_another_file_at_the_same_path(
    tracer_is, start_target, attach, libdemo, tmp_path
):
    for folder in ("lower", "upper", "work", "app"):
        (tmp_path / folder).mkdir()
    shutil.copy(libdemo, tmp_path / "lower")
    shutil.copy(demo_library("-O0"), tmp_path / "app")  # the decoy
    script = (
        "mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work app && "
        'exec "$0" "$1" "$PWD/app/libdemo.so"'
    )
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]
    job = start_target(*container, sys.executable, PROGRAMS / JOB, cwd=tmp_path)
    outer_pid = int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text())
    pid = outer_pid if tracer_is == "outside" else job.own_pid
    enter = ["nsenter", "--target", str(outer_pid), "--pid", "--mount"] * (tracer_is == "inside")
    tracer = attach(pid, prefix=enter)
    job.call("branch")
    job.short_threads(1)
    job.nap(0.2)
    if enter:  # nsenter passes no signal on
        os.kill(children_of(tracer.process.pid)[0], signal.SIGINT)
    recording = tracer.finish() if enter else tracer.stop()
    spans = recording.spans("native")
    assert tree(spans) == [*BRANCH, "demo::leaf"]
    assert {(span["pid"], span["tid"]) for span in spans[:3]} == {(pid, pid)}
    assert 0 < spans[3]["tid"] - pid < (100 if enter else 2**22)
    assert spans[0]["stack"][0]["line"] == line_named(JOB, "call")
    assert (pid, pid) in recording.query("select distinct pid, tid from samples")


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_the_mapped_bytes_of_a_library_are_used(fate, start_target, attach, libdemo, tmp_path):
    copy = Path(shutil.copy(libdemo, tmp_path))
    job = start_target(sys.executable, PROGRAMS / JOB, copy)
    copy.unlink()
    if fate == "replaced":
        shutil.copy("/bin/true", copy)
    tracer = attach(job)
    job.call("branch")
    assert tree(tracer.stop().spans("native")) == BRANCH


def test_names_stay_right_when_the_interpreters_file_is_touched(start_job, attach, tmp_path):
    python = shutil.copy("/usr/bin/python3", tmp_path)
    job = start_job(python)
    tracer = attach(job)
    os.utime(python)
    job.collect_and_import("_sqlite3")  # a new library makes the tracer look again
    flushed = tracer.recording.manifest["updated_ns"]
    wait_until(lambda: tracer.recording.manifest["updated_ns"] > flushed + 2e9, "it has looked")
    job.made_and_freed(50)
    names = [span["stack"][0]["function"] for span in tracer.stop().spans("native")]
    assert names == [f"made_{number:05}" for number in range(50)]


def test_files_that_share_a_build_id_are_told_apart(start_target, attach):
    for level in ("-O2", "-O1"):
        path = demo_library(level, "-Wl,--build-id=0xdeadbeef")
        job = start_target(sys.executable, PROGRAMS / JOB, path)
        tracer = attach(job)
        job.call("branch")
        assert tree(tracer.stop().spans("native")) == BRANCH


@pytest.mark.parametrize("damage", ["truncated", "scrambled"])
def test_a_damaged_library_gets_no_probes(damage, start_target, attach, libdemo, tmp_path):
    """The loader needs no section headers, so the library still runs."""
    content = libdemo.read_bytes()
    headers_at = int.from_bytes(content[0x28:0x30], "little")
    tail = b"" if damage == "truncated" else b"\xff" * (len(content) - headers_at)
    (copy := tmp_path / "libdemo.so").write_bytes(content[:headers_at] + tail)
    job = start_target(sys.executable, PROGRAMS / JOB, copy)
    tracer = attach(job)
    job.call("branch")
    assert changed_code_bytes(job.pid, "libdemo") == 0
    assert tracer.stop().spans("native") == []
    assert "libdemo.so" in tracer.log


def test_code_that_was_patched_in_memory_gets_no_probes(job, attach):
    address = job.address_of("_ZN4demo6escapeEl")
    with open(f"/proc/{job.pid}/mem", "r+b") as memory:
        os.pwrite(memory.fileno(), b"\x90" * 8, address)
    tracer = attach(job)
    job.call("branch")
    assert tracer.stop().spans("native") == []
    assert "differs from the file" in tracer.log
