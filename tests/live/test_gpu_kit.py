"""The GPU kit, with no network and no bcc, on the test double of CUDA."""

import re
import shlex
import subprocess
import sys
import tarfile

import pytest

from tests.cuda.double import cuda_double  # noqa: F401
from tests.gpu_kit import build
from tests.live.test_doctor import WITHOUT_CAPABILITIES, without_bcc

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """Unpacked, beside a Python that has only what the kit takes from the machine."""
    folder = tmp_path_factory.mktemp("kit")
    build.build(folder / "kit.tar.gz", "{}.{}".format(*sys.version_info))
    subprocess.run(["tar", "-xf", "kit.tar.gz"], cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (site,) = folder.glob("venv/lib/*/site-packages")
    for name in build.FROM_THE_MACHINE:
        (site / name).symlink_to(*__import__(name).__path__)
    return folder


@pytest.fixture
def run(kit, cuda_double, tmp_path):  # noqa: F811
    def run(*arguments, prefix=()):
        log = tmp_path / "log"
        job_python = shlex.join(
            cuda_double.command(log=log, handles="named", preload=[cuda_double.cupti])
        )
        command = [
            "unshare",
            "--net",
            *without_bcc(),
            *prefix,
            kit / "gpu-kit/run",
            tmp_path / "out",
        ]
        command += ["--job-python", job_python, "--double-log", log, *arguments]
        environment = {"PATH": f"{kit}/venv/bin:/usr/bin:/bin", "TRACER_CACHE_DIR": kit / "cache"}
        status = subprocess.run(command, cwd=tmp_path, env=environment).returncode
        return status, (tmp_path / "out/verdict.txt").read_text()

    return run


def test_every_check_passes(run, tmp_path):
    _, verdict = run()

    # On a loaded machine the overhead cannot be told.
    assert set(re.findall(r"^(?:FAILED|not run) +(.{34})", verdict, re.M)) <= {
        "slowdown: within budget".ljust(34),
        "device: NVML".ljust(34),
    }
    assert "not on a GPU" in verdict
    for subject in ("launches", "kernel names", "copies", "syncs", "graph replays", "compiled"):
        assert re.search(rf"^ok +work: {subject} +([1-9]\d*), and \1 in", verdict, re.M)
    assert re.search(r"^ok +device: kernels +([1-9]\d*), and \1 in", verdict, re.M)
    with tarfile.open(tmp_path / "out/recordings-1.tar.gz") as archive:
        assert {"work/eager/manifest.json", "host/log.txt"} <= set(archive.getnames())


def test_without_bpf_it_says_so_and_runs_the_rest(run):
    status, verdict = run(prefix=WITHOUT_CAPABILITIES)

    assert "BPF cannot be used here" in verdict and "CAP_SYS_ADMIN" in verdict
    assert re.search(r"^not run +work +needs BPF", verdict, re.M)
    assert re.search(r"^ok +host: libcuda.so ", verdict, re.M)
    assert status == 0


def test_a_check_that_breaks_or_hangs_fails_alone(run, kit):
    bodies = {"breaks": "raise KeyError('why')", "hangs": "__import__('time').sleep(600)"}
    paths = [kit / f"gpu-kit/tests/gpu_kit/checks/{name}.py" for name in bodies]
    for path, body in zip(paths, bodies.values(), strict=True):
        check = f"def check(kit):\n    yield 'first', 'ok', ''\n    {body}\n"
        path.write_text(f"TIMEOUT_S = 15\nNEEDS_BPF = False\n{check}")
    try:
        status, verdict = run("--only=breaks", "--only=hangs")
    finally:
        for path in paths:
            path.unlink()

    assert status == 1
    assert re.search(r"^FAILED +breaks +ended with status 1: KeyError: 'why'", verdict, re.M)
    assert re.search(r"^FAILED +hangs +did not end within 15 s", verdict, re.M)
    assert "2 ok, 2 failed, 0 not run" in verdict
