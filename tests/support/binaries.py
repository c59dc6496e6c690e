"""Builds and opens the files that the tests of tracer.binary read."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import paths
from tracer.binary.elf.file import ElfFile

DATA = paths.DATA / "binaries"


@pytest.fixture(scope="module", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def run(*command):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def build(output, *arguments):
    run("g++", "-o", output, *arguments)
    return output


def open_elf(path):
    return ElfFile(os.open(path, os.O_RDONLY), str(path))


def system_library(name):
    return Path(run("g++", f"-print-file-name={name}").strip()).resolve()


def addresses_by_nm(path):
    rows = (line.split() for line in run("nm", "--defined-only", path).splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def instructions_by_objdump(path):
    """The bytes of each instruction, by address."""
    rows = (
        line.split("\t") for line in run("objdump", "-dz", "--insn-width=15", path).splitlines()
    )
    return {int(row[0].strip(" :"), 16): bytes.fromhex(row[1]) for row in rows if len(row) == 3}
