import tracer
from tests.support.recordings import MS, START_NS, US, start
from tracer.analysis.timeline.devices import device_timeline


def lanes(builder, first, last, buckets):
    view = START_NS + first, START_NS + last
    found = tracer.open(builder.finish()).analyze(lambda r: device_timeline(r, *view, buckets))
    return {
        lane.stream: [(*run[:4], found.labels[run[4]].kind) for run in lane.runs]
        for lane in found.lanes
    }


def test_short_runs_and_pauses_merge_and_keep_their_sums(tmp_path):
    builder = start(tmp_path / "r")
    for at in range(0, 100 * MS, 100 * US):
        builder.on_device("k", at, 10 * US)
    found = lanes(builder, 0, 100 * MS, 10)
    assert len(found["7"]) <= 11
    assert [sum(run[at] for run in found["7"]) for at in (2, 3)] == [1000, 10 * MS]
    assert sum(run[3] for run in found[None]) == 999 * 90 * US


def test_a_view_inside_a_pause_has_it_and_a_loss_is_not_idle(tmp_path):
    builder = start(tmp_path / "r")
    for at in (0, 100 * MS):
        builder.on_device("k", at, MS)
    builder.on_device(None, 50 * MS, 5 * MS, kind="lost")
    assert lanes(builder, 40 * MS, 60 * MS, 100) == {
        None: [
            (-39 * MS, 10 * MS, 1, 49 * MS, "idle"),
            (10 * MS, 15 * MS, 1, 5 * MS, "lost"),
            (15 * MS, 60 * MS, 1, 45 * MS, "idle"),
        ]
    }
