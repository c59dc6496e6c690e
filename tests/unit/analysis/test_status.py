"""How a job ended, and where a window ends while its recording is still open."""

import time
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from tests.support.recordings import MS, PID, SECOND, START_NS, start
from tracer.analysis.timeline.status import status_of
from tracer.api.app import Service, create_app
from tracer.api.server.access import Access
from tracer.model.notes import Snapshot
from tracer.store.manifest import Manifest, SnapshotTimes
from tracer.store.recording import Recording, open_recording


def test_the_ends_are_those_of_the_launcher_and_of_the_ranks_that_failed(tmp_path):
    builder = start(tmp_path, is_root=True, exited=True, exit_code=1)
    rank = {"parent": PID, "exited": True}
    builder.process(2, rank=0, exit_signal=15, **rank)
    builder.process(3, 500 * MS, rank=1, exit_signal=9, out_of_memory=True, **rank)
    builder.process(4, rank=2, exit_code=0, **rank)
    builder.process(5, rank=0, parent=2, exited=True, exit_signal=15)  # a loader's worker
    ends = status_of(open_recording(builder.finish())).ends
    assert [(end.pid, end.exit_code, end.signal, end.out_of_memory) for end in ends] == [
        (PID, 1, None, False),
        (3, None, "SIGKILL", True),
        (2, None, "SIGTERM", False),
    ]


@pytest.mark.parametrize(
    ("path", "word"),
    [("/a/b", "/a/b"), ("/a b;c", "'/a b;c'"), ("/a'\n\udcff", r"$'/a\x27\x0a\xff'")],
)
def test_a_path_is_one_word_of_a_shell(path, word):
    assert status_of(Recording(Path(path), Manifest("", 0, 0, ""))).path_word == word


@pytest.mark.parametrize(("left_s", "is_growing"), [(3600, True), (-3600, False)])
def test_a_snapshot_whose_daemon_died_does_not_grow_for_ever(left_s, is_growing):
    manifest = Manifest("", 0, 0, "", ended_ns=5 * SECOND, notes=[Snapshot("job", "Mine.")])
    manifest.dropped_before_ns = 2 * SECOND
    manifest.snapshot = SnapshotTimes(4 * SECOND, time.time_ns() + left_s * SECOND)
    snapshot = status_of(Recording(Path("kept"), manifest)).snapshot
    assert (snapshot.length_ns, snapshot.is_growing) == (3 * SECOND, is_growing)


@pytest.mark.parametrize(
    ("gap_since_ns", "dropped_before_ns"),
    [(None, None), (START_NS + 200 * MS, None), (START_NS + 200 * MS, START_NS + MS)],
)
def test_a_window_ends_where_the_unwritten_gap_begins(tmp_path, gap_since_ns, dropped_before_ns):
    builder = start(tmp_path, traced_ns=100 * MS, gap_since_ns=gap_since_ns)
    builder.manifest.dropped_before_ns = dropped_before_ns
    builder.gap(0, 100 * MS)
    builder.span("aten::mm", 100 * MS, 100 * MS)
    builder.span("gc", 900 * MS, MS, kind="gc")  # its probe stays in between windows
    builder.flush()
    app = create_app(Service.of([tmp_path]), Access("secret"))
    client = TestClient(app, "http://localhost", headers={"Authorization": "Bearer secret"})
    overview = client.get("/api/v1/overview").json()
    origin = int(overview["origin_ns"]) - START_NS
    assert overview["windows"] == [[100 * MS - origin, 200 * MS - origin]]
    view = {"start_ns": START_NS, "end_ns": START_NS + SECOND}
    gaps = client.get("/api/v1/timeline", params=view).json()["gaps"]
    assert (200 * MS, SECOND, "ongoing") in [(g["start"], g["end"], g["reason"]) for g in gaps]
