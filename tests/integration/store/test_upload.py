"""Uploads and downloads against a double of S3. test_fleet.py has a real server."""

import contextlib
import random
import shutil
from dataclasses import replace

import pytest

import tracer
from tests.support.recordings import (
    MS,
    SECOND,
    START_NS,
    Builder,
    hostile,
    report,
    run_tracer,
    start,
    training,
)
from tests.support.storage import FolderDouble, add_flush, globbed, isolate
from tracer.model.errors import TracerError
from tracer.model.notes import NotUploaded, Snapshot
from tracer.store.manifest_file import dump_manifest, load_manifest
from tracer.store.remote import bucket, sender
from tracer.store.remote.bucket import Bucket, connect
from tracer.store.remote.download import download
from tracer.store.remote.uploader import Uploader

URL = "s3://traces/fleet"
DAY = 86400 * SECOND


@pytest.fixture
def storage(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, "")
    double = FolderDouble(tmp_path / "s3")
    monkeypatch.setattr(bucket, "connect", lambda: ("double", double))
    return double


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def new_uploader(tmp_path, storage, warnings):
    """Each takes the place of the last, as after a kill."""
    with contextlib.ExitStack() as running:

        def new(spool_bytes=1 << 30):
            running.close()
            made = Uploader(
                [tmp_path / "recs"], Bucket(URL), tmp_path / "state", spool_bytes, warnings.append
            )
            running.callback(made.close)
            return made

        yield new


def span_ids(storage):
    return globbed(storage.files, "traces", "spans", "id")


def stored_manifest():
    (path,) = download(URL, print)
    return load_manifest(path)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.heavy) for n in range(2, 8))]
)
def test_every_row_arrives_once_whatever_happens(tmp_path, storage, new_uploader, seed, warnings):
    chance = random.Random(seed)
    builder = start(tmp_path / "recs/job")
    uploader = new_uploader()
    for _ in range(70):  # enough for merged segments to be merged again
        count = add_flush(builder, chance.choice([0, 1, 2, 3, 4, 5]))
        if chance.random() < 0.5:
            uploader.collect()
        if chance.random() < 0.25:
            storage.fault = chance.choice([None, None, None, "down", "unanswered", "late"])
            uploader.send()
        if chance.random() < 0.08:
            uploader = new_uploader()
        if chance.random() < 0.04:  # an uploader on a fresh disk cannot know of late requests
            storage.deliver_late_requests()
            shutil.rmtree(tmp_path / "state")
            uploader = new_uploader()
    builder.finish()
    storage.fault = None
    uploader.run_once()
    storage.deliver_late_requests()

    assert not uploader.problems and not [w for w in warnings if "NETWORK" not in w]
    assert span_ids(storage) == list(range(1, count + 1))
    times = globbed(storage.files, "traces", "samples", "time_ns")
    assert times == [START_NS + 10 * MS * (index + 1) for index in range(count)]
    assert globbed(storage.files, "traces", "stacks", "stack_id") == [
        (1 << 60) + index for index in range(1, 71)
    ]
    assert not list((tmp_path / "state").rglob("*.parquet"))


def test_an_outage_loses_nothing_that_the_flight_recorder_drops(tmp_path, storage, new_uploader):
    builder = Builder(tmp_path / "recs/job", max_bytes=150_000)
    builder.process()
    uploader = new_uploader()
    storage.fault = "down"
    for _ in range(30):
        count = add_flush(builder, 50)
        assert uploader.collect() and not uploader.send()
    assert load_manifest(builder.finish()).dropped_before_ns
    uploader.collect()
    shutil.rmtree(builder.path)
    storage.fault = None
    new_uploader().run_once()

    assert span_ids(storage) == list(range(1, count + 1))
    assert (stored_manifest().dropped_before_ns, stored_manifest().notes) == (None, [])
    assert not list((tmp_path / "state").glob("*/*/*"))


def test_rows_dropped_while_no_uploader_ran_are_declared(tmp_path, new_uploader, warnings):
    builder = Builder(tmp_path / "recs/job", max_bytes=150_000)
    builder.process()
    add_flush(builder)
    new_uploader().run_once()
    for _ in range(30):
        add_flush(builder, 50)
    builder.finish()
    new_uploader().run_once()
    assert stored_manifest().dropped_before_ns == builder.manifest.dropped_before_ns > START_NS
    assert "removed before this uploader saw them" in warnings[0]
    assert any("it lacks the spans of" in note for note in report(URL)["summary"]["notes"])


def test_a_small_spool_and_small_objects_take_turns(tmp_path, storage, new_uploader, monkeypatch):
    monkeypatch.setattr(sender, "_OBJECT_BYTES", 1)
    builder = start(tmp_path / "recs/job")
    count = max(add_flush(builder) for _ in range(5))
    uploader = new_uploader(spool_bytes=10_000)
    assert not uploader.collect()
    assert sum(path.stat().st_size for path in (tmp_path / "state").rglob("*.parquet")) <= 10_000
    uploader.run_once()
    assert span_ids(storage) == list(range(1, count + 1))
    assert storage.puts[-1].endswith("manifest.json")


def test_copies_and_repeats_send_nothing_and_an_emptied_bucket_is_refilled(tmp_path, storage):
    recording = training(tmp_path / "recs/job", seconds=2)
    shutil.copytree(recording, tmp_path / "recs/deeper/copy")
    (url,) = run_tracer("upload", tmp_path / "recs", URL).stdout.split()
    assert report(url)["rows"] == report(recording)["rows"]
    ids, puts = span_ids(storage), len(storage.puts)
    assert len(ids) == len(set(ids))

    for state in ([], ["--state", tmp_path / "other"]):
        assert "has it all already" in run_tracer("upload", recording, URL, *state).stderr
    assert len(storage.puts) == puts
    shutil.rmtree(storage.folder / "traces")
    run_tracer("upload", recording, URL)
    assert span_ids(storage) == ids


def test_a_damaged_segment_is_named(tmp_path, storage, new_uploader):
    builder = start(tmp_path / "recs/job")
    for _ in range(3):
        add_flush(builder)
    (builder.path / "spans/0000000002-0000000002.parquet").write_bytes(b"damaged")
    new_uploader().run_once()
    assert span_ids(storage) == [1, 2, 3, 7, 8, 9]
    assert stored_manifest().notes == [NotUploaded("spans/0000000002-0000000002.parquet")]


def test_rows_that_cannot_be_matched_with_the_bucket_are_not_sent_twice(tmp_path, storage):
    first, second = start(tmp_path / "first"), start(tmp_path / "second")  # alike in their names
    add_flush(first, 5)
    for _ in range(8):
        add_flush(second, 3)
    run_tracer("upload", first.path, URL)
    result = run_tracer("upload", second.path, URL)
    assert "the bucket has other rows of the same time" in result.stderr
    assert span_ids(storage) == [1, 2, 3, 4, 5]


def keep_window(builder, path, flushes):
    """As the daemon does: the last few flushes, and all stacks."""
    shutil.copytree(builder.path, path)
    manifest = load_manifest(path)
    for table in ("spans", "samples"):
        for segment in sorted((path / table).iterdir())[:-flushes]:
            segment.unlink()
    manifest.dropped_before_ns = manifest.processes[0].until_ns - flushes * 30 * MS
    manifest.ended_ns, manifest.notes = manifest.processes[0].until_ns, [Snapshot("job", "asked")]
    (path / "manifest.json").write_bytes(dump_manifest(manifest))


@pytest.mark.parametrize(
    "turns", [["."], ["kept/4", "."], ["kept/4 kept/14", "kept/7", "job"], ["job", "kept"]]
)
def test_kept_windows_are_part_of_their_recording(tmp_path, storage, turns):
    builder = start(tmp_path / "recs/job")
    for flush in range(1, 19):
        count = add_flush(builder)
        if flush in (4, 7, 14, 18):
            keep_window(builder, tmp_path / f"recs/kept/{flush}", 2)
    for turn in turns:
        run_tracer("upload", *(tmp_path / "recs" / name for name in turn.split()), URL)
    assert span_ids(storage) == list(range(1, count + 1))
    assert report(URL, "--by=op")["rows"][0]["calls"] == count
    assert len(set(globbed(storage.files, "traces", "samples", "time_ns"))) == count
    stored = stored_manifest()
    assert replace(stored, segments=None) == replace(builder.manifest, segments=None)
    assert sum(info.rows for info in stored.segments["spans"]) == count


def test_urls_choose_by_host_day_and_recording(tmp_path, storage):
    for host, days in (("node-a", [0, 1]), ("node-b", [0])):
        builder = Builder(tmp_path / "recs" / host, host)
        builder.process(duration=days[-1] * DAY + SECOND)
        for day in days:
            builder.span("aten::add", day * DAY, MS)
            builder.flush()
        builder.finish()
    of_a, _ = run_tracer("upload", tmp_path / "recs", URL).stdout.split()
    assert [key.split("/")[2:4] for key in storage.puts if "/spans/" in key] == [
        ["host=node-a", "date=2026-09-21"],
        ["host=node-a", "date=2026-09-22"],
        ["host=node-b", "date=2026-09-21"],
    ]

    def calls(*urls):
        return report("--by=op", *urls)["rows"][0]["calls"]

    assert calls(URL) == calls(f"{URL}/date=2026-09-21/") == calls(f"{URL}/host=node-*") == 3
    assert calls(f"{URL}/host=node-b") == 1
    assert calls(of_a) == calls(f"{URL}/date=2026-09-22") == 2  # a recording is read whole
    assert calls(of_a, URL) == 3
    with pytest.raises(TracerError, match="no recordings under"):
        calls(f"{URL}/host=node-b/date=2026-09-22")


def test_names_in_a_manifest_or_a_bucket_lead_nowhere(tmp_path, storage):
    hostile(tmp_path / "recs/a")
    Builder(tmp_path / "recs/b", "..").finish()
    urls = run_tracer("upload", tmp_path / "recs", URL).stdout.split()
    assert all(url.isascii() and url.isprintable() and "/.." not in url for url in urls)
    before = report(URL)
    recording = urls[0].removeprefix("s3://")
    for key in (
        f"{recording}/spans/\x1b[31m.parquet",
        f"{recording}/other/0000000001-0000000001.parquet",
        f"{recording}x/manifest.json",
        "traces/fleet/host=../date=2026-09-21/" + recording.rpartition("/")[2] + "/manifest.json",
    ):
        storage._write(key, b"foreign")
    assert report(URL) == before
    cached = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert cached and b"foreign" not in cached


def test_one_bad_recording_fails_the_command_but_not_the_others(tmp_path, storage):
    (hostile(tmp_path / "recs/a") / "manifest.json").write_text("{")
    add_flush(start(tmp_path / "recs/b"))
    with pytest.raises(TracerError, match="Not everything was uploaded"):
        run_tracer("upload", tmp_path / "recs", URL)
    assert span_ids(storage) == [1, 2, 3]


def test_uploaders_do_not_share_their_state(tmp_path, new_uploader):
    new_uploader()
    with pytest.raises(TracerError, match="Another `tracer upload`"):
        run_tracer("upload", tmp_path, URL, "--state", tmp_path / "state")


@pytest.mark.parametrize("url", ["traces/fleet", "s3://", "s3://a//b", "s3://a/../b", "s3://k:s@a"])
def test_malformed_urls(storage, url):
    with pytest.raises(TracerError, match="not an S3 URL"):
        Bucket(url)


@pytest.mark.parametrize(
    "endpoint", ["", "127.0.0.1:1", "http://127.0.0.1:x", "http://k@127.0.0.1"]
)
def test_there_is_no_default_endpoint(tmp_path, monkeypatch, endpoint):
    isolate(monkeypatch, tmp_path, endpoint)
    with pytest.raises(TracerError, match="Set AWS_ENDPOINT_URL"):
        connect()


def test_the_sdk_is_kept_from_instance_metadata(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, "http://127.0.0.1:1")
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    # A double of the client, which gives back what the real one would have seen.
    monkeypatch.setattr(bucket.fs, "S3FileSystem", lambda **_: dict(bucket.os.environ))
    assert connect()[1]["AWS_EC2_METADATA_DISABLED"] == "true"


def listed_ids(*paths):
    with tracer.open(*paths) as recordings:
        query = "SELECT id FROM spans WHERE kind <> 'gap' AND line NOT NULL ORDER BY id"
        return recordings.sql(query)["id"].to_pylist(), recordings.warnings


def test_a_download_beside_its_original_counts_once(tmp_path, storage, new_uploader):
    """The bucket's object of flushes 1-3 and its next, of 4-10, both overlap a merged segment."""
    builder, uploader = start(tmp_path / "recs/job"), new_uploader()
    for flushes in (3, 7):
        for _ in range(flushes):
            add_flush(builder)
        uploader.run_once()
    add_flush(builder)
    assert listed_ids(URL) == (list(range(1, 31)), [])
    assert listed_ids(URL, builder.path) == (list(range(1, 34)), [])
    assert tracer.open(builder.path, URL).samples().num_rows == 33
    assert tracer.open(URL).refreshed().summary().spans == 30


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("where", ["bucket", "source"])
def test_the_bucket_knows_what_it_should_have(tmp_path, storage, new_uploader, where):
    builder = start(tmp_path / "recs/job")
    for flush in range(3):
        add_flush(builder)
        if flush == 1 and where == "source":
            max((builder.path / "spans").iterdir()).unlink()
        new_uploader().run_once()
    if where == "bucket":
        sorted(storage.folder.rglob("spans/*.parquet"))[1].unlink()
    ids, (warning,) = listed_ids(URL)
    assert ids == [1, 2, 3, 7, 8, 9]
    assert "spans/0000000002-0000000002.parquet" in warning
    assert tracer.open(URL).summary().coverage < 0.8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_uploaders_outage_is_a_gap_between_what_it_sent(tmp_path, storage, new_uploader):
    builder = Builder(tmp_path / "recs/job", max_bytes=100_000)
    builder.process()
    for flushes in (2, 20):
        for _ in range(flushes):
            add_flush(builder)
        new_uploader().run_once()
    summary = tracer.open(URL).summary()
    assert summary.duration_ns == 660 * MS
    assert summary.spans < 60
    assert summary.coverage == pytest.approx(summary.spans / 66, abs=0.06)
