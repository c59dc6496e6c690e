"""Real targets, the real command, and their recordings as `export` gives them."""

import contextlib
import json
import mmap
import os
import queue
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import duckdb

from tests.support import processes
from tests.support.paths import PROGRAMS
from tests.support.processes import TRACER

TIMEOUT_S = 60 * float(os.environ.get("TRACER_TEST_SLOWNESS", 1))
DEMO_PROBE = ("--probe", "libdemo.so:demo::*")


def line_named(program, name):
    lines = (PROGRAMS / program).read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, 1) if re.search(rf"# @{name}\b", line))
    return number


def wait_until(condition, what, pause_s=0.02):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause_s)
    return result


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for children in lists for child in children.read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def changed_code_bytes(pid, name):
    """How many bytes of a mapped file's code differ from the file: the breakpoints."""
    changed = 0
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        extent, rights, offset = line.split()[:3]
        if "x" in rights and name in line:
            start, end = (int(address, 16) for address in extent.split("-"))
            with (
                open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as file,
                open(f"/proc/{pid}/mem", "rb") as memory,
            ):
                original = os.pread(file.fileno(), end - start, int(offset, 16))
                actual = os.pread(memory.fileno(), len(original), start)
            for at in range(0, len(original) if original != actual else 0, mmap.PAGESIZE):
                pages = original[at : at + mmap.PAGESIZE], actual[at : at + mmap.PAGESIZE]
                if pages[0] != pages[1]:
                    changed += sum(a != b for a, b in zip(*pages, strict=True))
    return changed


class Target:
    """A program that uses puppet.py. `target.linear(3)` runs its function of that name."""

    def __init__(self, command, **options):
        self.process = processes.start(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
        )
        self.pid = self.process.pid
        self.own_pid = self.result()

    def tell(self, *call):
        self.process.stdin.write(json.dumps(call, default=str).encode() + b"\n")
        self.process.stdin.flush()

    def result(self):
        line = self.process.stdout.readline()
        assert line, f"the target died with status {self.process.wait()}"
        return json.loads(line)

    def __getattr__(self, name):
        def call(*arguments):
            self.tell(name, *arguments)
            return self.result()

        return call

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.process.stdin.close()


class Recording:
    def __init__(self, path):
        self.path = path

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    def process(self, pid):
        return next((info for info in self.manifest["processes"] if info["pid"] == pid), None)

    def count(self, name):
        """Of the spans written so far."""
        return sum(total["count"] for total in self.manifest["totals"] if total["name"] == name)

    def command(self, name, *arguments):
        """What a reading command prints about it. The command runs in this process."""
        # Imported late, since the benchmarks must not share its libraries' pages.
        from tests.support.recordings import run_tracer

        return run_tracer(name, self.path, *arguments).stdout

    def spans(self, *kinds):
        """In the order that they began."""
        lines = self.command("export", "--format", "jsonl").split("\n")
        spans = map(json.loads, lines[:-1])
        wanted = (span for span in spans if not kinds or span["kind"] in kinds)
        return sorted(wanted, key=lambda span: (span["start_ns"], span["id"]))

    def query(self, sql):
        """Straight on the Parquet files of a finished recording."""
        with duckdb.connect() as database:
            for table in self.path.iterdir():
                if table.is_dir() and any(table.glob("*.parquet")):
                    database.read_parquet(f"{table}/*.parquet").create_view(table.name)
            return database.execute(sql).fetchall()


def tree(spans):
    """Indented names, with the status where it is not `ok`."""
    depths, lines = {}, []
    for span in spans:
        depths[span["id"]] = depth = depths[span["parent"]] + 1 if span["parent"] else 0
        status = "" if span["status"] == "ok" else f" [{span['status']}]"
        lines.append("  " * depth + span["name"] + status)
    return lines


class Tracer:
    """`tracer attach` or `tracer run`, under way."""

    def __init__(self, path, command, *arguments, prefix=(), **options):
        self.recording = Recording(path)
        arguments = [command, "-o", path, "--listen", "off", *arguments]
        self.process = processes.start(
            [*prefix, *TRACER, *arguments],
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.log = ""
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        with self.process.stderr:
            for line in self.process.stderr:
                self.log += line
                self._lines.put(line)
        self._lines.put(None)

    def wait_for_line(self, start):
        while (line := self._lines.get(timeout=TIMEOUT_S)) is not None:
            if line.startswith(start):
                return line
        raise AssertionError(f"no line starts with {start!r} in:\n{self.log}")

    def supervisor(self):
        """Its pid, or None if there is none yet."""
        for pid in children_of(self.process.pid):
            if b"capture.supervisor" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    def finish(self, status=0):
        self.summary = self.process.stdout.read()
        self.process.wait(TIMEOUT_S)
        self._reader.join(TIMEOUT_S)
        assert self.process.returncode == status, self.log
        assert "Traceback" not in self.log, self.log
        return self.recording

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@contextlib.contextmanager
def attached(path, target, *options):
    """A Tracer that sees every call of `target` meanwhile. For fixtures that tests share."""
    arguments = ("attach", "--pid", target.pid, "--budget=off", *options)
    with contextlib.closing(Tracer(path, *arguments)) as tracer:
        tracer.announcement = tracer.wait_for_line("tracing ")
        yield tracer
        tracer.stop()
