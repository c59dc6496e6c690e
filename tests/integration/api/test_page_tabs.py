"""The nested picture, search, filters, ranges, the tabs and the address, in Chromium."""

import threading

import pytest
from fastapi import APIRouter, Request

from tests.support.browser import colour_at, open_timeline, serving
from tests.support.recordings import HOSTILE, MS, PID, US, batch, hostile, model_steps, start
from tracer.analysis.reports.by_name import make_report
from tracer.api.app import Service
from tracer.api.routes.targets_model import TargetEntry
from tracer.model.text import printable

pytestmark = pytest.mark.heavy

pytest_plugins = ["tests.support.page"]

MODEL = '"""A\nmodel."""\n' + "\n" * 9 + "    return self.fc(x)\n"


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    builder = start(tmp_path_factory.mktemp("steps"), duration=90 * MS)
    builder.writer.append("sources", batch("sources", [{"file": "/job/model.py", "text": MODEL}]))
    return model_steps(builder).finish()


def named(timeline, name, type_="span"):
    return [box for box in timeline.boxes(type_) if box["name"] == name]


def scene(timeline, field):
    timeline.settle()
    return timeline.page.evaluate(f"import('/static/main.js').then(({{ scene }}) => scene.{field})")


def ruler_y(timeline):
    return timeline.page.locator("#timeline").bounding_box()["y"] + 10


def test_lines_modules_and_operators_nest_and_links_are_arrows(show, steps):
    timeline = show(steps)
    addmm = named(timeline, "aten::addmm")[0]
    above = [
        box
        for box in timeline.boxes("frame") + timeline.boxes()
        if box["start"] <= addmm["start"] and box["end"] >= addmm["end"]
    ]
    assert [box["name"] for box in sorted(above, key=lambda box: box["y"])] == [
        *("/job/train.py:40", "/job/train.py:31", "/job/model.py:12", "Net", "fc"),
        *("aten::linear", "aten::addmm"),
    ]
    assert len(named(timeline, "/job/train.py:31", "frame")) == 3  # one a step
    assert "return self.fc(x)" in timeline.click(named(timeline, "/job/model.py:12", "frame")[0])
    ends = zip(named(timeline, "aten::linear"), named(timeline, "AddmmBackward0"), strict=True)
    assert [(arrow["from"]["x"], arrow["to"]["x"]) for arrow in scene(timeline, "arrows")] == [
        (cause["x"], effect["x"]) for cause, effect in ends
    ]
    timeline.page.mouse.click(60, ruler_y(timeline) + 50)  # the thread's name folds it
    assert not timeline.boxes("frame") and not named(timeline, "aten::addmm")


def test_samples_stand_in_only_where_there_are_no_spans(show, tmp_path):
    builder = start(tmp_path)
    stack = builder.line(5, "work()")
    builder.samples(100, stack)
    builder.span("aten::mm", 400 * MS, 200 * MS, stack)
    timeline = show(builder.finish())
    frames = timeline.boxes("frame")
    assert [(box["start"] // MS, box["end"] // MS, box["sampled"]) for box in frames] == [
        (0, 400, True),
        (400, 600, False),
        (600, 1000, True),
    ]
    assert colour_at(timeline, frames[0]) != colour_at(timeline, frames[1])


def test_search_filters_and_the_address_that_restores_them(show, browser, steps):
    timeline = show(steps)
    page = timeline.page
    timeline.press("/")
    page.keyboard.type("addmm")
    page.keyboard.press("Enter")
    timeline.wait_for_text("#found", "1 of 6")
    timeline.wait_for_text("#details h2 >> nth=0", "aten::addmm")
    page.keyboard.press("Enter")
    timeline.wait_for_text("#details h2 >> nth=0", "AddmmBackward0")
    assert {b["name"] for b in timeline.boxes() if b["matches"]} == {
        "aten::addmm",
        "AddmmBackward0",
    }
    page.click("#open-filters")
    page.get_by_label("range", exact=True).uncheck()
    page.click("#open-filters")
    assert not named(timeline, "Optimizer.step#SGD.step") and named(timeline, "aten::add_")
    timeline.press("w")
    timeline.drag(300, 600, ruler_y(timeline))
    page.click("#table-tab")
    page.wait_for_url(lambda url: "range=" in url and "tab=table" in url)
    assert "secret" not in page.url
    with open_timeline(f"{page.url}&token=secret", browser) as again:
        timeline.wait_for_text("#found", " found")  # in the range, which the selected one is not
        again.wait_for_text("#found", timeline.text("#found"))
        assert again.pane() == timeline.pane()
        assert again.view() == pytest.approx(timeline.view(), abs=1)
        assert [b["id"] for b in again.boxes()] == [b["id"] for b in timeline.boxes()]
        again.pane("details")
        again.wait_for_text("#details h2 >> nth=0", "AddmmBackward0")


def test_a_range_has_totals_in_a_sortable_table_and_a_flame_graph(show, steps):
    timeline = show(steps)
    page = timeline.page
    edges = [scene(timeline, f"x({time})") for time in (9.5 * MS, 29.5 * MS)]
    page.keyboard.down("Shift")
    timeline.drag(*edges, ruler_y(timeline) + 200)
    page.keyboard.up("Shift")
    page.click("#table-tab.news")
    timeline.wait_for_text("#table tr:has-text('aten::linear')", "4.00 ms")
    assert "torch.compile" not in timeline.pane()
    first = "#table tbody tr:first-child td:first-child"
    assert timeline.text(first) == "AddmmBackward0"
    page.click("#table th:has-text('Total') button")
    page.click("#table th:has-text('Total') button")
    assert timeline.text(first) == "aten::t"
    assert "13.4 ms in the range" in timeline.pane("flame")
    page.click(".graph div:text-is('Net')")
    timeline.wait_for_text("#flame .tools", "4.00 ms")
    assert page.locator(".graph div:has-text('loss.backward')").count() == 0


def test_a_span_leads_to_its_source_and_a_line_back_to_its_spans(show, steps):
    timeline = show(steps)
    timeline.click(named(timeline, "aten::linear")[0])
    timeline.page.click("#details dd .place")
    timeline.wait_for_text(".line.chosen", "return self.fc(x)")
    assert timeline.text(".line.chosen").split()[:8] == [
        *["6.00", "ms"] * 2,
        "9.00",
        "ms",
        "3",
        "12",
    ]
    assert timeline.page.locator(".listing .string").all_inner_texts()[-1] == 'model."""'
    for cell, name in (("code", "aten::linear"), (".number:text-is('9.00 ms')", "AddmmBackward0")):
        timeline.page.click(f".line.chosen {cell}")
        timeline.wait_for_text("#found", " of 3")
        assert {b["name"] for b in timeline.boxes() if b["matches"] and not b["depth"]} == {name}
    timeline.page.click(".files button:has-text('train.py')")
    timeline.wait_for_text(".listing", "only these lines")
    assert "loss.backward()" in timeline.pane()


def test_source_that_is_left_out_is_shown_as_such(show, tmp_path):
    builder = start(tmp_path, duration=90 * MS)
    kept = {"file": "/job/model.py", "first_line": 11, "file_lines": 13}
    text = "def forward(self, x):\n    return self.fc(x)"
    builder.writer.append("sources", batch("sources", [{**kept, "text": text}]))
    timeline = show(model_steps(builder).finish())
    timeline.click(named(timeline, "aten::linear")[0])
    timeline.page.click("#details dd .place")
    timeline.wait_for_text(".line.chosen", "return self.fc(x)")
    assert timeline.text(".line.chosen .at") == "12"
    gaps = timeline.page.locator(".left-out code").all_inner_texts()
    assert gaps == ["lines 1–10 left out", "line 13 left out"]
    assert "--source-files" in timeline.pane()


def test_ranks_streams_and_the_details_of_device_calls(show, tmp_path):
    builder = start(tmp_path, rank=1)
    builder.process(PID + 1, rank=0)
    stack = builder.line(3, "y = x.cuda() @ w")
    launch = {"short_name": "gemm", "grid": [8, 4, 1], "shared_bytes": 2048, "graph": "replay"}
    calls = {
        "launch": (launch, ["8 × 4 × 1", "2 KiB", "replay", "stream 0xff"]),
        "memcpy": ({"bytes": 3 << 20, "direction": "host_to_device"}, ["3 MiB", "host to device"]),
        "sync": ({"waits_for": "event"}, ["event"]),
        "collective": ({"operation": "all_reduce", "backend": "nccl"}, ["all_reduce through nccl"]),
    }
    for index, (kind, (attrs, _)) in enumerate(calls.items()):
        builder.span(
            kind, index * 200 * MS, 100 * MS, stack, kind=kind, attrs=attrs | {"stream": 255}
        )
    timeline = show(builder.finish())
    assert scene(timeline, "processes.map(({ process }) => process.rank)") == [0, 1]
    for kind, (_, expected) in calls.items():
        on_thread, on_stream = named(timeline, kind)
        assert on_stream["stream"] == "255" and on_stream["y"] > on_thread["y"]
        details = timeline.click(on_stream)
        assert all(text in details for text in ["Host time", *expected]), details


def test_a_finding_jumps_to_its_evidence(show, tmp_path):
    builder = start(tmp_path)
    stack = builder.line(9, "try: x @ y")
    for at in (300 * MS, 700 * MS):
        raised = builder.span("aten::mm", at, 40 * US, stack, status="raised")
        builder.span(
            "c10::Error", at + US, 0, inside=raised, kind="error", attrs={"message": HOSTILE}
        )
    builder.span("aten::add", 900 * MS, US, stack)
    timeline = show(builder.finish())
    timeline.wait_for_text("#findings-tab .badge", "1")
    assert "train.py:9" in timeline.pane("findings")
    timeline.page.click("text=Show evidence")
    begin, end = timeline.view()
    assert end - begin < 10 * MS and named(timeline, "c10::Error")
    assert timeline.page.locator("img").count() == 1  # the logo
    assert "1 finding in the whole recording" in timeline.pane()  # though that set a range
    timeline.page.click("#clear-range")
    timeline.page.fill("#search", "aten::relu")
    timeline.wait_for_text("#findings", "Outside the selection: 1 finding.")
    assert "train.py:9" not in timeline.pane()


def test_a_total_that_is_no_longer_wanted_does_not_hold_up_the_next(show, tmp_path, monkeypatch):
    began, over = threading.Event(), threading.Event()

    def endless_unless_selected(reader, *arguments, **options):
        while not reader.is_picked and not over.wait(0.02):
            began.set()
            reader.rows("SELECT 1")
        return make_report(reader, *arguments, **options)

    monkeypatch.setattr("tracer.api.engine.make_report", endless_unless_selected)
    builder = start(tmp_path)
    builder.span("aten::mm", MS, MS, builder.line(9, "x @ y"))
    timeline = show(builder.finish())
    try:
        timeline.page.click("#table-tab")
        assert began.wait(60)
        timeline.page.fill("#search", "train.py:9")
        timeline.wait_for_text("#table", "aten::mm")
    finally:
        over.set()


def test_hostile_text_stays_text_in_every_tab_and_in_the_address(show, tmp_path):
    timeline = show(hostile(tmp_path))
    page = timeline.page
    for tab in ("table", "flame", "source"):
        assert printable(HOSTILE) in timeline.pane(tab)
    page.click(".line.leads")
    timeline.wait_for_text("#found", "1 of 1")
    timeline.pane("table")
    for group in page.locator("#table .choices button").all():
        group.click()
        timeline.pane()
    assert page.locator("img").count() == 1  # the logo
    fields = "recordings view range span tab tableBy basis frames hidden shortest line folded"
    page.goto(page.url.split("#")[0] + "#" + "&".join(f"{f}=<img>_-1_NaN" for f in fields.split()))
    assert timeline.boxes() and page.locator("img").count() == 1


def test_a_daemons_recordings_come_and_go(browser, steps):
    visible, targets, daemon_double = {}, [], APIRouter()
    daemon_double.get("/targets")(lambda: targets)

    def recordings(_: Request):
        return visible

    service = Service(recordings, bytes, [daemon_double])
    with serving(service=service) as url, open_timeline("about:blank", browser) as timeline:
        timeline.page.goto(url)
        timeline.page.get_by_text("No targets yet").wait_for()
        assert timeline.page.is_visible("#empty")
        visible[41] = steps
        targets.append(TargetEntry(41, "training", "ended", [7], "0"))
        with timeline.page.expect_response("**/findings?*"):  # or it may be asked of nothing
            timeline.page.click("[data-target='41'] button:text('training')")
        assert "train.py:31" in timeline.click(named(timeline, "aten::linear")[0])
        visible.clear()
        timeline.page.wait_for_selector("#empty")


def test_the_table_of_lines_opens_the_hottest_and_lists_idle_threads_apart(show, tmp_path):
    builder = start(tmp_path)
    fit = ("/venv/site-packages/loop/core.py", 1, "Trainer.fit", None)
    builder.samples(100, builder.stack(fit, ("/job/train.py", 9, "<module>", "trainer.fit()")))
    pool = ("/lib/python3.12/concurrent/futures/thread.py", 81, "_worker", "work_queue.get()")
    builder.samples(100, builder.stack(pool), "blocked", tid=PID + 1)
    timeline = show(builder.finish())
    timeline.pane("table")
    timeline.page.click("#table .choices >> text=Line")
    timeline.wait_for_text("#table", "Idle threads")
    lines, below, idle = timeline.page.locator("#table table").all_inner_texts()
    assert "100%" in lines and "work_queue" not in lines
    assert "Trainer.fit" in below and "work_queue.get()" in idle
    timeline.page.click("#table .choices >> text=Function")
    timeline.wait_for_text("#table tr:has-text('<module>')", "train.py")
