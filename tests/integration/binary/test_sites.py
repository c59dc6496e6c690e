import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.binaries import (
    DATA,
    addresses_by_nm,
    build,
    instructions_by_objdump,
    open_elf,
    run,
    system_library,
)
from tracer.binary.elf.file import BadElf
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.lookup import SiteKind, find_sites, instruction_site

SIGN_SET = 8


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("sites") / "cases.so", "-shared", DATA / "site_cases.s")


@pytest.fixture(scope="module")
def labels(library):
    return addresses_by_nm(library)


@pytest.fixture
def elf(library):
    with open_elf(library) as elf:
        yield elf


def sites_of(elf, name):
    return find_sites(elf, [elf.symbols.find(name)])[0]


@pytest.mark.parametrize(
    "name",
    [
        "late_push",
        "argument_changed",
        "memory_changed",
        "loop_after_landing",
        "vex_first",
        "nop5_first",
    ],
)
def test_entry(elf, labels, name):
    entry = sites_of(elf, name).entry
    assert entry.address == labels[f"{name}.entry"]
    assert entry.emulated == (name == "late_push")


@pytest.mark.parametrize(
    "name",
    [
        "loop_at_start",
        "table_to_start",
        "locked_first",
        "prefixed_return",
        "jump_into_instruction",
        "undecodable",
        "cut_short",
        "runs_on",
    ],
)
def test_doubtful_code_gets_no_sites(elf, name):
    assert sites_of(elf, name) is None


@pytest.mark.parametrize("name", ["data_after_return", "hinted_branch", "table_before_other_data"])
def test_only_the_true_return_is_probed(elf, labels, name):
    (site,) = sites_of(elf, name).exits
    assert (site.address, site.kind) == (labels[f"{name}.exit"], SiteKind.RETURN)


def test_conditional_tail_jump(elf, labels):
    assert [(s.address, s.kind, s.condition) for s in sites_of(elf, "conditional_tail").exits] == [
        (labels["conditional_tail.tail"], SiteKind.TAIL, SIGN_SET),
        (labels["conditional_tail.exit"], SiteKind.RETURN, None),
    ]


def test_a_function_that_never_returns_has_no_exits(elf):
    assert sites_of(elf, "never_returns").exits == ()


def test_a_symbol_that_lies_gets_no_sites(elf, labels):
    true = elf.symbols.find("marked")
    lies = [
        Symbol("inside an instruction", true.address + 1, true.size - 1),
        Symbol("bare, inside", true.address + 1, 0),
        Symbol("too long", true.address, true.size + 1),
        Symbol("data", labels["not_code"], 1),
        Symbol("nowhere", 2**64 - 1, 2**64 - 1),
    ]
    *refused, bare, named = find_sites(elf, [*lies, Symbol("", true.address, 0), true])
    assert refused == [None] * len(lies)
    assert bare == named is not None


def test_marker_site(elf, labels):
    site = instruction_site(elf, labels["marked.marker"])
    assert (site.address, site.code, site.emulated) == (labels["marked.marker"], b"\x90", True)
    for address in (labels["marked"], labels["marked"] + 1, labels["not_code"], -1, 2**64):
        assert instruction_site(elf, address) is None


def test_a_file_that_was_rewritten_is_refused_and_a_deleted_one_is_not(library, tmp_path):
    path = Path(shutil.copy(library, tmp_path))
    with open_elf(path) as elf, path.open("ab", buffering=0) as writer:
        path.unlink()
        assert sites_of(elf, "marked") is not None
        writer.write(b"more")
        with pytest.raises(BadElf, match="written to"):
            sites_of(elf, "marked")


@pytest.mark.parametrize("options", [["-static"], ["-fno-asynchronous-unwind-tables"]])
def test_files_with_no_unwind_index_or_no_unwind_records(tmp_path, options):
    (tmp_path / "main.c").write_text("int main(int count) { return count * 1000; }")
    with open_elf(build(tmp_path / "main", *options, "-xc", tmp_path / "main.c")) as elf:
        main = elf.symbols.find("main")
        inside = Symbol("", main.address + 2, main.size - 2)
        whole, bare, lie = find_sites(elf, [main, Symbol("", main.address, 0), inside])
    assert [site.code for site in whole.exits] == [b"\xc3"]
    assert bare == (whole if options == ["-static"] else None)
    assert lie is None


@pytest.mark.parametrize(
    ("name", "needed"),
    [("libstdc++.so.6", "__cxa_begin_catch"), ("ld-linux-x86-64.so.2", "_dl_debug_state")],
)
def test_every_export_of_a_system_library_agrees_with_objdump(name, needed):
    path = system_library(name)
    with open_elf(path) as elf:
        assert sites_of(elf, needed).exits
        found = find_sites(elf, elf.symbols.functions(b""))
    assert found.count(None) < 0.1 * len(found)
    instructions = instructions_by_objdump(path)
    for sites in filter(None, found):
        assert all(instructions[site.address] == site.code for site in (sites.entry, *sites.exits))


def test_torch_operators_have_cheap_sites_which_a_second_run_takes_from_the_cache():
    torch = importlib.util.find_spec("torch")
    if torch is None:
        pytest.skip("needs torch")
    path = Path(torch.origin).parent / "lib/libtorch_cpu.so"
    operators = rb"^_ZN2at4_ops\d+\w+4callE"
    with open_elf(path) as elf:
        found = find_sites(elf, elf.symbols.functions(operators))
        boxed = find_sites(elf, elf.symbols.functions(rb"^_ZNK3c1010Dispatcher9callBoxedE"))
    assert len(found) > 3000 and len(boxed) > 1
    assert all(sites and sites.entry.emulated and sites.exits for sites in found + boxed)
    exits = [site for sites in found for site in sites.exits]
    assert sum(site.kind is SiteKind.CUT for site in exits) > 0.99 * len(exits)
    assert len(exits) < 1.1 * len(found)
    second_run = f"""
import os, sys
from tracer.binary.elf.file import ElfFile
from tracer.binary.sites.lookup import find_sites
elf = ElfFile(os.open(sys.argv[1], os.O_RDONLY), "")
print(find_sites(elf, elf.symbols.functions({operators!r})), "iced_x86" in sys.modules)
"""
    assert run(sys.executable, "-c", second_run, path) == f"{found} False\n"
