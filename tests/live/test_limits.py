"""Odd and excessive input: the tracer stays bounded, exact, and says what it left out."""

import json
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.harness import PROGRAMS, TRACER, tree, wait_until
from tests.support.pythons import find_python

ODD = "файл 模型 🙂 \"'\\ <b>\n\x1b[31m"


def resident_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def scrape(tracer):
    base, token = re.search(r"(http://[^#]+)#token=(\S+)", tracer.announcement).groups()
    request = urllib.request.Request(f"{base}metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request) as response:
        return response.read()


def compile_c(source, path, *flags, compiler="cc"):
    command = [compiler, *flags, "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def test_odd_names_are_exact_and_harmless(job, attach):
    tracer = attach(job)
    job.oddly_named(f"/{ODD}\udcff.py", ODD, "т\x1b[2J\udcfe")
    recording = tracer.stop()
    (span,) = recording.spans("native")
    assert span["stack"][0]["file"] == f"/{ODD}\\xff.py"
    assert span["stack"][0]["function"] == ODD
    events = json.loads(recording.command("export", "--format", "chrome"))["traceEvents"]
    assert any("т\x1b[2J\\xfe" in event.get("args", {}).get("name", "") for event in events)
    reports = [recording.command("report", "--by", by) for by in ("line", "op", "thread")]
    assert "файл 模型 🙂" in reports[0]
    assert "\x1b" not in "".join([tracer.log, tracer.summary, *reports])


def test_50000_call_sites_and_1000_threads_stay_bounded(job, attach):
    tracer = attach(job, "--listen", "127.0.0.1:0", fresh=True)
    job.many_sites(50_000)
    job.short_threads(1000)
    job.short_threads(1000)  # more than there is room for, unless the dead are freed
    wait_until(lambda: tracer.recording.count("demo::leaf") == 52_000, "all are written")
    assert resident_mb(tracer.process.pid) < 300
    assert scrape(tracer).count(b"\n") < 200
    recording = tracer.stop()
    assert "definitions_lost" not in recording.manifest["counters"]
    ((lines, threads),) = recording.query(
        """select count(distinct line) filter (file = '<sites>'), count(distinct tid)
           from spans join stacks using (stack_id) join frames on frame_id = frame_ids[1]
           where kind = 'native'"""
    )
    assert (lines, threads) == (50_000, 2001)
    assert "threads_untracked" not in recording.manifest["counters"]


def test_threads_beyond_the_limit_are_counted(job, attach):
    tracer = attach(job)
    for _ in range(1030):
        job.start_blocking()
    recording = tracer.stop()
    untracked = recording.manifest["counters"]["threads_untracked"]
    assert untracked >= 1030 - len(recording.spans("native")) > 0


def test_a_glob_takes_only_true_entries_once_each(start_target, attach, tmp_path):
    source = """
        #include <stdlib.h>
        int odd_data = 1;
        long odd_work(long value) { if (__builtin_expect(value < 0, 0)) abort(); return odd_data; }
        long odd_alias(long) __attribute__((alias("odd_work")));
    """
    library = compile_c(source, tmp_path / "libodd.so", "-O2", "-shared", "-fPIC")
    assert b"odd_work.cold" in library.read_bytes()
    job = start_target(sys.executable, PROGRAMS / "native_job.py", library)
    tracer = attach(job, probe=("--probe", "libodd:odd_*"))
    assert job.call("odd_alias", 1, 3) == 1
    assert ": 1 function," in tracer.announcement
    assert len(tracer.stop().spans("native")) == 3


def test_a_glob_that_matches_too_much_is_refused_with_the_count(start_target, tmp_path):
    source = "".join(
        f".globl f{n}\n.type f{n},@function\nf{n}: ret\n.size f{n},1\n" for n in range(100_000)
    )
    library = tmp_path / "libhuge.so"
    command = ["cc", "-shared", "-Wl,-z,noexecstack", "-x", "assembler", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    job = start_target(sys.executable, PROGRAMS / "native_job.py", library)
    arguments = ["attach", "--pid", str(job.pid), "--probe", "libhuge.so:f*", "--listen", "off"]
    result = processes.run([*TRACER, *arguments], cwd=tmp_path)
    assert result.returncode == 1
    assert re.search(r"100,?00\d functions", result.stderr), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["libhuge.so"]


NOT_PYTHON = """
    #include <stdio.h>
    __attribute__((noipa)) int work(int value) { return value + 1; }
    int main(void) {
        do printf("%d\\n", work(0)), fflush(stdout); while (scanf("%*s") != EOF);
    }
"""


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_program_that_is_not_python_gets_native_spans(compiler, start_target, attach, tmp_path):
    if not shutil.which(compiler):
        pytest.skip("needs musl-gcc: apt install musl-tools")
    job = start_target(compile_c(NOT_PYTHON, tmp_path / "plain", "-O2", compiler=compiler))
    tracer = attach(job, probe=("--probe", "plain:work"))
    job.anything()
    (span,) = tracer.stop().spans("native")
    assert (span["name"], span["stack"]) == ("work", [])
    assert tracer.log.count("Python lines are missing") == 1


def test_an_unsupported_python_gets_native_spans(start_job, attach):
    if not (python := find_python("3.8")):
        pytest.skip("needs Python 3.8: micromamba create -p .pythons/3.8 -c conda-forge python=3.8")
    job = start_job(python)
    tracer = attach(job)
    job.call("leaf")
    (span,) = tracer.stop().spans("native")
    assert (span["name"], span["stack"]) == ("demo::leaf", [])
    assert tracer.log.count("Python lines are missing") == 1


@pytest.mark.heavy
def test_max_disk_drops_the_oldest_and_says_so(job, attach):
    tracer = attach(job, "--max-disk", "2MB")
    job.start_calling("many", 1000, 0.002)
    wait_until(lambda: tracer.recording.manifest["dropped_before_ns"], "segments are dropped")
    job.stop_calling()
    job.call("branch")
    recording = tracer.stop()
    assert sum(file.stat().st_size for file in recording.path.rglob("*.*")) <= 2_000_000
    assert "--max-disk" in tracer.summary
    newest = recording.query("select name from spans order by end_ns desc limit 1")
    assert newest == [("demo::branch",)]


@pytest.mark.heavy
def test_a_full_disk_ends_tracing_with_a_message(job, attach, tmp_path, request):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", disk], check=True))
    tracer = attach(job, path=disk / "recording")
    job.call("branch")
    wait_until(lambda: tracer.recording.count("demo::branch"), "a segment is closed")
    job.start_calling("many", 1000, 0.002)
    recording = tracer.finish(1)
    assert "No space left" in tracer.log
    assert job.stop_calling() > 0
    assert tree(recording.spans("native"))[0] == "demo::branch"


def test_a_stalled_http_client_holds_nothing_up(job, attach):
    tracer = attach(job, "--listen", "127.0.0.1:0")
    port = int(re.search(r"127.0.0.1:(\d+)", tracer.announcement)[1])
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"GET /metrics HTTP/1.1\r\nHost: 127.")
        job.call("branch")
        wait_until(lambda: b'name="demo::branch"' in scrape(tracer), "the metrics show the call")
        assert len(tracer.stop().spans("native")) == 3
