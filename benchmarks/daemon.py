"""A daemon with many targets, scraped and looked at meanwhile."""

import contextlib
import itertools
import mmap
import os
import re
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.support import progress, table
from tests.support.daemons import Daemon, marker, rule
from tests.support.harness import Target, children_of, wait_until

TARGETS, CONTROLS, PAGES = 16, 4, 2
BUDGET, MAX_MEGABYTES, MAX_SCRAPE_S = 0.02, 400, 0.2
MAX_GROWTH = 0.05  # from the third fifth of the run to the last
# Tracing every call would cost each about twice its budget, and all of them fit on one core.
STEPS_PER_SECOND = 60


def daemon(options):
    word, seconds = marker(), 60 * options.minutes
    with contextlib.ExitStack() as cleanup:
        words = [f"{word}-{number:02}" for number in range(TARGETS + CONTROLS)]
        command = [sys.executable, "-m", "benchmarks.daemon_job", "-" * len(words[0])]
        jobs = cleanup.enter_context(contextlib.closing(Target(command)))
        pids = [jobs.start(each, STEPS_PER_SECOND) for each in words]
        rules = "".join(rule(f"job{n}", command=words[n]) for n in range(TARGETS))
        service = cleanup.enter_context(contextlib.closing(Daemon(rules))).start()
        entries = [service.wait_for(pid) for pid in pids[:TARGETS]]
        progress(f"{TARGETS} targets are live; watching for {seconds:g} s")
        done, clients = threading.Event(), cleanup.enter_context(ThreadPoolExecutor(PAGES + 1))
        cleanup.callback(done.set)
        scrapes = clients.submit(_scrape, service, done)
        pages = [clients.submit(_browse, service, entries[n::PAGES], done) for n in range(PAGES)]
        before = _marks(service, entries, jobs)
        readings = [_usage(service.process.pid)]
        while time.monotonic() < before[0] + seconds:
            time.sleep(1)
            readings.append(_usage(service.process.pid))
        after = _marks(service, entries, jobs)
        done.set()
        scrapes, pages = scrapes.result(), [each for page in pages for each in page.result()]
        lost = sum(service.ask("show", id=entry["id"])["lost_events"] for entry in entries)
        service.stop()
    table(
        f"A daemon with {TARGETS} targets, for {options.minutes:g} minutes",
        ["Figure", "Measured", "Goal", "Met"],
        [
            *_cost_rows(before, after),
            ["Lost events", f"{lost:,}", "", ""],
            *_usage_rows(readings, after[0] - before[0]),
            _latency_row("Scrape", scrapes, MAX_SCRAPE_S),
            _latency_row("A page's request", pages),
        ],
    )


def _timed(service, path, times, **parameters):
    began = time.perf_counter()
    answer = service.http.get(path, params=parameters).raise_for_status()
    times.append(time.perf_counter() - began)
    return answer


def _scrape(service, done):
    """Far more often than Prometheus would, to have enough for a 99th percentile."""
    service.http.get("/healthz").raise_for_status()
    times = []
    while not done.wait(1):
        assert _timed(service, "/metrics", times).text.count("tracer_") > TARGETS
    return times


def _browse(service, entries, done):
    """What the page asks while it follows a target, and it moves on to the next every 15 s."""
    times, turns = [], itertools.cycle(entries)
    while True:
        entry = next(turns)
        for _ in range(15):
            if done.wait(1):
                return times
            one, now_ns = {"recording": entry["id"]}, time.time_ns()
            _timed(service, "/api/v1/overview", times, **one)
            view = {"start_ns": now_ns - 10 * 10**9, "end_ns": now_ns}
            _timed(service, "/api/v1/timeline", times, **one, **view)
        _timed(service, "/api/v1/hottest-lines", times, **one)
        _timed(service, "/api/v1/targets", times)


def _marks(service, entries, jobs):
    def listed():
        infos = [service.recording(e).process(e["pids"][0]) for e in entries]
        return all(infos) and infos

    infos = wait_until(listed, "every recording names its process")
    return time.monotonic(), infos, jobs.so_far()


def _usage(root):
    """Of it and all below it: CPU seconds, the sum of their resident megabytes, and that sum with
    each page of a library counted once, however many of them map it."""
    seconds = resident = 0
    frames, waiting = [], [root]
    while waiting:
        folder = Path(f"/proc/{waiting.pop()}")
        with contextlib.suppress(OSError, TypeError):  # a helper that has just ended
            ticks = (folder / "stat").read_text().rpartition(") ")[2].split()[11:13]
            seconds += sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            resident += 1024 * int(re.search(r"VmRSS:\s*(\d+)", (folder / "status").read_text())[1])
            frames.append(_library_frames(folder))
            waiting += children_of(folder.name)
    frames = np.concatenate(frames)
    repeated = (len(frames) - len(np.unique(frames))) * mmap.PAGESIZE
    return seconds, resident / 1e6, (resident - repeated) / 1e6


def _library_frames(folder):
    """The numbers of the physical pages that are present in its mappings of files."""
    extents = re.findall(r"^(\w+)-(\w+) [^/\n]*/", (folder / "maps").read_text(), re.MULTILINE)
    pages = [[int(address, 16) // mmap.PAGESIZE for address in extent] for extent in extents]
    with open(folder / "pagemap", "rb") as table:
        raw = b"".join(os.pread(table.fileno(), 8 * (b - a), 8 * a) for a, b in pages)
    entries = np.frombuffer(raw, np.uint64)
    frames = entries[entries >> 63 == 1] & (1 << 55) - 1
    return frames[frames != 0]


def _verdict(value, most, text):
    return [f"under {text}", "yes" if value < most else "NO"]


def _cost_rows(before, after):
    def shares(field):
        pairs = zip(before[1], after[1], strict=True)
        return [(b[field] - a[field]) / (b["until_ns"] - a["until_ns"]) for a, b in pairs]

    # Independent of the tracer: a job's CPU time beyond what the untraced ones need for its steps.
    work = [(b[0] - a[0], b[1] - a[1]) for a, b in zip(before[2], after[2], strict=True)]
    per_step = statistics.fmean(cpu / steps for steps, cpu in work[TARGETS:])
    extra = [(cpu - steps * per_step) / (after[0] - before[0]) for steps, cpu in work]
    estimate, measured, traced = (
        max(shares("overhead_ns")),
        max(extra[:TARGETS]),
        shares("traced_ns"),
    )
    noise = max(map(abs, extra[TARGETS:]))
    goal = f"{BUDGET:.0%}"
    return [
        ["Worst target's cost, our estimate", f"{estimate:.2%}", *_verdict(estimate, BUDGET, goal)],
        [
            "Worst target's extra CPU time, against untraced twins",
            f"{measured:.2%} (the twins differ by {noise:.2%})",
            *_verdict(measured, BUDGET, goal),
        ],
        ["Share of time traced", f"{min(traced):.0%} to {max(traced):.0%}", "", ""],
    ]


def _usage_rows(readings, seconds):
    cpu, resident, physical = zip(*readings, strict=True)
    fifth = max(len(resident) // 5, 1)
    fifths = [statistics.median(resident[at * fifth :][:fifth]) for at in range(5)]
    growth = fifths[4] / fifths[2] - 1
    return [
        *(
            [title, f"{peak:.0f} MB", *_verdict(peak, MAX_MEGABYTES, f"{MAX_MEGABYTES} MB")]
            for title, peak in (
                ("Peak memory: the sum of its processes' resident sizes", max(resident)),
                ("Peak memory: pages that they share counted once", max(physical)),
            )
        ),
        [
            "Median memory in each fifth of the run",
            ", ".join(f"{each:.0f}" for each in fifths) + " MB",
            *_verdict(growth, MAX_GROWTH, f"{MAX_GROWTH:.0%} more in the last than the third"),
        ],
        ["Its CPU, of one core", f"{(cpu[-1] - cpu[0]) / seconds:.0%}", "", ""],
    ]


def _latency_row(what, times, most_s=None):
    p50, p99 = statistics.median(times), sorted(times)[int(0.99 * len(times))]
    verdict = _verdict(p99, most_s, f"{most_s * 1000:.0f} ms") if most_s else ["", ""]
    measured = f"{p99 * 1000:.0f} ms (median {p50 * 1000:.0f} ms, of {len(times)})"
    return [f"{what}, 99th percentile", measured, *verdict]
