"""Fixtures for the tests of the page."""

import contextlib

import pytest

from tests.support.browser import chromium, open_timeline, serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, monkeypatch):
    # A test flushes only when it has news, and on a loaded host the page takes long to open.
    monkeypatch.setattr("tracer.store.recording._LIVE_WITHIN_NS", 3600 * 10**9)
    with contextlib.ExitStack() as stack:

        def show(*paths, **context):
            url = stack.enter_context(serving(*paths))
            timeline = stack.enter_context(open_timeline(url, browser, **context))
            timeline.settle()
            return timeline

        yield show
