"""What the flight recorder drops when the disk is full."""

import os
import time

from tracer.api.routes.targets_model import TargetEntry
from tracer.daemon.archive import Archive
from tracer.daemon.config import Recorder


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
