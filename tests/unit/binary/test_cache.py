"""The cache of facts about libraries."""

import os

import pytest

from tracer.binary import cache
from tracer.binary.cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("value", [b"", b"first"])
def test_a_value_is_computed_once_for_each_key(folder, value):
    assert cached("key", lambda: value) == value
    assert cached("key", lambda: b"second") == value
    assert cached("other", lambda: b"second") == b"second"
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(folder, damage):
    cached("key", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: b"second") == b"second"
    assert cached("key", lambda: b"third") == b"second"


def test_other_code_has_other_entries(monkeypatch):
    cached("key", lambda: b"first")
    monkeypatch.setattr(cache, "_salt", lambda: b"another version")
    assert cached("key", lambda: b"second") == b"second"


@pytest.mark.parametrize("fault", ["shared", "foreign", "link", "file"])
def test_a_folder_that_is_not_ours_alone_is_left_alone(folder, monkeypatch, fault):
    cached("key", lambda: b"first")
    if fault == "shared":
        folder.chmod(0o777)
    elif fault == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    elif fault == "link":
        folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
    else:
        folder.rename(folder.with_name("elsewhere"))
        folder.touch()
    assert cached("key", lambda: b"second") == b"second"
    assert cached("key", lambda: b"third") == b"third"


def test_the_size_is_bounded_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1000)
    folder.mkdir(0o700)
    (folder / "notes").touch()
    for number in range(30):
        cached(str(number), lambda: bytes(200))
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1000
    assert cached("29", lambda: b"again") == bytes(200)
    assert (folder / "notes").exists()


def test_small_entries_are_evicted_too_but_seldom_list_the_folder(folder, monkeypatch):
    listings, listdir = [], os.listdir
    monkeypatch.setattr(cache, "MAX_ENTRIES", 10)
    monkeypatch.setattr(cache, "_salt", lambda: b"fixed")
    monkeypatch.setattr(os, "listdir", lambda fd: listings.append(fd) or listdir(fd))
    for number in range(200):
        cached(str(number), lambda: b"small")
    assert len(listings) < 25 and len(listdir(folder)) < 50
