"""The timeline on large recordings: its first picture, its view queries and its memory."""

import contextlib
import json
import math
import os
import random
import re
import statistics
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.support import progress, scratch, table
from tests.support.browser import chromium, open_timeline
from tests.support.harness import TRACER, children_of
from tests.support.recordings import MS, PID, START_NS, US, Builder
from tracer.correlate import columns

SIZES = (1_000_000, 10_000_000)
_RANKS = 2
_LAYERS, _LINES = 24, 12
_CALLS_A_FLUSH = 12_000  # of each rank, with four spans each
_CALL_NS = 80 * US
_VIEWS = 200
# Until an element has this text or, with none given, until another span is selected.
_TIME_A_CLICK = """async ([selector, text]) => {
    const { state } = await import("/static/main.js");
    const before = state.selected;
    const isDone = () => selector ? document.querySelector(selector).textContent.includes(text)
                                  : state.selected && state.selected !== before;
    window.answered = new Promise((resolve) => addEventListener("click", ({ timeStamp }) => {
        const look = () =>
            isDone() ? resolve(performance.now() - timeStamp) : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }, { once: true }));
}"""


def write_recording(path, spans):
    """Ranks that call operators four deep, down to a launch, from 288 stacks of 18 frames."""
    builder = Builder(path)
    flushes = math.ceil(spans / (4 * _RANKS * _CALLS_A_FLUSH))
    flush_ns = _CALLS_A_FLUSH * _CALL_NS
    for rank in range(_RANKS):
        builder.process(PID + rank, flushes * flush_ns, rank=rank)
    library = [(f"/venv/site-packages/lib/m{n}.py", n, "call", "call()") for n in range(16)]
    stacks = np.array(
        [
            builder.stack(
                ("/job/model.py", 10 + line, "forward", f"x = self.part{line}(x)"),
                *library,
                ("/job/train.py", 30, "train", "loss = model(batch)"),
                modules=[("", "Model"), (f"layers.{layer}", "Layer")],
            )
            for layer in range(_LAYERS)
            for line in range(_LINES)
        ]
    )
    chance = np.random.default_rng(1)
    for flush in range(flushes):
        for rank in range(_RANKS):
            first = (flush * _RANKS + rank) * _CALLS_A_FLUSH
            builder.writer.append("spans", _calls(chance, first, flush * flush_ns, rank, stacks))
            for at in range(flush * flush_ns, (flush + 1) * flush_ns, 10 * MS):
                builder.samples(1, int(chance.choice(stacks)), start=at, pid=PID + rank, rank=rank)
        builder.flush()
    return builder.finish()


def _calls(chance, first, from_ns, rank, stacks):
    count = 4 * _CALLS_A_FLUSH
    call, depth = np.arange(count) // 4, 3 - np.arange(count) % 4  # children come first
    lengths = chance.integers(10 * US, 70 * US, _CALLS_A_FLUSH)[call]
    start_ns = START_NS + from_ns + call * _CALL_NS + chance.integers(0, 500, count) + depth * US
    length_ns = lengths - 2 * US * depth
    ids = 4 * (first + call) + depth + 1
    stack = (first + call) // 3 % len(stacks)
    is_launch = (depth == 3).astype(int)
    shapes = [json.dumps({"shapes": [[64, size]], "dtypes": ["float32"]}) for size in range(50)]
    streams = [json.dumps({"stream": stream, "grid": [8, 1, 1]}) for stream in (0, 7)]
    same = np.zeros(count, int)
    values = {
        "id": ids,
        "parent": columns.ids(np.where(depth > 0, ids - 1, 0)),
        "host": columns.texts(["node-a"], same),
        "pid": same + PID + rank,
        "tid": same + PID + rank,
        "rank": same + rank,
        "depth": depth,
        "kind": columns.texts(["op", "launch"], is_launch),
        "name": columns.texts([f"aten::op{n}" for n in range(200)], 4 * (call % 50) + depth),
        "start_ns": start_ns,
        "end_ns": start_ns + length_ns,
        "self_ns": np.where(is_launch, length_ns, 2 * US),
        "first_on_stack": pa.array(depth == 0),
        "status": columns.texts(["ok"], same),
        "stack_id": stacks[stack],
        "attrs": columns.texts(streams + shapes, np.where(is_launch, call % 2, 2 + call % 50)),
    }
    return columns.batch("spans", count, values)


class _Server:
    def __init__(self, path):
        command = [*TRACER, "serve", path, "--listen", "127.0.0.1:0"]
        self._process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.url = next(m[0] for line in self._process.stdout if (m := re.search(r"http\S+", line)))
        self._root, _, self._token = self.url.partition("#token=")
        self.get("recordings")

    def get(self, route, **parameters):
        address = f"{self._root}api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        request = urllib.request.Request(address, None, {"Authorization": f"Bearer {self._token}"})
        with urllib.request.urlopen(request) as response:
            return response.read()

    def timed(self, action):
        """Seconds of the clock, and of the server's CPU."""
        began, cpu_before = time.perf_counter(), self._cpu_s()
        action()
        return time.perf_counter() - began, self._cpu_s() - cpu_before

    def peak_mb(self):
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        return sum(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in statuses) * 1024 / 1e6

    def close(self):
        self._process.terminate()
        self._process.communicate()

    def _pids(self):
        return self._process.pid, *children_of(self._process.pid)

    def _cpu_s(self):
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2] for pid in self._pids())
        ticks = sum(int(field) for stat in stats for field in stat.split()[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")


def _first_picture(browser, server):
    """From asking for the page of a server that has read nothing yet, until spans are drawn."""
    with open_timeline("about:blank", browser) as timeline:
        timeline.page.wait_for_timeout(2000)  # Chromium's own start goes on after the tab opens
        _, cpu_s = server.timed(lambda: (timeline.page.goto(server.url), timeline.settle()))
        assert timeline.boxes()
        drawn_ms = timeline.page.evaluate(
            "performance.getEntriesByName('first picture')[0].startTime"
        )
        return drawn_ms / 1000, cpu_s


def _clicks(browser, server):
    """From a click until what it asks for is on the page, once the recording has been read."""
    server.get("overview")
    with open_timeline(server.url, browser) as timeline:
        page = timeline.page
        timeline.wait_for_text("#details h2", "Hottest lines")
        box = timeline.wait_for_span()

        def timed(click, selector, pattern):
            _, cpu_s = server.timed(
                lambda: (
                    page.evaluate(_TIME_A_CLICK, [selector, pattern]),
                    click(),
                    page.evaluate("window.answered"),
                )
            )
            return _words(page.evaluate("window.answered") / 1000, cpu_s)

        def click_row(number):
            return lambda: page.click(f"#table tbody tr >> nth={number} >> button >> nth=0")

        figures = {
            "Click on a span, to its details": timed(
                lambda: page.mouse.click(box["x"], box["y"]), "#details", "Python stack"
            )
        }
        timeline.pane("table")
        figures["Click on a row, to its first match"] = timed(click_row(0), None, None)
        timeline.wait_for_text("#found", " of ")
        timeline.settle()
        figures["Click on a row, to its count"] = timed(click_row(1), "#found", " of ")
        return figures


def _views(server):
    """As the page asks, at random places, from the whole recording down to 100 µs."""
    overview = json.loads(server.get("overview"))
    origin_ns, duration_ns = int(overview["origin_ns"]), overview["duration_ns"]
    chance = random.Random(1)
    for _ in range(_VIEWS):
        length_ns = round(math.exp(chance.uniform(math.log(100 * US), math.log(duration_ns))))
        start_ns = origin_ns + chance.randint(0, duration_ns - length_ns)
        view = {"start_ns": start_ns, "end_ns": start_ns + length_ns}
        yield server.timed(lambda v=view: server.get("timeline", **v, buckets=1400, frames="own"))


def _words(seconds, cpu_s):
    return f"{1000 * seconds:,.0f} ms ({1000 * cpu_s:,.0f})"


def _one_query(server, route, **parameters):
    try:
        return _words(*server.timed(lambda: server.get(route, **parameters)))
    except urllib.error.HTTPError as error:
        return f"failed: {json.load(error)['detail']}"


def measure(browser, path):
    with contextlib.closing(_Server(path)) as server:
        figures = {"First picture, in Chromium": _words(*_first_picture(browser, server))}
        figures |= _clicks(browser, server)
    with contextlib.closing(_Server(path)) as server:
        figures["Reading all of it, once"] = _one_query(server, "overview")
        quantiles = [statistics.quantiles(s, n=100) for s in zip(*_views(server), strict=True)]
        return figures | {
            "View query, median": _words(*(each[49] for each in quantiles)),
            "View query, p95": _words(*(each[94] for each in quantiles)),
            "Search": _one_query(server, "search", match="op17"),
            "Server's peak memory so far": f"{server.peak_mb():,.0f} MB",
            "Flame graph": _one_query(server, "flame"),
            "Source view": _one_query(server, "source", file="/job/model.py"),
            "Table by operator": _one_query(server, "report", by="op"),
            "Table by line": _one_query(server, "report", by="line"),
            "Findings": _one_query(server, "findings"),
            "Server's peak memory": f"{server.peak_mb():,.0f} MB",
        }


def page(_options):
    figures = []
    with chromium() as browser:
        for spans in SIZES:
            with scratch() as folder:
                progress(f"page: {spans:,} spans")
                figures.append(measure(browser, write_recording(folder / "recording", spans)))
    table(
        "The timeline; in brackets, the server's CPU time",
        ["", *(f"{spans:,} spans" for spans in SIZES)],
        [[name, *(column[name] for column in figures)] for name in figures[0]],
    )
