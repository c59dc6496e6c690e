"""The page of a real target that exits or is killed, and of a snapshot that grows."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.support.browser import open_timeline
from tests.support.daemons import Daemon
from tests.support.harness import DEMO_PROBE, PROGRAMS, children_of

pytest_plugins = ["tests.support.page"]

SERVED = ("--listen", "127.0.0.1:0")
HIDE = "Object.defineProperty(document, 'hidden', { value: true })"


def spans_figure(timeline):
    return timeline.text("#figures div:has(dt:text-is('spans')) dd")


@pytest.mark.parametrize(
    ("command", "fate"),
    [
        ("run", "exits"),
        pytest.param("run", "is killed", marks=pytest.mark.heavy),
        pytest.param("attach", "exits", marks=pytest.mark.heavy),
        pytest.param("attach", "is killed", marks=pytest.mark.heavy),
    ],
)
def test_the_page_holds_the_end_of_a_job(browser, request, tmp_path, libdemo, command, fate):
    path = tmp_path / "my run's"
    if command == "run":
        words = (*SERVED, *DEMO_PROBE, "--", sys.executable, PROGRAMS / "native_job.py", libdemo)
        start = request.getfixturevalue("start_tracer")
        tracer = start("run", *words, path=path, stdin=subprocess.PIPE)
        announcement, job = tracer.wait_for_line("tracing "), tracer.process
        pid = int(job.stdout.readline())
        assert pid in children_of(job.pid)
    else:
        job = request.getfixturevalue("job").process
        tracer = request.getfixturevalue("attach")(job.pid, *SERVED, path=path)
        announcement, pid = tracer.announcement, job.pid

    def tell(call):
        os.write(job.stdin.fileno(), f"{call}\n".encode())

    with open_timeline("about:blank", browser) as timeline:
        page = timeline.page
        with page.expect_response("**/api/v1/ending"):
            page.goto(re.search(r"http://\S+", announcement)[0])
        timeline.wait_for_text("#live", "live")
        page.click("#table-tab")
        page.evaluate(HIDE)  # so it asks for nothing by itself, as in a tab that nobody looks at
        tell('["call", "leaf", 1, 777]')
        job.stdout.readline()
        if fate == "exits":
            tell('["leave", 3]')
        else:
            os.kill(pid, signal.SIGKILL)
        status = 0 if command == "attach" else 3 if fate == "exits" else 128 + signal.SIGKILL
        recording = tracer.finish(status)

        timeline.wait_for_text("#status", "tracer has ended")
        how = "exited with status 3" if fate == "exits" else "was killed by SIGKILL"
        assert re.match(rf"The job \(python[\d.]*, {pid}\) {how}\.", timeline.text("#status"))
        assert timeline.text("#live") == ("failed" if fate == "exits" else "killed")
        assert shlex.split(timeline.text("#status code")) == ["tracer", "serve", str(path)]
        timeline.wait_for_text("#table tr:has-text('demo::leaf')", "777")
        assert int(spans_figure(timeline).replace(",", "")) >= 777
        timeline.press("0")
        # Calls and collections within one pixel share a box.
        drawn = sum(box["count"] for box in timeline.boxes())
        assert drawn == 777 + len(recording.spans("gc")) and not timeline.unloaded()
        assert page.is_hidden("#follow") and page.is_hidden("#problem")
    assert recording.count("demo::leaf") == 777


@pytest.mark.heavy
def test_a_killed_tracer_is_not_taken_for_the_end_of_the_job(browser, attach, job):
    tracer = attach(job, *SERVED)
    with open_timeline(re.search(r"http://\S+", tracer.announcement)[0], browser) as timeline:
        timeline.wait_for_text("#live", "live")
        tracer.process.kill()
        timeline.wait_for_text("#live", "no connection")
        assert timeline.text("#status").startswith("The job's state is unknown.")
        assert timeline.text("#status code") == f"tracer serve {tracer.recording.path}"
        timeline.forget_failed_requests()


@pytest.mark.heavy
def test_a_snapshot_that_is_opened_at_once_grows_and_says_what_it_is(browser, job):
    with contextlib.closing(Daemon()) as daemon:
        daemon.start().reload('[recorder]\nkeep_after = 600\nstall = "off"')
        daemon.ask("attach", pids=[job.pid], probes=["libdemo.so:demo::*"], budget="off")
        number = daemon.wait_for(job.pid)["id"]
        job.call("leaf", 1, 100)
        kept = daemon.http.post(f"/api/v1/targets/{number}/keep", json={"reason": "Mine."}).json()
        with open_timeline(f"{daemon.ask('url')}&recordings={kept['id']}", browser) as timeline:
            timeline.wait_for_text("#status", "still growing. Cause: Mine.")
            assert timeline.text("#live") == "snapshot"
            timeline.wait_for_text("#recordings option:checked", "(snapshot, ")
            before = int(spans_figure(timeline))
            job.call("leaf", 1, 200)
            timeline.wait_for_text("#figures", str(before + 200))
            job.call("leaf", 1, 300)
            job.process.terminate()
            timeline.wait_for_text("#status", "long. Cause: Mine. The job")
            assert "was killed by SIGTERM" in timeline.text("#status")
            assert int(spans_figure(timeline)) == before + 500
        assert daemon.recording(kept).count("demo::leaf") == 600
        daemon.stop()
