"""Fixtures for the tests of the page."""

import contextlib
import threading

import pytest

from tests.browser import chromium, open_timeline
from tracer.api.launch import login_url, open_listener
from tracer.api.server import create_server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextlib.contextmanager
def serving(*paths, service=None):
    with open_listener("127.0.0.1:0") as listener:
        url = login_url(listener, "secret")
        server = create_server(service or list(paths), listener, "secret")
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def show(browser):
    with contextlib.ExitStack() as stack:

        def show(*paths, **context):
            url = stack.enter_context(serving(*paths))
            timeline = stack.enter_context(open_timeline(url, browser, **context))
            timeline.settle()
            return timeline

        yield show


def colour_at(timeline, box):
    return tuple(
        timeline.page.evaluate(
            """({ x, y }) => {
                const canvas = document.getElementById("timeline");
                const top = canvas.getBoundingClientRect().top;
                return [...canvas.getContext("2d").getImageData(x, y - top, 1, 1).data];
            }""",
            {"x": box["x"] + box["width"] / 4, "y": box["y"]},
        )
    )
