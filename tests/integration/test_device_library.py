"""The shipped library of `run --device`: its build, its offsets, and the ring's two sides."""

import fcntl
import os
import re
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from scripts import build_device_library as script
from tests.cuda.double import cuda_double  # noqa: F401
from tests.cuda.toolkit import PYTHONS, require, toolkit, wheel_file
from tests.support.compiled import compiled
from tests.support.harness import PROGRAMS, Target, wait_until
from tests.support.paths import REPOSITORY
from tracer.arch.device_library import DEVICE_LIBRARY
from tracer.capture.device.listener import Listener
from tracer.capture.device.ring import RING_ROWS, SHARED_BYTES, BadRing, RowKind, State

LOADER = REPOSITORY / "tests/cuda/programs/inject.c"


@pytest.fixture
def listener():
    listener = Listener()
    yield listener
    listener.close()


def test_it_was_built_from_the_source_as_it_is(tmp_path):
    built = DEVICE_LIBRARY.read_bytes()
    assert script.digest().encode() in built, "run scripts/build_device_library.py"
    changed = shutil.copytree(script.SOURCES, tmp_path / "sources")
    (changed / "ring.h").write_text((changed / "ring.h").read_text() + "\n")
    assert script.digest(changed).encode() not in built


@pytest.mark.exhaustive
def test_building_it_again_gives_the_same_bytes(tmp_path):
    script.build(tmp_path / "again.so")
    assert (tmp_path / "again.so").read_bytes() == DEVICE_LIBRARY.read_bytes()


def test_it_needs_only_an_old_glibc_and_exports_next_to_nothing():
    listing = subprocess.check_output(["readelf", "-dV", DEVICE_LIBRARY], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) == 17
    needed = set(re.findall(r"Shared library: \[(.*)\]", listing))
    assert needed == {"libc.so.6", "libpthread.so.0", "libdl.so.2"}
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", DEVICE_LIBRARY], text=True)
    assert symbols.split() == ["InitializeInjection", "tracer_source_digest"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", ["2.17", "2.28", "2.34"])
def test_it_runs_on_older_glibc(version, listener, tmp_path):
    root = require(PYTHONS / f"glibc-{version}") / "x86_64-conda-linux-gnu/sysroot"
    zig = [script.install_compiler() / "ziglang/zig", "cc", "-target", "x86_64-linux-gnu.2.17"]
    subprocess.run([*zig, LOADER, "-ldl", "-o", tmp_path / "inject"], check=True)
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"]
    command = [*loader, root / "lib64", tmp_path / "inject"]
    assert subprocess.check_output(command, env=listener.environment, text=True) == version
    (connection,) = listener.accept()
    assert connection.ring.state == State.NO_CUPTI


@pytest.mark.parametrize("how", ["no tracer", "nonsense", "small files"])
def test_a_job_that_cannot_reach_the_tracer_goes_on(how, listener):
    environment, prefix = listener.environment, []
    if how == "small files":
        prefix = [shutil.which("prlimit"), "--fsize=4096"]
    else:
        environment["TRACER_DEVICE_SOCKET"] = "x" * 500 + ":" if how == "nonsense" else "gone:word"
    subprocess.run(
        [*prefix, compiled("inject", "cc", LOADER)],
        env=environment,
        check=True,
        stdout=subprocess.PIPE,
    )
    assert not list(listener.accept())


def send(listener, word=None, size=SHARED_BYTES, seals=fcntl.F_SEAL_SHRINK):
    name, _, right_word = listener.environment["TRACER_DEVICE_SOCKET"].partition(":")
    with (
        open(os.memfd_create("ring", os.MFD_ALLOW_SEALING), "wb") as memory,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer,
    ):
        memory.truncate(size)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)
        peer.connect(f"\0{name}")
        socket.send_fds(peer, [(word or right_word).encode()], [memory.fileno()])
    return list(listener.accept())


def test_only_a_sound_ring_from_our_job_is_read(listener):
    assert not send(listener, word="another") + send(listener, size=4096) + send(listener, seals=0)
    (connection,) = send(listener)
    assert connection.pid == os.getpid() and connection.has_hung_up
    connection.ring.header.head = RING_ROWS + 1
    with pytest.raises(BadRing):
        connection.ring.take(10)
    assert connection.ring.name(2**32 - 1) == b""


@pytest.mark.heavy
def test_a_full_ring_holds_nobody_up_and_counts_what_it_drops(cuda_double, listener, request):  # noqa: F811
    variables = {"CUDA_DOUBLE_KERNEL_NS": 1, "python": sys.executable, **listener.environment}
    job = Target(
        cuda_double.command(PROGRAMS / "device_job.py", preload=[cuda_double.cupti], **variables)
    )
    request.addfinalizer(job.close)
    job.replay(300, 1000)
    (connection,) = listener.accept()
    ring = connection.ring
    wait_until(lambda: ring.header.head >= RING_ROWS - 1, "the ring is full")
    rows = [ring.take(RING_ROWS)]
    job.launch(10)  # these wrap around
    job.wait()
    connection.socket.close()
    wait_until(lambda: ring.state == State.STOPPED, "the library has stopped")
    rows = np.concatenate([*rows, ring.take(RING_ROWS), ring.take(RING_ROWS)])
    is_lost = rows["kind"] == RowKind.LOST
    assert is_lost.any()
    kernels, calls = 300 * 1000 + 10, 1000 + 300 + 10
    assert np.count_nonzero(~is_lost) + rows["amount"][is_lost].sum() == kernels + calls


@pytest.mark.parametrize(
    ("release", "cuda"),
    [
        pytest.param(None, 13, marks=pytest.mark.heavy),
        *(
            pytest.param(release, cuda, marks=pytest.mark.exhaustive)
            for release, cuda in (("11.8", 12), ("12.1", 12), ("12.9", 12), ("13.4", 13))
        ),
    ],
)
def test_the_offsets_are_those_of_nvidias_headers(release, cuda):
    if release:
        header = next(require(PYTHONS / f"cupti-{release}").rglob("cupti_activity.h"))
    else:
        header = wheel_file("nvidia/cu13/include/cupti_activity.h")
    newest = [
        f"-D{record}=CUpti_Activity{record}{max(map(int, versions))}"
        for record in ("Kernel", "Memcpy", "Memset", "MemcpyPtoP")
        for versions in [re.findall(rf"}} CUpti_Activity{record}(\d+);", header.read_text())]
    ]
    folders = (header.parent, toolkit(cuda) / "include", script.SOURCES)
    command = ["c++", "-fsyntax-only", "-w", *newest, *(f"-I{folder}" for folder in folders)]
    subprocess.run([*command, REPOSITORY / "tests/cuda/programs/cupti_layouts.cpp"], check=True)
