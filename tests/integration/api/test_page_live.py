"""What the page says while a recording grows, when its server is gone, and of keys and tokens."""

import time
from urllib.parse import quote

import pytest

from tests.support.browser import open_timeline, serving
from tests.support.recordings import MS, SECOND, START_NS, model_steps, start, training

pytestmark = pytest.mark.heavy

pytest_plugins = ["tests.support.page"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return training(tmp_path_factory.mktemp("it's here"), seconds=2)


def grow(builder, until):
    process = builder.manifest.processes[0]
    process.until_ns, process.traced_ns = START_NS + until, until
    builder.flush()


def marked_seconds(timeline, seconds):
    """In which seconds of the recording the overview has the colour of a match."""
    timeline.settle()
    shares = timeline.page.evaluate("""() => {
        const canvas = document.getElementById("overview");
        const { data } = canvas.getContext("2d").getImageData(0, 30, canvas.width, 1);
        const isMarked = (x) => data[4 * x] > data[4 * x + 2] + 50;
        return [...Array(canvas.width).keys()].filter(isMarked).map((x) => x / (canvas.width - 8));
    }""")
    return {int(share * seconds) for share in shares}


def test_a_paused_page_stays_true_while_its_recording_grows_and_its_link_is_cut(show, tmp_path):
    builder = start(tmp_path, duration=2 * SECOND)
    builder.manifest.clock_offset_ns = time.time_ns() - time.monotonic_ns()
    builder.span("aten::mm", 1500 * MS, 100 * MS)
    builder.flush()
    timeline = show(tmp_path)
    page = timeline.page
    page.click("#flame-tab")
    timeline.press("l")
    page.fill("#search", "mm")
    timeline.wait_for_text("#found", "1 found")
    builder.span("aten::mm", 8500 * MS, 100 * MS)
    grow(builder, 10 * SECOND)
    timeline.wait_for_text("#found", "2 found")
    assert marked_seconds(timeline, 10) == {1, 8}

    page.route("**/api/v1/**", lambda route: route.abort())
    timeline.wait_for_text("#live", "no connection")
    assert "state is unknown" in timeline.text("#status")
    assert timeline.text("#status code") == f"tracer serve {tmp_path}"
    page.click("#fit")
    (since, until), *_ = timeline.unloaded()
    assert 2 * SECOND <= since < 3 * SECOND and until == 10 * SECOND

    builder.manifest.processes[0].is_root = builder.manifest.processes[0].exited = True
    builder.manifest.processes[0].exit_code = 3
    builder.finish()
    page.unroute("**/api/v1/**")
    timeline.wait_for_text("#status", "exited with status 3")
    assert len(timeline.boxes()) == 2 and not timeline.unloaded()
    assert "tracer serve" not in timeline.text("#status") and page.is_visible("#flame")
    timeline.forget_failed_requests()


def test_a_key_with_nothing_to_do_says_so_and_no_choice_changes_the_tab(show, finished):
    timeline = show(finished)
    page = timeline.page
    timeline.press("0")
    for key, words in {
        "f": "Select a span or a range",
        "m": "Select a span first",
        "Enter": "Search for something",
        "Escape": "nothing to clear",
        "l": "Only a live recording",
        ".": "has no steps",
        "9": "There are only",
        "s": "whole recording is in view",
        "ArrowUp": "nothing above",
        "0": "whole recording is in view",
    }.items():
        page.keyboard.press(key)
        timeline.wait_for_text("#hint", words)
    for _ in range(3):
        timeline.press("n")
    timeline.wait_for_text("#hint", "no later traced window")

    page.click("#findings-tab")
    box = timeline.wait_for_span("aten::linear")
    page.mouse.click(box["x"], box["y"])
    page.wait_for_selector("#details-tab.news")
    assert page.is_visible("#findings")
    page.click("#details-tab")
    timeline.press("m")
    page.wait_for_selector("#table-tab.news")
    assert page.is_visible("#details")


def test_a_wrong_token_is_named_and_a_right_one_works_however_it_was_pasted(browser, finished):
    with serving(finished) as url, open_timeline(f"{url}x", browser) as timeline:
        page, bare = timeline.page, url.split("#")[0]
        timeline.wait_for_text("#login-problem", "The token is wrong")
        for pasted, words in (("secret2", "That token is wrong"), ("sécret", "only ASCII")):
            page.fill("#token", pasted)
            page.keyboard.press("Enter")
            timeline.wait_for_text("#login-problem", words)
        for pasted in ("“secret”", f"‘{url}’\u200b", ' "Bearer secret"'):
            page.fill("#token", pasted)
            page.keyboard.press("Enter")
            page.wait_for_selector("#login", state="hidden")
            page.evaluate("sessionStorage.setItem('token', 'old')")
            page.reload()
            timeline.wait_for_text("#login-problem", "The token is wrong")
        page.goto(f"{bare}#token=secret{quote('”')}")
        assert timeline.boxes() and page.is_hidden("#problem")
        timeline.forget_failed_requests()


def test_the_table_of_lines_fits_1280_pixels_and_every_control_760(show, tmp_path):
    builder = model_steps(start(tmp_path, duration=90 * MS))
    file = "/job/a_long_name_for_a_training_script.py"
    stack = builder.stack((file, 120, "Trainer.run_one_epoch", "loss = criterion(logits) + " * 6))
    for tid, state in enumerate(("running", "gil", "runnable", "blocked"), 1):
        builder.samples(8, stack, state, tid=tid)
    builder.step(0, 0, 40 * MS, traced=True)
    timeline = show(builder.finish(), viewport={"width": 1280, "height": 720})
    page = timeline.page
    timeline.pane("table")
    page.click("#table .choices >> text=Line")
    timeline.wait_for_text("#table", "criterion")
    outside = """selector => [...document.querySelectorAll(selector)]
        .filter((node) => node.checkVisibility() && node.getBoundingClientRect().right > innerWidth)
        .map((node) => node.textContent)"""
    assert page.evaluate(outside, "#table :is(th, td)") == []

    timeline.click(timeline.wait_for_span("aten::linear"))
    timeline.press("m")
    page.set_viewport_size({"width": 760, "height": 720})
    for tab in ("table", "flame"):
        timeline.pane(tab)
        assert page.evaluate(outside, ":is(header, #tab-bar, .tools) :is(button, input)") == []
