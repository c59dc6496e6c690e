import time

import pytest

from tests.support.browser import colour_at, open_timeline, serving
from tests.support.recordings import (
    HOSTILE,
    MS,
    SECOND,
    SHAPE_ERROR,
    START_NS,
    US,
    detailed,
    hostile,
    hostile_details,
    start,
    training,
)
from tracer.model.notes import Sentence
from tracer.model.text import printable

pytest_plugins = ["tests.support.page"]


def test_a_budgeted_recording_opens_on_spans_that_explain_themselves(show, tmp_path):
    timeline = show(training(tmp_path, seconds=3))
    assert "4.0%" in timeline.text("#figures")
    timeline.wait_for_text("#details", "out = model(batch)")
    linear = next(box for box in timeline.boxes() if box["name"] == "aten::linear")
    assert linear["width"] > 20
    details = timeline.click(linear)
    for expected in (
        "2.00 ms",
        "float32[64, 512], float32[512, 512]",
        "train.py:31",
        "out = model(batch)",
    ):
        assert expected in details
    assert "aten::linear" in timeline.text("#tooltip")
    assert not any("watchdog" in box["name"] for box in timeline.boxes("frame"))
    timeline.page.click("#open-filters")
    timeline.page.get_by_label("1 idle thread").check()
    timeline.page.click("#open-filters")
    waiting = next(box for box in timeline.boxes("frame") if "watchdog" in box["name"])
    assert waiting["sampled"]
    assert "stop.wait()" in timeline.click(waiting)


def test_jumping_between_windows(show, tmp_path):
    timeline = show(training(tmp_path, seconds=3))
    for key, number in (("p", None), ("p", 1), ("n", 2), ("n", 3), ("n", 3)):
        timeline.press(key)
        if number:
            assert timeline.text("#window-number") == f"window {number} of 3"
            assert timeline.view()[0] == pytest.approx((number - 0.7) * SECOND, abs=10 * MS)


def test_zooming_and_panning(show, tmp_path):
    timeline = show(hostile(tmp_path))
    mouse = timeline.page.mouse
    whole = timeline.view()
    (box,) = timeline.boxes()
    mouse.move(box["x"], box["y"])
    mouse.wheel(0, -500)
    timeline.wait_for_text("#tooltip[hidden]", "<img")  # a change of view hides it
    start, end = timeline.view()
    assert end - start < SECOND / 2
    assert (start + end) / 2 == pytest.approx(500 * MS, abs=MS)
    mouse.down()
    mouse.move(box["x"] - 200, box["y"])
    mouse.up()
    dragged = timeline.view()
    assert dragged[0] > start
    timeline.press("a")
    assert timeline.view()[0] < dragged[0]
    timeline.press("w")
    assert timeline.view()[1] - timeline.view()[0] < end - start
    timeline.press("0")
    assert timeline.view() == whole


def test_nanoseconds_survive(show, tmp_path):
    builder = start(tmp_path)
    builder.span("brief", 700 * MS + 1, 33)
    timeline = show(builder.finish())
    timeline.click(timeline.boxes()[0])
    timeline.press("f")
    (box,) = timeline.boxes()
    assert (box["start"], box["end"]) == (700 * MS + 1, 700 * MS + 34)
    assert box["width"] > 100


def test_doubt_is_drawn(show, tmp_path):
    builder = start(tmp_path, lost_events=12)
    builder.samples(100, None, tid=1)
    for index, status in enumerate(("ok", "raised", "inferred", "open")):
        builder.span("x", index * 200 * MS, 150 * MS, status=status)
    builder.gap(800 * MS, 100 * MS, "lost", lost=12)
    timeline = show(builder.finish())
    spans = timeline.boxes()
    assert len({colour_at(timeline, box) for box in spans}) == 4
    assert "unknown" in timeline.click(spans[2])
    (gap,) = timeline.boxes("gap")
    assert gap["height"] > 80  # across both threads
    assert "12 events lost" in timeline.click(gap)


def test_hostile_names_are_only_text(show, tmp_path):
    timeline = show(hostile(tmp_path / "<b>"))
    details = timeline.click(timeline.wait_for_span(HOSTILE))
    assert details.count(printable(HOSTILE)) >= 5
    assert printable(HOSTILE) in timeline.text("#notes")
    assert timeline.text("#title") == "<b>"
    assert timeline.page.locator("img").count() == 1  # the logo


def test_several_recordings_together_or_one_at_a_time(show, tmp_path):
    timeline = show(training(tmp_path / "a", seconds=1), hostile(tmp_path / "b"))
    assert {box["recording"] for box in timeline.boxes()} == {0, 1}
    timeline.page.select_option("#recordings", label="b")
    (box,) = timeline.boxes()
    assert printable(HOSTILE) in timeline.click(box)


def test_following_a_live_recording(show, tmp_path):
    builder = start(tmp_path)
    builder.manifest.clock_offset_ns = time.time_ns() - time.monotonic_ns()
    builder.span("early", 0, 500 * MS)
    builder.flush()
    timeline = show(tmp_path)
    assert timeline.page.is_visible("#live")
    process = builder.manifest.processes[0]
    process.until_ns, process.traced_ns = START_NS + 60 * SECOND, 60 * SECOND
    builder.span("late", 59 * SECOND, 500 * MS)
    builder.flush()
    timeline.wait_for_text("#figures dd >> nth=0", "2")
    assert [box["name"] for box in timeline.boxes()] == ["late"]
    timeline.press("a")
    assert timeline.page.get_attribute("#follow", "aria-pressed") == "false"


def test_the_theme_follows_the_system_until_it_is_chosen(show, tmp_path):
    timeline = show(hostile(tmp_path), color_scheme="dark")
    (box,) = timeline.boxes()
    dark = colour_at(timeline, box)
    timeline.press("t")
    assert sum(colour_at(timeline, box)) > sum(dark)


def test_the_token_leaves_the_address_bar_and_is_needed(browser, tmp_path):
    with serving(hostile(tmp_path)) as url:
        with open_timeline(url, browser) as timeline:
            timeline.settle()
            assert "secret" not in timeline.page.url
            timeline.page.reload()
            assert timeline.boxes()
        with open_timeline(url.split("#")[0], browser) as timeline:
            timeline.page.fill("#token", url)
            assert "401" in timeline.errors.pop()
            timeline.page.click("#login button")
            assert timeline.boxes() and "secret" not in timeline.page.url


def test_details_tell_the_way_to_the_kernel_and_back_to_the_forward_operator(show, tmp_path):
    timeline = show(detailed(tmp_path))
    details = timeline.click(timeline.wait_for_span("aten::addmm"))
    for expected in ("AutogradCPU → CPU", "wrapper_CPU_addmm in libtorch_cpu.so", "Blas.cpp:9"):
        assert expected in details
    assert "model.py:12" in timeline.click(timeline.wait_for_span("AddmmBackward0"))
    timeline.page.click("#details button.span")
    timeline.wait_for_text("#details h2 >> nth=0", "aten::linear")
    assert "fc (Linear)" in timeline.text("#details")


def test_an_error_has_no_length_and_still_shows(show, tmp_path):
    timeline = show(detailed(tmp_path))
    error = next(box for box in timeline.boxes() if box["name"] == "c10::Error")
    red, green, *_ = colour_at(timeline, error)
    assert error["width"] > 8 and red > 2 * green
    details = timeline.click(error)
    assert SHAPE_ERROR["message"] in details and "torchCheckFail" in details


def test_hostile_attributes_are_only_text(show, tmp_path):
    timeline = show(hostile_details(tmp_path))
    details = [timeline.click(box) for box in timeline.boxes()]
    assert len(details) == 5 and all(printable(HOSTILE) in text for text in details)
    assert timeline.page.locator("img").count() == 1  # the logo


@pytest.mark.parametrize("idle_s", [2, 60])
def test_a_live_target_that_has_gone_idle_opens_on_its_last_spans(show, tmp_path, idle_s):
    builder = start(tmp_path, duration=(1 + idle_s) * SECOND)
    builder.manifest.clock_offset_ns = time.time_ns() - time.monotonic_ns()
    for index in range(50):
        builder.span("aten::linear", SECOND + index * 20 * US, 15 * US)
    builder.flush()
    timeline = show(tmp_path)
    assert [box["count"] for box in timeline.boxes()] == [1] * 50
    builder.manifest.notes.append(Sentence("Still idle."))
    builder.flush()
    timeline.wait_for_text("#notes", "Still idle.")
    assert len(timeline.boxes()) == 50
