"""What the page shows of NVML's readings, and of threads that wait for a GPU."""

from tests.support.page import browser, show  # noqa: F401
from tests.support.recordings import MS, PID, START_NS, start
from tracer.correlate import columns


def test_the_header_has_the_worst_gpu_and_no_figure_that_is_missing(show, tmp_path):  # noqa: F811
    builder = start(tmp_path / "recording")
    line = builder.line(3, "loss.item()")
    for at, state in enumerate(("running", "queue", "device")):
        builder.samples(30, line, state, start=at * 300 * MS)
    known = {"time_ns": START_NS + MS, "host": "node", "pid": PID}
    rows = [
        known | {"gpu": 0, "utilization": 0.9, "throttled": "thermal"},
        known | {"gpu": 1, "utilization": 0.4, "throttled": ""},
        known | {"gpu": 2},
    ]
    builder.writer.append("gpus", columns.rows("gpus", rows))
    timeline = show(builder.finish())
    figures = timeline.page.locator("#figures > div")
    use = figures.filter(has_text="GPU use")
    assert use.locator("dd").inner_text().startswith("40")
    assert "GPU 0 of node: 90" in use.get_attribute("title")
    assert "GPU 2" not in use.get_attribute("title")
    assert "thermal" in figures.filter(has_text="throttled").get_attribute("title")
    assert figures.filter(has_text="GPU memory").count() == 0
    assert "Launches waited 300 ms" in timeline.page.inner_text("#notes")
    assert not timeline.errors
