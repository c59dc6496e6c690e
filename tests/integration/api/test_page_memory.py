"""Memory on the page, in Chromium."""

from tests.support.leaking import STEP, leaking
from tests.support.page import browser, show  # noqa: F401
from tests.support.recordings import MS


def click_at(timeline, time):
    start, end = timeline.view()
    box = timeline.page.locator("#memory-track").bounding_box()
    timeline.page.mouse.click(
        box["x"] + box["width"] * (time - start) / (end - start), box["y"] + 20
    )


def test_a_click_on_the_track_shows_what_is_live_at_that_moment(show, tmp_path):  # noqa: F811
    timeline = show(leaking(tmp_path / "recording", windows=[range(40, 44)]).finish())
    timeline.page.evaluate("location.hash = 'step=42'")
    timeline.page.wait_for_function("() => document.getElementById('step-number').value === '42'")
    timeline.settle()
    timeline.page.click("#memory-tab")
    timeline.wait_for_text("#memory-key", "tensors up to 11.44 MiB")

    click_at(timeline, 42 * STEP + 55 * MS)
    timeline.wait_for_text("#memory h2 >> nth=0", "11.44 MiB live")
    text = " ".join(timeline.pane().split())
    assert "9.54 MiB train.py:12 y = model(x) 1.91 MiB train.py:20" in text
    assert "before this traced window began" in text and "1.91 MiB aten::mm" in text

    timeline.press("0")
    timeline.settle()
    click_at(timeline, 80 * STEP)
    timeline.wait_for_text("#memory", "not followed at this moment")
