"""Steps on the page, in Chromium."""

import time

from tests.support.recordings import MS, SECOND, detailed
from tests.support.stepping import SLOW, STEPS, TRACED, start_of, stepping

pytest_plugins = ["tests.support.page"]


def assert_shows(timeline, index):
    timeline.page.wait_for_function(
        "index => document.getElementById('step-number').value === index", arg=str(index)
    )
    timeline.settle()
    start, end = timeline.view()
    assert start < start_of(index) < start_of(index + 1) < end
    assert end - start < 1.1 * (start_of(index + 1) - start_of(index))


def click_step(timeline, index):
    box = timeline.page.locator("#steps").bounding_box()
    x = box["x"] + (box["width"] - 8) * (index + 0.5) / STEPS
    timeline.page.mouse.click(x, box["y"] + 30)


def test_it_opens_on_a_traced_step_and_a_click_sets_another_beside_a_typical_one(show, tmp_path):
    timeline = show(stepping(tmp_path, ranks=(0, 1)))
    page = timeline.page
    assert_shows(timeline, TRACED[-1])
    assert {box["name"] for box in timeline.boxes()} == {"aten::linear", "aten::mm"}
    assert "p50 100 ms p99 1.00 s" in " ".join(timeline.text("#figures").split())

    click_step(timeline, SLOW)
    assert_shows(timeline, SLOW)
    assert "/job/train.py:36" in {box["name"] for box in timeline.boxes("frame") if box["sampled"]}

    page.click("#step-tab.news")
    page.select_option("#steps-of", label="rank 1")
    timeline.wait_for_text("#step h2 >> nth=0", f"Step {SLOW}, rank 1")
    text = " ".join(timeline.pane().split())
    assert "forward 940 ms 40.0 ms +900 ms" in text and "evaluate(model) 900 ms – +900 ms" in text
    timeline.press(".")
    assert_shows(timeline, SLOW + 1)
    page.wait_for_url(f"**step={SLOW + 1}&*")
    page.reload()
    assert_shows(timeline, SLOW + 1)
    timeline.wait_for_text("#step h2 >> nth=0", f"Step {SLOW + 1}, rank 1")

    page.evaluate("location.hash = 'step=3'")
    assert_shows(timeline, 3)
    page.hover("#steps")
    page.mouse.wheel(0, -400)
    timeline.wait_for_text("#steps-in-view", "zoomed")
    page.fill("#step-number", "99")
    page.keyboard.press("Enter")
    timeline.wait_for_text("#hint", "There is no step 99.")


def test_a_live_page_follows_the_latest_traced_step(show, tmp_path):
    builder = stepping(tmp_path, finish=False)
    builder.manifest.clock_offset_ns = time.time_ns() - time.monotonic_ns()
    builder.flush()
    timeline = show(tmp_path)
    assert_shows(timeline, TRACED[-1])
    builder.step(STEPS, start_of(STEPS), 100 * MS, traced=True)
    builder.span("aten::mm", start_of(STEPS), 90 * MS)
    builder.manifest.processes[0].until_ns += SECOND
    builder.flush()
    assert_shows(timeline, STEPS)
    timeline.wait_for_text("#steps-in-view", f"steps 0 to {STEPS}")
    builder.finish()


def test_a_recording_without_steps_shows_nothing_of_them(show, tmp_path):
    timeline = show(detailed(tmp_path))
    assert not any(map(timeline.page.is_visible, ("#step-strip", "#step-tab")))
    assert "p50" not in timeline.text("#figures")
