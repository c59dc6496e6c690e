"""The routes under /api/v1."""

import shutil

import pytest

from tests.support.recordings import (
    HOSTILE,
    MS,
    PID,
    SECOND,
    START_NS,
    US,
    hostile,
    start,
    training,
)
from tests.support.served import client_for
from tracer.analysis.timeline import view


def get(client, route, **parameters):
    response = client.get(f"/api/v1/{route}", params=parameters)
    assert response.status_code == 200, response.text
    return response.json()


def picture(client, start, end, **parameters):
    return get(client, "timeline", start_ns=START_NS + start, end_ns=START_NS + end, **parameters)


def cells(picture):
    fields = ("depth", "start", "end", "count", "busy", "flags", "id", "label")
    rows = [row for track in picture["tracks"] for row in track["spans"]]
    return [dict(zip(fields, row, strict=True)) for row in rows]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return client_for(training(folder / "training", seconds=3), hostile(folder / "hostile"))


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("/api/v1/timeline?start_ns=5&end_ns=5", 422),
        (f"/api/v1/timeline?start_ns=0&end_ns={2**60}", 422),
        ("/api/v1/timeline?start_ns=0&end_ns=9&buckets=1000000", 422),
        ("/api/v1/timeline?start_ns=0&end_ns=9", 200),
        (f"/api/v1/timeline?start_ns={2**62 - 9}&end_ns={2**62 - 1}", 200),
        ("/api/v1/report?limit=1000000", 422),
        ("/api/v1/overview?recording=-1", 404),
        ("/api/v1/recordings/2/spans/1", 404),
        ("/api/v1/recordings/0/spans/999999", 404),
        (f"/api/v1/recordings/0/stacks/{2**64}", 422),
        ("/static/..%2Fapp.py", 404),
    ],
)
def test_requests_are_bounded(client, route, status):
    assert client.get(route).status_code == status


def test_openapi_declares_the_token(client):
    paths = get(client, "openapi.json")["paths"]
    assert paths["/api/v1/timeline"]["get"]["security"] == [{"HTTPBearer": []}]


def test_recordings_are_listed(client):
    listed = [(r["id"], r["name"], r["state"], r["started_ns"]) for r in get(client, "recordings")]
    assert listed == [
        (0, "training", "finished", str(START_NS)),
        (1, "hostile", "finished", str(START_NS)),
    ]


def test_the_overview_has_tracks_and_windows(client):
    overview = get(client, "overview", recording=0)
    assert [(t["name"], t["lanes"]) for t in overview["tracks"]] == [
        ("python", 2),
        ("pt_loader", 1),
        ("watchdog", 0),
    ]
    assert [start for start, _ in overview["windows"]] == [300 * MS, 1300 * MS, 2300 * MS]
    assert all(35 * MS < end - start <= 40 * MS for start, end in overview["windows"])


def test_a_recording_has_the_same_spans_alone_and_among_others(client):
    together = picture(client, 0, SECOND)
    alone = picture(client, 0, SECOND, recording=1)
    assert [label["name"] for label in alone["labels"]] == [HOSTILE, f"{HOSTILE}:7"]
    assert [len(track["spans"]) for track in together["tracks"] if track["recording"] == 1] == [1]


def test_details_of_a_span(client):
    span = get(client, "recordings/1/spans/1")
    assert (span["name"], span["attrs"]) == (HOSTILE, {HOSTILE: HOSTILE})
    assert span["start_ns"] == str(START_NS + 100 * MS)
    assert span["stack"]["frames"][0]["source"] == HOSTILE


def test_samples_come_as_runs_with_their_stack(tmp_path):
    builder = start(tmp_path)
    stack = builder.line(5, "work()")
    builder.samples(30, stack)
    builder.samples(20, stack, "gil", start=300 * MS)
    builder.samples(10, stack, "gil", start=800 * MS)
    client = client_for(builder.finish())
    runs = picture(client, 0, SECOND)["tracks"][0]["samples"]
    assert [(start // MS, end // MS, state) for start, end, state, *_ in runs] == [
        (0, 300, "running"),
        (300, 500, "gil"),
        (800, 900, "gil"),
    ]
    assert get(client, f"recordings/0/stacks/{runs[0][4]}")["frames"][0]["line"] == 5


@pytest.fixture
def dense(tmp_path):
    builder = start(tmp_path)
    for index in range(5000):
        builder.span("tiny", index * 100 * US, US, status="raised" if index == 777 else "ok")
    builder.span("long", 500 * MS, 400 * MS)
    builder.gap(900 * MS, MS, "lost", lost=12)
    return client_for(builder.finish())


@pytest.mark.parametrize("buckets", [10, 100, 4000])
def test_merging_loses_no_span_and_keeps_long_ones_exact(dense, buckets):
    whole = picture(dense, 0, SECOND, buckets=buckets)
    *merged, long = cells(whole)
    assert len(merged) <= buckets
    assert sum(cell["count"] for cell in merged) == 5000
    assert sum(cell["busy"] for cell in merged) == 5000 * US
    assert sum(cell["flags"] for cell in merged) == 1
    assert (long["start"], long["end"], long["count"]) == (500 * MS, 900 * MS, 1)
    assert [(gap["pid"], gap["reason"], gap["lost"]) for gap in whole["gaps"]] == [
        (PID, "lost", 12)
    ]


def test_a_close_view_is_exact(dense):
    close = cells(picture(dense, 77_700 * US - 1, 77_850 * US))
    assert [(c["start"], c["count"], c["flags"]) for c in close] == [(1, 1, 1), (100_001, 1, 0)]


def test_too_much_is_coarsened_and_then_declared(dense, monkeypatch):
    monkeypatch.setattr(view, "_MAX_ROWS", 100)
    coarsened = picture(dense, 0, SECOND, buckets=1000)
    assert coarsened["complete"]
    assert sum(cell["count"] for cell in cells(coarsened)) == 5001
    monkeypatch.setattr(view, "_MAX_ROWS", 5)
    assert not picture(dense, 0, SECOND, buckets=1000)["complete"]


def test_a_live_recording_is_right_through_compaction(tmp_path):
    builder = start(tmp_path)
    client = client_for(tmp_path)
    assert get(client, "overview")["windows"] == []
    for index in range(10):
        builder.span("aten::add", index * 50 * MS, MS)
        builder.flush()
        assert sum(cell["count"] for cell in cells(picture(client, 0, SECOND))) == index + 1


def test_untraced_time_that_no_span_records_is_still_a_gap(tmp_path):
    builder = start(tmp_path, traced_ns=50 * MS)
    builder.gap(0, 300 * MS)
    builder.flush()
    client = client_for(tmp_path)

    def gaps():
        return [(g["reason"], g["start"], g["end"]) for g in picture(client, 0, SECOND)["gaps"]]

    assert gaps() == [("budget", 0, 300 * MS), ("ongoing", 350 * MS, SECOND)]
    builder.manifest.dropped_before_ns = START_NS + 100 * MS
    builder.finish()
    assert gaps() == [("budget", 0, 300 * MS), ("dropped", 0, 100 * MS)]


def test_a_deleted_recording_is_explained(tmp_path):
    client = client_for(hostile(tmp_path / "rec"))
    shutil.rmtree(tmp_path / "rec")
    response = client.get("/api/v1/overview")
    assert response.status_code == 409
    assert "does not exist" in response.json()["detail"]
    assert get(client, "recordings")[0]["state"] == "unreadable"
    assert client.get("/metrics").status_code == 200
