"""The GPUs' lanes on the page, in Chromium."""

import pytest

from tests.support.recordings import HOSTILE
from tests.support.traces import imported, kernel, step, text

pytest_plugins = ["tests.support.page"]


@pytest.mark.heavy
def test_streams_idle_time_and_launches(show, tmp_path):
    events = [*step(), kernel(HOSTILE, 200, 50, correlation=99, stream=9)]
    timeline = show(
        *imported(tmp_path, text(events)).paths, viewport={"width": 1400, "height": 1100}
    )
    runs = {
        (box["stream"], box["label"]["kind"], box["name"]): box for box in timeline.boxes("run")
    }
    assert {key: box["end"] - box["start"] for key, box in runs.items()} == {
        ("", "late", ""): 205_000,
        ("7", "compute", "void ns::gemm<float, Tile>(float*)"): 200_000,
        ("7", "compute", "gemm_backward"): 300_000,
        ("9", "compute", HOSTILE): 50_000,
    }
    backward = runs["7", "compute", "gemm_backward"]
    details = " ".join(timeline.click(backward).split())
    assert "GPU time 300 µs Launched by cudaLaunchKernel Queued for 15.0 µs" in details
    assert "train.py:12" in details
    timeline.settle()
    arrows = timeline.page.evaluate("import('/static/main.js').then(({ scene }) => scene.arrows)")
    (strong,) = (each for each in arrows if each["isStrong"])
    (launch,) = (box for box in timeline.boxes() if box["name"] == "gemm_backward")
    assert abs(strong["from"]["x"] - launch["x"]) < 1
    assert abs(strong["to"]["y"] - strong["from"]["y"] - (backward["y"] - launch["y"])) < 1

    idle = runs["", "late", ""]
    timeline.page.mouse.click(idle["x"], idle["y"])
    timeline.wait_for_text("#details", "the host was late")

    def lit():
        return {box["name"]: box["matches"] for box in timeline.boxes("run") if box["stream"]}

    timeline.page.fill("#search", "Host was LATE")
    timeline.wait_for_text("#found", "1 idle time found")
    assert [box["label"]["kind"] for box in timeline.boxes("run") if box["matches"]] == ["late"]
    timeline.page.fill("#search", "work was queued")
    timeline.wait_for_text("#found", "none found")
    timeline.page.fill("#search", "GEMM_back")
    timeline.wait_for_text("#found", "1")
    assert [name for name, matches in lit().items() if matches] == ["gemm_backward"]
    assert len(lit()) == 3
    timeline.page.click("#open-filters")
    timeline.page.check("[name=onlyMatches]")
    assert list(lit()) == ["gemm_backward"]
    timeline.page.uncheck("#kinds [value=compute]")
    assert [(box["stream"], box["end"] - box["start"]) for box in timeline.boxes("run")] == [
        ("", 205_000)
    ]
