"""The daemon's decisions that need no kernel. Credentials here are made up."""

import contextlib
import dataclasses
import os
import time

import pyarrow as pa
import pytest

from tracer.api.routes.targets_model import TargetEntry
from tracer.capture.abi import const
from tracer.daemon.archive import Archive
from tracer.daemon.config import Recorder, parse_config
from tracer.daemon.matching import first_match
from tracer.daemon.mirror import NewRows
from tracer.daemon.quotas import QUOTAS
from tracer.daemon.rights import Credentials, Peer
from tracer.daemon.triggers import Triggers
from tracer.model.errors import TracerError
from tracer.session.cpu_limit import cpu_limit
from tracer.session.slots import Slots
from tracer.store.encoding import SegmentEncoder
from tracer.store.manifest import Manifest, Total
from tracer.store.schema import TABLES
from tracer.store.segments import segment_name

USER = Credentials((1000,) * 4, (100,) * 4, 0, 0, (1000, 100), ((1, 0),), (2,), b"unconfined")
PTRACE = 1 << 19


@pytest.mark.parametrize(
    ("peer", "target", "yama", "is_descendant", "may"),
    [
        ({}, {}, 0, False, True),
        ({}, {}, 1, False, False),
        ({}, {}, 1, True, True),
        ({}, {}, 2, True, False),
        ({"effective": PTRACE}, {}, 2, False, True),
        ({"effective": PTRACE}, {}, 3, True, False),
        ({}, {"user_namespaces": ((7, 1000), (1, 0))}, 1, False, True),
        ({}, {"uids": (1000, 1000, 0, 1000)}, 0, False, False),  # it can become root again
        ({}, {"gids": (100, 100, 6, 100)}, 0, False, False),
        ({}, {"pid_namespaces": (9, 2)}, 0, False, True),
        ({"pid_namespaces": (9, 2)}, {}, 0, False, False),
        ({"user_namespaces": ((7, 1000), (1, 0)), "effective": PTRACE}, {}, 0, False, False),
        ({}, {"label": b"job (enforce)"}, 0, False, True),
        ({"label": b"browser (enforce)"}, {}, 0, False, False),
    ],
)
def test_who_may_trace(peer, target, yama, is_descendant, may):
    asker = Peer(1, dataclasses.replace(USER, **peer))
    obstacle = asker.obstacle(dataclasses.replace(USER, **target), yama, is_descendant)
    assert (obstacle is None) == may


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("/a.slice", True), ("/a.slice/", True), ("/a*", True), ("*/b", True), ("/a", False)],
)
def test_a_cgroup_includes_those_below_it(glob, matches):
    rules = parse_config(f'[[rule]]\nname = "r"\ncgroup = "{glob}"'.encode(), "c").rules
    entries = {"cmdline": b"python\0", "cgroup": b"3:cpu:/\n0::/a.slice/b/c\n"}
    assert bool(first_match(rules, lambda name, _: entries[name])) == matches


def test_a_target_that_forks_without_end_leaves_slots_for_others():
    slots, greedy = Slots(QUOTAS), [object(), object()]
    taken = [sum(slots.take(each) is not None for _ in range(300)) for each in greedy]
    assert taken[0] == const.MAX_PROCESSES // 2
    assert all(slots.take(object()) is not None for _ in range(16))


def test_users_leave_half_of_the_slots_to_rules():
    slots = Slots(QUOTAS)
    taken = [sum(slots.take(object(), uid) is not None for _ in range(300)) for uid in (1, 2, 3)]
    assert taken == [96, 32, 0]
    assert slots.take(object()) is not None


def test_endless_work_is_ended_even_if_it_catches_errors():
    with pytest.raises(TracerError, match="Spinning took more"), cpu_limit(0.01, "Spinning"):
        while True:
            with contextlib.suppress(Exception):
                sum(range(10_000))


def test_a_job_that_keeps_raising_errors_keeps_ever_fewer_windows():
    triggers, manifest = Triggers(), Manifest("host", 0, 0, "")
    manifest.totals.append(errors := Total("error", "c10::Error", 0, 0, []))
    assert triggers.look(manifest, Recorder(), 0) is None
    kept_at = []
    for second in range(1, 1000):
        errors.count += 1
        kept_at += [second] * bool(triggers.look(manifest, Recorder(), second))
    assert kept_at == [1, 61, 181, 421, 901]


def test_a_full_disk_costs_whoever_has_most_their_oldest(tmp_path):
    archive, now_ns = Archive(tmp_path / "state", os.getgid()), time.time_ns()

    def add(uid, megabytes, state="ended"):
        entry = TargetEntry(0, "../job", state, [], "0", str(now_ns + archive.next_id), uid=uid)
        entry.disk_bytes = megabytes * 10**6
        item = archive.new_item(entry, None)
        item.path.mkdir()
        archive.save(item)
        return item

    items = [add(1, 2), add(2, 3), add(2, 3), add(2, 3), add(1, 2, "kept"), add(1, 1, "live")]
    assert archive.prune(Recorder(max_disk=10**7)) == 8 * 10**6
    assert [item.path.exists() for item in items] == [True, False, False, True, True, True]
    for _ in range(8):
        add(3, 0, "live")  # idle ones take no share
    assert archive.prune(Recorder(max_disk=10**7)) == 8 * 10**6
    assert items[0].path == tmp_path / "state" / "recordings" / "000001-.._job"


def test_a_merged_segment_gives_only_its_new_rows():
    def segment(*ids):
        encoder = SegmentEncoder(TABLES["frames"])
        encoder.add(pa.RecordBatch.from_pylist([{"frame_id": n} for n in ids], TABLES["frames"]))
        return encoder.finish()

    seen = []
    take = NewRows(lambda _, batch: seen.extend(batch["frame_id"].to_pylist()))
    for first, last, ids in ((1, 1, [1, 2]), (2, 2, [3]), (1, 3, [1, 2, 3, 4]), (4, 4, [5])):
        take(f"frames/{segment_name(first, last)}", segment(*ids))
    assert seen == [1, 2, 3, 4, 5]
