"""The room that cgroups leave, on a made-up /proc and /sys/fs/cgroup."""

import pytest

from tracer.target.memory import Cgroups, Room

GB = 1 << 30


@pytest.fixture
def room(tmp_path):
    def room(membership, kind, options, root="/", **groups):
        (tmp_path / "self").mkdir(exist_ok=True)
        mountinfo = f"30 25 0:26 {root} {tmp_path}/c\\040g rw shared:4 - {kind} cgroup {options}\n"
        (tmp_path / "self/mountinfo").write_text(mountinfo)
        (tmp_path / "meminfo").write_text(f"MemTotal: {64 << 20} kB\nMemAvailable: {9 << 20} kB\n")
        for name, files in groups.items():
            (folder := tmp_path / "c g" / name.replace("_", "/")).mkdir(parents=True, exist_ok=True)
            for file, text in files.items():
                (folder / f"memory.{file}").write_text(f"{text}\n")
        return Cgroups(tmp_path).room(membership)

    return room


def test_the_limit_with_the_least_room_counts_and_the_file_cache_does_not(room):
    stat = f"anon 5\ninactive_file {GB}\nactive_file {GB}"
    groups = {
        "pod": {"max": 8 * GB, "current": 8 * GB, "stat": stat},
        "pod_job": {"max": 4 * GB, "current": GB},
        "pod_job_task": {"max": "max", "current": GB},
    }
    assert room(b"0::/pod/job/task\n", "cgroup2", "rw", **groups) == Room(6 * GB, 8 * GB, 2 * GB)
    assert room(b"0::/../other\n", "cgroup2", "rw") == Room(None, None, 9 * GB)


def test_version_1_without_a_limit_and_mounted_from_inside(room):
    files = {"limit_in_bytes": 2**63 - 4096, "usage_in_bytes": 3 * GB}
    files["stat"] = f"inactive_file 7\ntotal_inactive_file {GB}"
    found = room(b"4:memory:/docker/a/job\n0::/\n", "cgroup", "rw,memory", "/docker/a", job=files)
    assert found == Room(2 * GB, None, 9 * GB)
