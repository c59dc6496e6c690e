"""Nothing is written inside a recording."""

import os

import pytest

from tests.support.recordings import Builder, detailed, run_tracer
from tracer.model.errors import TracerError
from tracer.store.folder import claim_folder


def contents(path):
    return {file: file.is_file() and file.read_bytes() for file in path.rglob("*")}


@pytest.fixture
def recording(tmp_path, monkeypatch):
    path = detailed(tmp_path / "rec")
    (tmp_path / "to-manifest").symlink_to("rec/manifest.json")
    (tmp_path / "to-spans").symlink_to("rec/spans")
    (tmp_path / "to-nothing").symlink_to("rec/new.json")
    monkeypatch.chdir(tmp_path)
    before = contents(path)
    yield path
    assert contents(path) == before


@pytest.mark.parametrize(
    "output",
    [
        "rec",
        "rec/manifest.json",
        "./rec/../rec/out.json",
        "to-manifest",
        "to-nothing",
        "to-spans/0000000001-0000000001.parquet",
        "to-spans/../manifest.json",
        "/proc/self/cwd/rec/manifest.json",
    ],
)
def test_export_is_refused(recording, output):
    with pytest.raises(TracerError, match="inside the recording"):
        run_tracer("export", recording, "-o", output)


def test_also_in_a_recording_that_is_not_being_read(recording, tmp_path):
    with pytest.raises(TracerError, match="inside the recording"):
        run_tracer("export", detailed(tmp_path / "other"), "-o", "rec/manifest.json")


def test_a_hard_link_is_replaced_and_not_written_through(recording):
    os.link(recording / "manifest.json", "linked")
    run_tracer("export", recording, "-o", "linked")
    assert not os.path.samefile("linked", recording / "manifest.json")


def test_a_project_with_a_manifest_is_no_recording(recording, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "samples").mkdir()
    run_tracer("export", recording, "-o", "rec.jsonl")
    assert (tmp_path / "rec.jsonl").stat().st_size


def test_no_recording_is_made_inside_another(recording, tmp_path, monkeypatch):
    for path in ("rec/inner", "rec/sources", "to-spans/a/b"):
        with pytest.raises(TracerError, match="inside the recording"):
            Builder(tmp_path / path)
    monkeypatch.chdir(recording)
    with pytest.raises(TracerError, match="inside the recording"):
        claim_folder(None, None)
