"""A click selects what it counted, and every tab tells of the same selection, in Chromium."""

import shutil

import pytest

from tests.support.browser import open_timeline, serving
from tests.support.recordings import MS, PID, US, start

pytest_plugins = ["tests.support.page"]
pytestmark = pytest.mark.heavy

STEPS, STEP_NS = 20, 10 * MS


def write_job(builder):
    """Each step: a range around two convolutions, `fc` of two models, and an optimizer."""

    def at_line(line, source, *modules):
        return builder.stack(("/job/train.py", line, "train", source), modules=modules)

    opens, update = at_line(61, "with record('forward'):"), at_line(67, "optimizer.step()")
    backward, waits = at_line(66, "loss.backward()"), at_line(70, "time.sleep(1)")
    calls = [
        (name, at_line(line, source, ("", model), (path, "Layer")))
        for name, line, source, model, path in (
            ("aten::conv2d", 62, "net(x)", "Net", "conv1"),
            ("aten::conv2d", 62, "net(x)", "Net", "conv2"),
            ("aten::linear", 62, "net(x)", "Net", "fc"),
            ("aten::linear", 63, "critic(x)", "Critic", "fc"),
        )
    ]
    builder.gap(0, MS, "attaching")
    for at in range(STEP_NS, (STEPS + 1) * STEP_NS, STEP_NS):
        around = builder.span("forward", at, 4 * MS, opens, kind="range")
        around["first_on_stack"] = False
        for index, (name, stack) in enumerate(calls):
            builder.span(name, at + index * MS, 900 * US, stack, inside=around)
        cause = {"kind": "backward", "link_stack_id": calls[2][1]}
        builder.span("AddmmBackward0", at + 4 * MS, 700 * US, backward, **cause)
        around = builder.span("Optimizer.step", at + 5 * MS, 4 * MS, update, kind="range")
        around["first_on_stack"] = False
        for offset in (6, 7):
            builder.span("aten::add_", at + offset * MS, MS // 2, inside=around)[
                "first_on_stack"
            ] = True
    builder.samples(10, waits, "blocked", 250 * MS)
    # More rows than the table loads, each longer than the one with the most calls.
    for number in range(520):
        builder.span(f"rare{number}", number * 600 * US, 500 * US, tid=PID + 1)
        builder.span("tiny", number * 600 * US + 550 * US, 10, tid=PID + 1)
    builder.span("torch", MS, 8 * MS, opens, kind="import")
    for time, delay in ((0, 0), (200, 10), (400, 110)):
        builder.thread(PID, "python", time=time * MS + 1, cpu_delay_ns=delay * MS)
    return builder.finish()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """The page shows the recording together with a copy of it, as with a snapshot."""
    folder = tmp_path_factory.mktemp("selection")
    path = write_job(start(folder / "job", duration=400 * MS))
    copy = shutil.copytree(path, folder / "snapshot")
    with serving(path, copy) as url:
        yield url


@pytest.fixture
def visit(browser, url):
    """Opens the page at an address, or types another into it."""

    def visit(address):
        if timeline.page.url == "about:blank":
            timeline.page.goto(f"{url}&{address}")
        else:
            timeline.page.evaluate("address => location.hash = address", address)
        timeline.page.wait_for_url(lambda url: "recordings=" in url)
        timeline.settle()
        return timeline

    with open_timeline("about:blank", browser) as timeline:
        yield visit


def row(*texts):
    return "#table tbody tr" + "".join(f":has(:text-is('{text}'))" for text in texts)


def cells_of(timeline, *texts):
    timeline.page.wait_for_selector(f"#table[aria-busy=false] {row(*texts)[7:]}")
    titles = timeline.page.locator("#table table >> nth=0 >> th").all_inner_texts()
    values = timeline.page.locator(f"{row(*texts)} td").all_inner_texts()
    return dict(zip((title.strip(" ▲▼↑↓") for title in titles), values, strict=True))


def test_a_row_selects_its_calls_within_the_range_and_back_undoes_each_jump(visit):
    timeline = visit(f"tab=table&range={49 * MS}_{100 * MS}")
    page, before = timeline.page, timeline.view()
    assert cells_of(timeline, "aten::conv2d")["Calls"] == "10"
    page.click(f"{row('aten::conv2d')} button >> nth=0")
    timeline.wait_for_text("#found", "1 of 10")
    timeline.wait_for_text("#table tr.picked", "aten::conv2d")
    timeline.press("Shift+Enter")
    timeline.wait_for_text("#found", "10 of 10")
    lit = [box["start"] for box in timeline.boxes() if box["matches"]]
    assert lit and all(49 * MS <= at < 100 * MS for at in lit)
    page.go_back()
    timeline.wait_for_text("#found", "1 of 10")
    page.go_back()
    page.wait_for_selector(".chip", state="detached")
    assert timeline.view() == pytest.approx(before, abs=1) and page.is_visible("#range")
    page.go_forward()
    timeline.wait_for_text(".chip", "aten::conv2d")
    visit("tab=table")
    assert not page.is_visible("#range") and not page.is_visible(".chip")
    assert not any(box["matches"] for box in timeline.boxes())


def test_a_module_is_that_of_one_model_and_has_the_reports_columns(visit):
    timeline = visit("tab=table&tableBy=module")
    figures = cells_of(timeline, "fc", "Net")
    assert (figures["Op calls"], figures["Forward"], figures["Backward"]) == (
        "20",
        "18.0 ms",
        "14.0 ms",
    )
    assert "Shares are of time in operators. A module includes" in timeline.pane()
    timeline.page.click(f"{row('fc', 'Critic')} button >> nth=0")
    timeline.wait_for_text("#found", "1 of 20")
    assert "train.py:63" in timeline.pane("flame") and "train.py:62" not in timeline.pane()
    timeline.pane("table")
    timeline.page.click(f"{row('fc', 'Net')} button:text-is('14.0 ms')")
    timeline.wait_for_text(".chip", "caused by fc in Net")
    timeline.wait_for_text("#found", " of 20")
    assert {box["name"] for box in timeline.boxes() if box["matches"]} == {"AddmmBackward0"}


def test_a_box_of_the_flame_graph_selects_only_its_own_spans(visit):
    timeline = visit("tab=flame&basis=spans")
    timeline.page.click(".graph div:text-matches('^conv1')")
    timeline.page.click(".graph div:text-is('aten::conv2d')")
    timeline.page.click("text=Show its spans")
    timeline.wait_for_text("#found", "1 of 20")
    timeline.pane("table")
    assert cells_of(timeline, "aten::conv2d")["Calls"] == "20"


def test_a_line_has_one_time_in_the_table_the_flame_graph_and_the_source(visit):
    timeline = visit("tab=table&tableBy=line")
    figures = cells_of(timeline, "train.py:67")
    assert figures["Total"] == figures["Self"] == "20.0 ms"
    timeline.pane("source")
    assert timeline.text(".line:has-text('optimizer.step()')").split()[:4] == ["20.0", "ms"] * 2
    visit("tab=flame&basis=spans&select.kind=op")
    timeline.wait_for_text("#flame .tools", "in the selection")
    visit("tab=flame&basis=spans")
    timeline.wait_for_text(".graph", "ranges, outside")
    # The other box of that line is under the ranges, in the second row.
    timeline.page.click(".graph div[style*='top: 19px']:text-matches('67')")
    timeline.wait_for_text("#flame .tools", "train.py:67 20.0 ms")


def test_sorting_is_of_all_rows_and_neither_copies_gaps_nor_imports_are_among_them(visit):
    timeline = visit("tab=table")
    timeline.wait_for_text("#table .tools", f"{9 * STEPS + 2 * 520 + 1:,} spans")
    assert "tiny" not in timeline.pane() and "The longest of 1 import" in timeline.pane()
    timeline.page.click("#table th:has-text('Calls') button >> nth=0")
    timeline.wait_for_text("#table tbody tr >> nth=0", "tiny")
    assert cells_of(timeline, "tiny")["Calls"] == "520"


def test_delays_and_files_are_those_of_the_range(visit):
    timeline = visit(f"tab=table&tableBy=thread&range={200 * MS}_{300 * MS}")
    assert cells_of(timeline, "python")["CPU delay"] == "50.0 ms"
    timeline.pane("source")
    assert timeline.text(".files button").split() == ["train.py", "50.0", "ms"]


@pytest.mark.parametrize("hiding", ["hidden=range,backward", "query=add_&onlyMatches=true"])
def test_hiding_spans_leaves_the_lines_as_long_as_they_were(visit, hiding):
    def extents(timeline):
        boxes = timeline.boxes("frame")
        return [(box["start"], box["end"]) for box in boxes if box["name"].endswith(":67")]

    view = f"view={20 * MS}_{60 * MS}"
    whole = extents(visit(view))
    timeline = visit(f"{view}&{hiding}")
    assert "Optimizer.step" not in {box["name"] for box in timeline.boxes()}
    assert extents(timeline) == whole and {end - at for at, end in whole} == {4 * MS}


def test_search_finds_a_line_that_opens_a_range_and_one_that_has_only_samples(visit):
    timeline = visit("query=TRAIN.py:61")
    timeline.wait_for_text("#found", f"{STEPS + 1} found")  # its ranges, and the import
    visit("query=Time.Sleep").wait_for_text("#found", "10 samples found")
    assert {box["name"] for box in timeline.boxes("frame") if box["matches"]} == {
        "/job/train.py:70"
    }
    timeline.press("Enter")
    timeline.wait_for_text("#found", "1 of 10 samples")


def test_the_address_holds_a_selected_line(visit):
    timeline = visit(f"view={20 * MS}_{60 * MS}")
    timeline.click(next(box for box in timeline.boxes("frame") if box["name"].endswith(":66")))
    timeline.page.wait_for_url(lambda url: "item=" in url)
    timeline.page.reload()
    timeline.wait_for_text("#details h2 >> nth=0", "train.py:66")
    visit("tab=details").wait_for_text("#details h2 >> nth=0", "Hottest lines")
