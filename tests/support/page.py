"""Fixtures for the tests of the page."""

import contextlib

import pytest

from tests.support.browser import chromium, open_timeline, serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    with contextlib.ExitStack() as stack:

        def show(*paths, **context):
            url = stack.enter_context(serving(*paths))
            timeline = stack.enter_context(open_timeline(url, browser, **context))
            timeline.settle()
            return timeline

        yield show
