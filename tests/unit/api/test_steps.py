"""The routes from which the page draws steps."""

import numpy as np
import pyarrow as pa
import pytest

from tests.support.recordings import MS, PID, START_NS, batch, detailed, start
from tests.support.served import client_for
from tests.support.stepping import SLOW, STEPS, TRACED, stepping
from tracer.store.schema import TABLES


def getter(*paths):
    client = client_for(*paths)

    def get(route, status=200, **parameters):
        response = client.get(f"/api/v1/{route}", params=parameters)
        assert response.status_code == status, response.text
        return response.json()

    return get


def ms(step):
    return (int(step["end_ns"]) - int(step["start_ns"])) // MS


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    return getter(stepping(tmp_path_factory.mktemp("ranks"), ranks=(0, 1)))


def test_a_bar_has_the_longest_the_slowed_and_the_traced_step_of_its_indices(get):
    strip = get("steps", buckets=4)
    assert (strip["first"], strip["last"], strip["median_ns"]) == (0, STEPS - 1, 100 * MS)
    assert (strip["pid"], [each["rank"] for each in strip["processes"]]) == (None, [0, 1])
    assert [(bar["first"], ms(bar["longest"]), bar["shortest_ns"]) for bar in strip["bars"]] == [
        (0, 100, 100 * MS),
        (10, 100, 80 * MS),
        (20, 100, 100 * MS),
        (30, 1000, 100 * MS),
    ]
    for name in ("traced", "left_out"):
        assert [bar[name] and bar[name]["index"] for bar in strip["bars"]] == [*TRACED, None]
    (bar,) = get("steps", first=10, last=10, of_pid=PID)["bars"]
    assert (bar["longest"]["rank"], ms(bar["longest"])) == (0, 80)
    assert get("steps", first=90)["bars"] == get("steps", of_pid=1)["bars"] == []


def test_a_step_is_set_beside_a_typical_one(get):
    answer = get("step", index=SLOW, of_pid=PID + 1)
    stages = [
        {stage: ns // MS for stage, ns in answer[name]["stages_ns"].items() if ns}
        for name in ("times", "typical")
    ]
    assert stages == [{"forward": 940, "backward": 60}, {"forward": 40, "backward": 60}]
    assert [(row["line"], row["ns"] // MS, row["typical_ns"] // MS) for row in answer["lines"]] == [
        (12, 940, 40),
        (36, 900, 0),
        (33, 60, 60),
        (31, 40, 40),
    ]
    assert answer["typical_step"]["index"] == SLOW - 1 and answer["times"]["samples"] == 100


def test_of_all_ranks_the_slowest_is_shown(get):
    answer = get("step", index=10)
    assert answer["step"]["rank"] == 1 and list(map(ms, answer["ranks"])) == [80, 100]
    get("step", 404, index=STEPS)


def test_a_recording_without_steps_has_none_and_gives_way_to_one_with(tmp_path):
    plain = detailed(tmp_path / "plain")
    get = getter(plain)
    assert get("overview")["step"] is None and get("steps")["bars"] == []
    get = getter(plain, stepping(tmp_path / "steps"))
    assert get("overview")["step"]["index"] in TRACED
    assert [get("steps")[name] for name in ("recording", "pid")] == [1, PID]


@pytest.mark.heavy
def test_a_million_steps_fit_the_servers_memory_and_hide_no_slow_one(tmp_path):
    builder, count = start(tmp_path, duration=10**6 * MS), 10**6
    builder.step(0, 0, MS)
    rows = batch("steps", builder.take("steps")).take(np.zeros(count // 20, np.int64))
    for first in range(0, count, len(rows)):
        index = np.arange(first, first + len(rows))
        start_ns = START_NS + index * MS
        end_ns = start_ns + np.where(index == 765_432, MS, MS // 10)
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        columns |= {"index": index, "start_ns": start_ns, "end_ns": end_ns, "traced": index == 9}
        builder.writer.append("steps", pa.RecordBatch.from_pydict(columns, TABLES["steps"]))
        builder.flush()
    get = getter(builder.finish())
    bars = get("steps")["bars"]
    assert len(bars) == 500
    assert [bar["longest"]["index"] for bar in bars if ms(bar["longest"])] == [765_432]
    assert get("overview")["step"]["index"] == 9
    assert get("step", index=765_432)["typical"] == {
        "ns": MS // 10,
        "samples": 0,
        "stages_ns": None,
    }
