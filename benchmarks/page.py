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

from benchmarks.support import progress, scratch, table
from tests.support.browser import chromium, open_timeline
from tests.support.harness import TRACER, children_of
from tests.support.large_recordings import write_recording
from tests.support.recordings import US

SIZES = (1_000_000, 10_000_000)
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
            "The same, with all selected by name": _one_query(server, "report", match="aten"),
            "Findings": _one_query(server, "findings"),
            "Server's peak memory": f"{server.peak_mb():,.0f} MB",
        }


def measure_every_view(path):
    """With every span selected by name, which costs the most."""
    with contextlib.closing(_Server(path)) as server:
        overview = json.loads(server.get("overview"))
        origin_ns = int(overview["origin_ns"])
        whole = {"start_ns": origin_ns, "end_ns": origin_ns + overview["duration_ns"]}
        asked = {
            f"Table by {by}": ("report", {"by": by}) for by in json.loads(server.get("reports"))
        }
        asked |= {
            "Timeline": ("timeline", whole),
            "GPU lanes": ("devices", whole),
            "Search": ("search", {}),
            "Flame graph": ("flame", {}),
            "Source view": ("source", {"file": "/job/model.py"}),
            "Findings": ("findings", {}),
        }
        for title, (route, parameters) in asked.items():
            took = _one_query(server, route, match="aten", **parameters)
            progress(f"{title}: {took}, {server.peak_mb():,.0f} MB")
            yield [title, took, f"{server.peak_mb():,.0f} MB"]


def page_memory(_options):
    with scratch() as folder:
        path = write_recording(folder / "recording", SIZES[-1], has_everything=True)
        table(
            f"{SIZES[-1]:,} spans with steps, links, kernels and tensors, all selected",
            ["", "Time (server's CPU)", "Server's peak memory so far"],
            list(measure_every_view(path)),
        )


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
