import os
import re
import shutil
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.binaries import DATA, addresses_by_nm, build, open_elf, run
from tracer.binary.elf.file import BadElf, ElfFile, Marker
from tracer.binary.sites.lookup import find_sites, instruction_site


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("elf") / "cases.so"
    sources = (DATA / "site_cases.s", DATA / "site_cases.cpp")
    return build(path, "-O2", "-shared", "-fPIC", "-Wl,-soname,libcases.so.1", *sources)


def open_bytes(content):
    fd = os.memfd_create("elf")
    os.write(fd, content)
    return ElfFile(fd, "damaged")


def use_everything(elf):
    """Each part by itself, so that damage to one does not hide a fault in the next."""
    for use in (
        lambda: elf.soname,
        lambda: [instruction_site(elf, marker.address) for marker in elf.markers()],
        lambda: elf.symbols.find("work_done"),
        lambda: elf.symbols.glob("*work*", 1000),
        lambda: elf.symbols.containing(0x3000),
        lambda: find_sites(elf, elf.symbols.functions(b"")),
    ):
        with suppress(BadElf):
            use()


def test_segments_agree_with_readelf(library):
    loads = re.findall(r"LOAD +(\S+) (\S+) \S+ (\S+) (\S+) (...)", run("readelf", "-lW", library))
    with open_elf(library) as elf:
        assert elf.soname == "libcases.so.1"
        assert [(s.offset, s.vaddr, s.filesz, s.memsz, s.executable) for s in elf.segments] == [
            (*(int(number, 16) for number in numbers), "E" in flags) for *numbers, flags in loads
        ]


def test_addresses_and_offsets(library):
    labels = addresses_by_nm(library)
    with open_elf(library) as elf:
        assert elf.read(labels["marked"], 5) == b"\xb8\x90\x90\x90\x90"
        assert elf.address_of(elf.offset_of(labels["semaphore"])) == labels["semaphore"]
        assert elf.offset_of(labels["work_done"]) is None
        assert elf.address_of(library.stat().st_size - 1) is None
        for address, size in ((labels["marked"], 1 << 40), (labels["marked"], -1), (-1, 1)):
            with pytest.raises(BadElf):
                elf.read(address, size)


def test_markers_follow_a_moved_base(library):
    labels = addresses_by_nm(library)
    with open_elf(library) as elf:
        assert elf.markers() == [
            Marker(
                "demo", "guarded", labels["marked.marker"], labels["semaphore"], "8@%rdi -4@%esi"
            ),
            Marker("demo", "plain", labels["marked.marker"], 0, "8@%rdi -4@%esi"),
        ]


def test_identity_tells_apart_files_with_one_build_id(library, tmp_path):
    copy = shutil.copy2(library, tmp_path)
    with open_elf(library) as first, open_elf(library) as again, open_elf(copy) as other:
        assert first.identity == again.identity != other.identity


@pytest.mark.parametrize(
    ("offset", "patch", "reason"),
    [
        (0, b"#!/b", "not an ELF file"),
        (4, b"\x01", "not built for x86-64"),
        (18, struct.pack("<H", 183), "not built for x86-64"),
        (16, b"\x01", "neither an executable"),
        (32, b"\xff" * 8, "truncated or corrupt"),
        (56, b"\xff\xff", "program headers"),
    ],
)
def test_a_refused_file_is_closed(library, offset, patch, reason):
    content = bytearray(library.read_bytes())
    content[offset : offset + len(patch)] = patch
    before = os.listdir("/proc/self/fd")
    with pytest.raises(BadElf, match=reason):
        open_bytes(content)
    assert os.listdir("/proc/self/fd") == before


def test_a_file_truncated_anywhere_is_refused(library):
    content = library.read_bytes()
    for size in (*range(70), *range(70, len(content), 499)):
        with pytest.raises(BadElf), open_bytes(content[:size]) as elf:
            elf.symbols.functions(b"")


def test_a_file_truncated_while_open_is_refused(library):
    with open_bytes(library.read_bytes()) as elf:
        functions = elf.symbols.functions(b"case_")
        os.ftruncate(elf.fd, 100)
        with pytest.raises(BadElf):
            find_sites(elf, functions)


@settings(max_examples=120)
@given(st.randoms(use_true_random=True))
def test_damage_raises_nothing_but_bad_elf(library, random):
    content = bytearray(library.read_bytes())
    with open_elf(library) as elf:
        regions = [(s.offset, s.size) for s in elf.sections if 0 < s.size < len(content) - s.offset]
        section_headers = 64 * len(elf.sections)
    regions += [(0, 640), (len(content) - section_headers, section_headers)] * 4
    for _ in range(random.choice((1, 4, 16))):
        start, size = random.choice(regions)
        width = random.choice((1, 1, 2, 4, 8))
        position = (start + random.randrange(size)) // width * width
        patches = (bytes(width), b"\xff" * width, random.randbytes(width))
        content[position : position + width] = random.choice(patches)
    try:
        damaged = open_bytes(content)
    except BadElf as error:
        assert "damaged" in str(error)
    else:
        with damaged:
            use_everything(damaged)
