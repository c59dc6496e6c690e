"""Processes and their libraries, on children of the test."""

import gc
import os
import signal
import subprocess
import sys

import pytest

from tests.programs.stacks_harness import started, wait_until
from tracer.model.errors import TracerError
from tracer.target.delays import Delays
from tracer.target.libraries import Libraries, load_biases
from tracer.target.maps import read_maps
from tracer.target.process import Process, Unreadable

IDLE = ("sh", "-c", "echo ready; read line")

LOAD = """
import _ctypes, ctypes, sys
print("ready", flush=True)
input()
library = ctypes.CDLL(sys.argv[1])
print(ctypes.cast(library.answer, ctypes.c_void_p).value, flush=True)
input()
_ctypes.dlclose(library._handle)
print("closed", flush=True)
input()
"""

TWO_PAGES = """
import ctypes, mmap
pages = mmap.mmap(-1, 8192)
pages[:4096] = bytes(range(256)) * 16
address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + 4096), 4096, 0)
print(address, flush=True)
input()
"""


def build(path, *flags, source="int answer(void) { return 42; }"):
    command = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def refreshed(process):
    libraries = Libraries(process)
    libraries.refresh()
    return libraries


def test_a_library_comes_and_goes(tmp_path):
    with started(sys.executable, "-c", LOAD, build(tmp_path / "libответ.so")) as job:
        libraries, size = refreshed(job.process), job.process.code_size()
        assert libraries.refresh() == ([], [])
        address = int(job.proceed())
        assert job.process.code_size() > size
        [library], removed = libraries.refresh()
        assert (library.name, library.deleted, removed) == ("libответ.so", False, [])
        assert library.bias + library.elf.symbols.find("answer").address == address
        assert libraries.at(address) is library
        job.proceed()
        assert libraries.refresh() == ([], [library])
        assert libraries.at(address) is None


@pytest.mark.privileged
def test_a_replaced_library_is_read_as_mapped_even_after_the_exit(tmp_path):
    path = build(tmp_path / "libanswer.so")
    with started(sys.executable, "-c", LOAD, path) as job:
        address = int(job.proceed())
        build(tmp_path / "new.so", source="int other;").rename(path)
        libraries = refreshed(job.process)
        job.end()
        assert libraries.refresh() == ([], [])
        library = libraries.at(address)
        assert (library.path, library.deleted) == (str(path), True)
        assert library.elf.symbols.containing(address - library.bias).name == "answer"


@pytest.mark.parametrize("flag", ["-Wl,-z,separate-code", "-Wl,-z,noseparate-code"])
def test_bias_is_right_at_every_step_of_a_load(tmp_path, flag):
    with started(sys.executable, "-c", LOAD, build(tmp_path / "libanswer.so", flag)) as job:
        address = int(job.proceed())
        library = refreshed(job.process).at(address)
        final = [m for m in read_maps(job.process) if m.path.endswith(b"libanswer.so")]
    # The loader spreads the first segment over the whole range, then maps the others onto it.
    for count in range(1, len(final)):
        first, start = final[0], final[count].start
        rest = first._replace(start=start, end=final[-1].end, offset=start - first.start)
        has_code = any(mapping.executable for mapping in final[:count])
        expected = {library.bias} if has_code else set()
        assert load_biases(library.elf, [*final[:count], rest]) == expected
    again = [m._replace(start=m.start + 2**30, end=m.end + 2**30) for m in final]
    assert load_biases(library.elf, final + again) == {library.bias, library.bias + 2**30}


def test_code_that_is_not_elf_is_reported(tmp_path):
    (tmp_path / "jit").write_bytes(b"\xc3" * 4096)
    script = "import mmap; f = open('jit'); m = mmap.mmap(f.fileno(), 0, prot=5); input('ready\\n')"
    with started(sys.executable, "-c", script, cwd=tmp_path) as job:
        assert list(refreshed(job.process).unreadable) == [str(tmp_path / "jit")]


def test_files_are_shared_between_processes_and_closed_with_the_last():
    with started(*IDLE) as one, started(*IDLE) as two:
        gc.collect()
        before = os.listdir("/proc/self/fd")
        first, second = refreshed(one.process), refreshed(two.process)
        assert {id(library.elf) for library in first} == {id(library.elf) for library in second}
        first.close()
        assert all(os.pread(library.elf.fd, 4, 0) == b"\x7fELF" for library in second)
        second.close()
        gc.collect()
        assert os.listdir("/proc/self/fd") == before


def test_reads_fail_one_by_one():
    with started(sys.executable, "-c", TWO_PAGES) as job:
        page = int(job.greeting)
        cases = [
            ((page + 1, 2), b"\x01\x02"),
            ((page + 4095, 2), None),
            ((page, 0), b""),
            ((0, 8), None),
            ((2**64 + page, 1), None),
            ((page, 2**40), None),
            *(((page + n % 256, 1), bytes([n % 256])) for n in range(3000)),
        ] * 2
        assert job.process.read_many([range_ for range_, _ in cases]) == [data for _, data in cases]
        with pytest.raises(Unreadable):
            job.process.read(page + 4095, 2)


def test_a_process_is_followed_through_exec():
    with started("sh", "-c", "echo ready; read line; exec cat") as job:
        libraries = refreshed(job.process)
        job.child.stdin.write("\n")
        job.child.stdin.flush()
        wait_until(lambda: job.process.name() == "cat")
        job.proceed()
        added, removed = libraries.refresh()
        assert removed
        assert {job.process.read(library.start, 4) for library in added} == {b"\x7fELF"}


def test_facts_while_it_lives_and_after():
    with started(*IDLE, b"\xff", "", env={"RANK": "3=4"}) as job:
        process = job.process
        assert process.command() == [*IDLE, "\\xff", ""]
        assert process.environment() == {"RANK": "3=4"}
        assert (process.parent_pid(), process.thread_ids()) == (os.getpid(), [process.pid])
        with Process(os.getpid()) as parent:
            assert process.pid in parent.children()
        wait_until(lambda: process.thread_state(process.pid).syscall == 0)
        assert process.thread_state(process.pid).arguments[0] == 0
        process.signal(signal.SIGKILL)
        job.child.wait()
        process.signal(signal.SIGKILL)
        assert not process.alive()
        assert (process.name(), process.command(), process.thread_ids()) == ("", [], [])
        assert (process.code_size(), process.thread_state(process.pid)) == (0, None)
        assert process.read_many([(4096, 1)]) == [None]


@pytest.mark.parametrize("pid", [0, -1, 2**22 + 1, 2**70])
def test_a_wrong_pid(pid):
    with pytest.raises(TracerError, match="no process"):
        Process(pid)


def test_a_thread_id_names_its_process():
    script = (
        "import threading as t; t.Thread(target=lambda: input(f'{t.get_native_id()}\\n')).start()"
    )
    with started(sys.executable, "-c", script) as job:
        with pytest.raises(TracerError) as raised:
            Process(int(job.greeting))
        assert raised.value.next_step == f"Use `--pid {job.child.pid}`."


@pytest.mark.privileged
@pytest.mark.parametrize(
    ("launcher", "prepare", "advice"),
    [
        ([], "os.setuid(65533)", "sudo"),
        (["setpriv", "--bounding-set=-sys_ptrace"], "pass", "lacks the capability SYS_PTRACE"),
    ],
)
def test_missing_rights_are_told_apart(launcher, prepare, advice):
    with started(*IDLE, user=65534) as job:
        script = f"import os, tracer.target.process as p; {prepare}; p.Process({job.child.pid})"
        result = subprocess.run([*launcher, sys.executable, "-c", script], capture_output=True)
    assert advice in result.stderr.decode().splitlines()[-1]


@pytest.mark.privileged
def test_cpu_delay_is_the_schedulers():
    delays = Delays()
    with started(*IDLE) as job:
        pid = job.child.pid
        wait_until(lambda: job.process.thread_state(pid).syscall == 0)
        cpu, _ = delays.of_thread(pid)
        assert cpu == int(job.process.read_entry("schedstat").split()[1])
        job.end()
        assert delays.of_thread(pid) == (None, None)
    assert delays.of_thread(os.getpid())[0] is not None
    delays.close()
