"""Stacks, frames, sources and threads age out, and no row that is kept loses its own."""

import random

import pytest

import tracer
from tests.support.recordings import MS, PID, SECOND, START_NS, Builder, batch
from tracer.store import writer
from tracer.store.manifest_file import load_manifest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OUTER = ("/job/train.py", 1, "<module>", "main()")


class Churn:
    """A job that makes new code and threads all the time, beside a line that always runs."""

    def __init__(self, path, max_bytes=1 << 30):
        self.builder = builder = Builder(path, max_bytes=max_bytes)
        self.process = builder.process()
        builder.writer.append("sources", batch("sources", [{"file": OUTER[0], "text": "main()\n"}]))
        self.hot = builder.stack(("/job/train.py", 5, "step", "hot()"), OUTER)
        self.rare = builder.stack(("/job/eval.py", 9, "evaluate", "rare()"), OUTER)
        self.chance = random.Random(0)
        self.now = 0

    def flush(self, new_stacks=20):
        builder = self.builder
        tid = PID + 1 + self.now // SECOND
        builder.thread(tid, f"worker {tid}")
        for index in range(new_stacks):
            file, text = f"/tmp/made/{self.now}-{index}.py", self.chance.randbytes(200).hex()
            stack = builder.stack((file, 1, "call", text), OUTER)
            builder.span(file, self.now, MS, stack, tid=tid, link_stack_id=self.hot)
        builder.samples(1, self.hot, start=self.now)
        self.now += SECOND
        self.process.until_ns, self.process.traced_ns = START_NS + self.now, self.now
        builder.manifest.totals.clear()  # a session bounds them
        builder.flush()

    def check(self):
        """Return how many stacks there are."""
        recording = tracer.open(self.builder.path)
        spans = recording.spans().to_pylist()
        assert spans
        assert all(span["file"] == span["name"] for span in spans)
        assert set(recording.samples()["source"].to_pylist()) == {"hot()"}
        (row,) = recording.sql(
            """SELECT (SELECT count(*) FROM stacks) AS stacks,
                      (SELECT count(DISTINCT stack_id) FROM stacks) AS distinct_stacks,
                      (SELECT count(*) FROM spans
                       WHERE link_stack_id NOT IN (SELECT stack_id FROM stacks))
                      + (SELECT count(*) FROM (SELECT unnest(frame_ids) AS frame_id FROM stacks)
                         ANTI JOIN frames USING (frame_id))
                      + (SELECT count(*) FROM spans ANTI JOIN threads USING (tid))
                      + (SELECT count(*) FROM samples ANTI JOIN threads USING (tid)) AS dangling,
                      (SELECT max(text) FROM sources) AS text"""
        ).to_pylist()
        assert (row["dangling"], row["text"]) == (0, "main()\n")
        assert row["stacks"] == row["distinct_stacks"]
        return row["stacks"]


@pytest.fixture
def aged(tmp_path, monkeypatch):
    job = Churn(tmp_path)
    job.builder.writer.max_age_s = 8
    monkeypatch.setattr(writer.RecordingWriter, "_now_ns", lambda _: START_NS + job.now)
    return job


def test_new_code_never_ends_a_recording_at_its_quota(tmp_path):
    job = Churn(tmp_path, max_bytes=250_000)
    for flush in range(90):
        job.flush()
        assert sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) <= 250_000
        if flush % 30 == 29:
            assert 40 < job.check() < 700
    job.builder.span("/job/eval.py", job.now, MS, job.rare)  # long gone from the disk
    job.flush()
    job.check()


def test_a_quota_that_shrinks_costs_rows_but_not_the_recording(tmp_path):
    job = Churn(tmp_path)
    for _ in range(20):
        job.flush()
    job.builder.writer.max_bytes = 80_000
    job.flush()
    job.flush()
    assert job.check() == 21


def test_definitions_age_out_with_their_rows(aged):
    for _ in range(60):
        aged.flush(new_stacks=5)
    assert aged.check() < 150


def test_a_job_that_repeats_itself_writes_its_stacks_once(aged):
    builder = aged.builder
    for _ in range(40):
        builder.samples(1, aged.hot, start=aged.now)
        aged.now += SECOND
        builder.flush()
    assert [info.first for info in load_manifest(builder.path).segments["stacks"]] == [1]


def test_only_what_the_producer_forgot_is_forgotten(tmp_path):
    job = Churn(tmp_path, max_bytes=250_000)
    for flush in range(40):
        job.flush()
        if flush % 5 == 0:
            job.builder.span("/job/eval.py", job.now, MS, job.rare)
            job.builder.writer.forget_unused_stacks()
    job.check()
    assert len(job.builder.writer._definitions._frames) < 3 * 5 * 20 + 10


def test_a_burst_that_is_larger_than_the_quota_does_not_end_the_recording(tmp_path):
    job = Churn(tmp_path, max_bytes=80_000)
    for new_stacks in (5, 500, 500, 5):
        job.flush(new_stacks)
    assert job.check() == 6
