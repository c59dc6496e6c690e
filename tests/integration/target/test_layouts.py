"""The layouts against real headers, and the interpreter's facts against real processes."""

import dataclasses
import os
import runpy
import shutil
import subprocess

import pytest

from tests.programs.stacks_harness import started
from tests.support.paths import REPOSITORY
from tests.support.pythons import PYTHONS, SYSTEM_PYTHON, find_python
from tracer.arch.cpython import LAYOUTS, PUBLISHED_AT
from tracer.binary.elf.file import ElfFile
from tracer.target.cpython.interpreter import (
    UnsupportedPython,
    find_interpreter,
    find_state_variable,
)
from tracer.target.libraries import Libraries

GENERATOR = REPOSITORY / "scripts/generate_layouts.py"
DESCRIBE = """
import ctypes, platform, sys, types
runtime = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
code_type = id(types.CodeType)
print(platform.python_version(), runtime, code_type, flush=True)
sys.stdin.read()
"""
# Just enough of CPython for it to be recognised. It never runs any Python.
IMITATION = """
#include <stdio.h>
void PyEval_EvalCode(void) {}
const unsigned long Py_Version = VERSION;
unsigned long _PyRuntime[128] = {0x7970677562656478, VERSION, FREE_THREADED};
unsigned long PyCode_Type[64] = {1, 0, 0, 0, BASIC_SIZE};
int main(void) { puts("ready"); fflush(stdout); return getchar(); }
"""


def interpreter_of(process):
    libraries = Libraries(process)
    libraries.refresh()
    return find_interpreter(process, libraries)


@pytest.mark.parametrize("version", LAYOUTS, ids="{0[0]}.{0[1]}{0[2]}".format)
def test_layout_matches_the_headers(version):
    python = find_python("{}.{}{}".format(*version))
    if not python:
        pytest.skip(f"Python {version} is not installed")
    _, fields, published = runpy.run_path(str(GENERATOR))["measure"](python)
    assert dataclasses.asdict(LAYOUTS[version]) == fields
    assert PUBLISHED_AT.get(version, {}) == published


@pytest.mark.parametrize("python", PYTHONS)
def test_facts_from_the_file_match_the_running_interpreter(python):
    with started(python, "-c", DESCRIBE) as job:
        found = interpreter_of(job.process)
        version, runtime, code_type = job.greeting.split()
        assert found.version_text in (version, version.rpartition(".")[0])
        assert (found.runtime_start, found.code_type) == (int(runtime), int(code_type))
        dealloc = job.process.read(found.code_type + found.layout.type_dealloc, 8)
        assert found.library.bias + found.code_dealloc == int.from_bytes(dealloc, "little")


def test_a_renamed_and_deleted_executable_is_found(tmp_path):
    renamed = shutil.copy(SYSTEM_PYTHON, tmp_path / "trainer")
    with started(renamed, "-c", DESCRIBE) as job:
        renamed.unlink()
        assert interpreter_of(job.process).version_text == job.greeting.split()[0]


def test_a_process_without_python_has_no_interpreter():
    with started("sh", "-c", "echo ready; read line") as job:
        assert interpreter_of(job.process) is None


@pytest.mark.parametrize(
    ("version", "free_threaded", "basic_size", "message"),
    [
        (0x036300A1, 0, 0, "runs Python 3.99.0a1"),
        (0x030F01F0, 1, 0, "free-threaded build of Python 3.15.1"),
        (0x030D02F0, 1, 0, "modified build of Python 3.13.2"),
        (0x030D02F0, 0, LAYOUTS[3, 13, ""].code_size, "modified build of Python 3.13.2"),
        (0x030B04F0, 0, 0, "debug or modified build of Python 3.11.4"),
    ],
)
def test_other_builds_are_refused_by_name(tmp_path, version, free_threaded, basic_size, message):
    program = tmp_path / "imitation"
    defines = f"-DVERSION={version} -DFREE_THREADED={free_threaded} -DBASIC_SIZE={basic_size}"
    command = ["cc", *defines.split(), "-xc", "-", "-o", program]
    subprocess.run(command, input=IMITATION, text=True, check=True)
    with started(program) as job, pytest.raises(UnsupportedPython, match=message):
        interpreter_of(job.process)


# As in 3.15, of which we have no shared build. Another variable comes first.
THREAD_STATE = """
__thread long other[3] = {1};
__attribute__((visibility("hidden"))) __thread void *_Py_tss_gilstate;
void *PyGILState_GetThisThreadState(void) { return _Py_tss_gilstate; }
"""


@pytest.mark.parametrize(
    "flags", ["-O0", "-O2", "-O2 -fno-plt -fno-omit-frame-pointer", "-O2 -ftls-model=local-dynamic"]
)
def test_a_stripped_librarys_thread_state_is_where_its_symbol_was(tmp_path, flags):
    library = tmp_path / "libpython.so"
    command = ["cc", "-shared", "-fPIC", *flags.split(), "-xc", "-", "-o", library]
    subprocess.run(command, input=THREAD_STATE, text=True, check=True)
    subprocess.run(["strip", library], check=True)
    with ElfFile(os.open(library, os.O_RDONLY), str(library)) as elf:
        assert elf.symbols.is_stripped and find_state_variable(elf) == 24
