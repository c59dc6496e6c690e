"""Fixtures for the tests of the page. Name it in `pytest_plugins`."""

import contextlib

import pytest

from tests.support.browser import chromium, open_timeline, serving

_running = contextlib.ExitStack()
_browsers = []


@pytest.fixture
def browser():
    """One Chromium for all tests in a row that want it, whatever their files."""
    if not _browsers:
        _browsers.append(_running.enter_context(chromium(light=True)))
        _running.callback(_browsers.clear)
    return _browsers[0]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """Playwright keeps an event loop running in this thread, which other tests must not meet."""
    if nextitem is None or "browser" not in nextitem.fixturenames:
        _running.close()


def pytest_sessionfinish():
    _running.close()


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
