"""Lines and functions of libraries built here, against addr2line."""

import os
import random
import re
import subprocess
import sys

import pytest

from tracer.binary.dwarf import debug_info
from tracer.binary.dwarf.debug_info import functions_under, sources_of
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.binary.elf.symbols import short_name
from tracer.model.errors import TracerError

SOURCES = {
    "include/shared.h": """
        static inline int twice(volatile int *x) { return *x * 2; }
        template <class T> __attribute__((noinline)) T halve(T x) { return x / 2; }
    """,
    "src/ops/add.cpp": """
        #include "shared.h"
        int add(int *x) {
            return twice(x) + 1;
        }
        int checked(int x) {
            if (x < 0) throw x;
            return halve(x);
        }
    """,
    "src/ops[2]/größe.cpp": """
        #include "shared.h"
        int size(int x) {
            return halve(x) + 3;
        }
    """,
}
BUILD_ID = "ab" + "cd" * 19


def source_of(elf, address):
    return sources_of(elf, [address]).get(address)


def build(folder, *flags):
    for name, text in SOURCES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    units = [name for name in SOURCES if name.endswith(".cpp")]
    command = ["c++", "-O2", "-shared", "-fPIC", "-Iinclude", *flags, *units, "-o", "lib.so"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "lib.so"


def opened(path):
    return ElfFile(os.open(path, os.O_RDONLY), str(path))


def code_addresses(elf):
    functions = elf.symbols.functions(b"")
    return [at for one in functions for at in range(one.address, one.address + one.size)]


def addr2line(path, addresses):
    output = subprocess.check_output(["addr2line", "-e", path, *map(hex, addresses)], text=True)
    matches = (re.match(r"(/.*):([1-9]\d*)", line) for line in output.splitlines())
    return {at: (m[1], int(m[2])) for at, m in zip(addresses, matches, strict=True) if m}


def names(elf, pattern):
    return {
        re.search(r"(\w+)(<|$)", short_name(f.name))[1] for f in functions_under(elf, pattern, 9)
    }


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """What addr2line says. The code is the same whatever form its debug information takes."""
    path = build(tmp_path_factory.mktemp("reference"), "-gdwarf-4")
    with opened(path) as elf:
        found = addr2line(path, code_addresses(elf))
    assert len(found) > 20
    return {at: (os.path.relpath(file, path.parent), line) for at, (file, line) in found.items()}


def assert_matches(elf, folder, reference):
    expected = {at: (str(folder / file), line) for at, (file, line) in reference.items()}
    assert sources_of(elf, code_addresses(elf)) == expected


@pytest.mark.parametrize(
    "flags", ["-gdwarf-4", "-gdwarf-5", "-g -gz", "-g -gz=zlib-gnu", "-g -gsplit-dwarf"]
)
def test_lines_and_functions(tmp_path, flags, reference):
    with opened(build(tmp_path, *flags.split())) as elf:
        assert_matches(elf, tmp_path, reference)
        assert source_of(elf, 0) is source_of(elf, -1) is source_of(elf, 1 << 64) is None
        # The first instruction of `add` is the header's, inlined.
        assert names(elf, "src/ops") == {"add", "checked"}
        assert names(elf, "*.h") == {"halve"}


def test_lines_without_an_index_of_addresses(tmp_path, reference):
    path = build(tmp_path, "-g")
    subprocess.run(["objcopy", "-R", ".debug_aranges", path], check=True)
    with opened(path) as elf:
        assert_matches(elf, tmp_path, reference)


def test_patterns_and_the_limit(tmp_path):
    with opened(build(tmp_path, "-g")) as elf:
        assert names(elf, f"{tmp_path}/src/") == names(elf, "./src") == {"add", "checked", "size"}
        assert (
            names(elf, "ops[2]") == names(elf, "größe.cpp") == names(elf, "s*/g*.cpp") == {"size"}
        )
        assert names(elf, "rc/ops") == names(elf, "/src") == names(elf, "src/op") == set()
        with pytest.raises(TracerError, match="holds 3 functions"):
            functions_under(elf, "src", 2)


def test_no_child_is_started_without_lines_or_for_a_known_address(tmp_path, monkeypatch):
    with opened(build(tmp_path / "a")) as plain, opened(build(tmp_path / "b", "-g")) as debug:
        address = debug.symbols.find("_Z4sizei").address
        source = source_of(debug, address)
        monkeypatch.setattr(subprocess, "run", None)
        assert source_of(debug, address) == source != source_of(plain, address)
        assert functions_under(plain, "src", 9) is None


def test_a_separate_file_is_used_only_if_it_fits(tmp_path, monkeypatch, reference):
    monkeypatch.setattr(debug_info, "DEBUG_FOLDER", str(tmp_path))
    path = build(tmp_path, "-g", f"-Wl,--build-id=0x{BUILD_ID}")
    other = build(tmp_path / "other", "-O0", f"-Wl,--build-id=0x{BUILD_ID}")
    separate = tmp_path / f".build-id/{BUILD_ID[:2]}/{BUILD_ID[2:]}.debug"
    separate.parent.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", path, separate], check=True)
    subprocess.run(["strip", "-g", path], check=True)
    with opened(path) as elf, opened(other) as impostor:
        assert_matches(elf, tmp_path, reference)
        assert sources_of(impostor, code_addresses(impostor)) == {}


def test_the_reader_can_open_no_file_and_is_not_root(tmp_path):
    (named := tmp_path / "named.dwo").touch()
    script = f"""
import os, runpy
runpy.run_path({str(debug_info._READER)!r})["_confine"](0, 5)
print(os.geteuid())
open({str(named)!r})
"""
    result = subprocess.run([sys.executable, "-ISc", script], capture_output=True, text=True)
    assert int(result.stdout) != 0
    assert "Too many open files" in result.stderr


def test_a_reader_that_hangs_is_ended_and_not_asked_again(tmp_path, monkeypatch):
    (double := tmp_path / "reader_double.py").write_text("import signal; signal.pause()")
    monkeypatch.setattr(debug_info, "_READER", double)
    monkeypatch.setattr(debug_info, "_TIMEOUT_S", {"lines": 0.05, "entries": 0.05})
    with opened(build(tmp_path, "-g")) as elf:
        first, second, *_ = code_addresses(elf)
        with pytest.raises(BadElf, match="takes over"):
            functions_under(elf, "src", 9)
        assert source_of(elf, first) is None
        monkeypatch.setattr(subprocess, "run", None)
        assert source_of(elf, second) is None


@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5", "-g -gz"])
def test_corrupt_dwarf_does_no_harm(tmp_path, flags):
    path = build(tmp_path, *flags.split())
    with opened(path) as elf:
        addresses = code_addresses(elf)
        intact = sources_of(elf, addresses)
        parts = ("line", "info", "abbrev", "aranges", "str")
        sections = [elf.section_named(f".debug_{part}") for part in parts]
    chance, changed = random.Random(flags), 0
    for number in range(20):
        image, section = bytearray(path.read_bytes()), sections[number % len(sections)]
        start, end = section.offset + chance.randrange(section.size), section.offset + section.size
        length = chance.choice([1, min(8, end - start), end - start])
        image[start : start + length] = chance.choice([bytes, chance.randbytes])(length)
        (spoiled := tmp_path / f"spoiled{number}.so").write_bytes(image)
        with opened(spoiled) as elf:
            found = sources_of(elf, addresses)
            assert all(file and line > 0 for file, line in found.values())
            changed += found != intact
            try:
                assert len(functions_under(elf, "*", 9)) <= 4
            except BadElf:
                changed += 1
    assert changed


def test_a_file_truncated_while_open_has_no_lines(tmp_path):
    with opened(path := build(tmp_path, "-g")) as elf:
        addresses = code_addresses(elf)
        os.truncate(path, elf.section_named(".debug_line").offset + 8)
        assert sources_of(elf, addresses) == {}
