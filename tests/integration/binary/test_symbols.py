import fnmatch
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.binaries import (
    DATA,
    addresses_by_nm,
    build,
    open_elf,
    run,
    system_library,
)
from tracer.binary.elf import symbol_section
from tracer.binary.elf.names import spellings
from tracer.binary.elf.patterns import Glob
from tracer.binary.elf.symbols import SymbolTable, demangle, short_name
from tracer.model.errors import TracerError


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("symbols")
    twin = folder / "twin.c"
    twin.write_text("static __attribute__((used)) int twin(void) { return 2; }")
    sources = (DATA / "symbol_cases.cpp", "-xc", twin)
    return build(folder / "cases.so", "-O2", "-shared", "-fPIC", *sources)


@pytest.fixture
def symbols(library):
    with open_elf(library) as elf:
        yield elf.symbols


@pytest.fixture(scope="module")
def standard_names():
    with open_elf(system_library("libstdc++.so.6")) as elf:
        return [symbol.name for symbol in elf.symbols.functions(b"")]


def test_find_agrees_with_nm(library, symbols):
    for name, address in addresses_by_nm(library).items():
        if name != "twin":
            assert symbols.find(name).address == address
    assert symbols.find("plain_data").size == 4
    assert [symbols.find(name) for name in ("abort", "plai", "lain", "", "a\0")] == [None] * 5


def test_find_takes_the_default_version():
    path = system_library("libc.so.6")
    listing = run("nm", "-D", "--defined-only", path)
    with open_elf(path) as elf:
        for name in ("realpath", "pthread_cond_wait", "glob"):
            (address,) = re.findall(rf"(\w+) \w {name}@@", listing)
            assert elf.symbols.find(name).address == int(address, 16)


def test_functions_are_true_entries_once_each(library, symbols):
    assert "_ZN4demo4workEi.cold" in addresses_by_nm(library)
    assert [s.name for s in symbols.functions(rb"4workEi")] == ["_ZN4demo4workEi"]
    assert [s.address for s in symbols.functions(rb"^plain")] == [symbols.find("plain").address]
    assert [s.name for s in symbols.functions(rb"alias$")] == ["plain_alias"]
    assert len({s.address for s in symbols.functions(rb"^twin$")}) == 2


def test_names_across_the_edges_of_chunks(symbols, monkeypatch):
    expected = symbols.functions(b"demo")
    assert len(expected) == 6
    monkeypatch.setattr(symbol_section, "_ROWS_PER_CHUNK", 7)
    for size in range(150, 200):
        monkeypatch.setattr(symbol_section, "_CHUNK", size)
        assert symbols.functions(b"demo") == expected


@pytest.mark.parametrize("chunk", [151, 1 << 20])
def test_the_index_finds_what_a_scan_does(library, symbols, monkeypatch, chunk):
    def search():
        found = [symbols.functions(b"^" + start) for start in starts]
        return found, [symbols.find(name) for name in names]

    names = [*addresses_by_nm(library), "abort", "plai", "_ZN4demo6workerEv" * 3]
    starts = {re.escape(name[:size]).encode() for name in names for size in (4, 9, 16, 99)}
    starts |= {b"(plain|twin)", b"_ZNK?4demo"}
    expected = search()
    monkeypatch.setattr(symbol_section, "_ROWS_PER_CHUNK", 7)
    monkeypatch.setattr(symbol_section, "_CHUNK", chunk)
    monkeypatch.setattr(SymbolTable, "_is_large", lambda _: True)
    monkeypatch.setattr(SymbolTable, "_cached", lambda _, what, compute: compute())
    with symbols.indexed():
        assert search() == expected
        assert symbols.dynamic._heads is not None
    assert symbols.dynamic._heads is None


def test_questions_of_existence(symbols):
    assert symbols.has_function(rb"^twin$") and not symbols.has_function(rb"^plain_data$")
    assert symbols.may_export(b"6worker") and not symbols.may_export(b"twin_")


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("demo::work", ["demo::work", "demo::work"]),
        ("demo::work(int)", ["demo::work"]),
        ("demo::work*", ["demo::work", "demo::work", "demo::worker"]),
        ("_ZN4demo6w*", ["demo::worker"]),
        ("*::w[aeiou]rke?", ["demo::worker"]),
        ("demo::label", ["demo::label"]),
        ("demo::twice", ["demo::twice<long>"]),
        ("demo::twice<long>(long)", ["demo::twice<long>"]),
        ("long demo::twice<long>(long)", ["demo::twice<long>"]),
        ("demo::Row::operator[]", ["demo::Row::operator[]"]),
        ("plain", ["plain"]),
        ("plain_data", []),
        ("work", []),
    ],
)
def test_glob(symbols, glob, expected):
    assert sorted(short_name(symbol.name) for symbol in symbols.glob(glob, 3)) == expected


def test_glob_past_its_limit_gives_the_count(symbols):
    with pytest.raises(TracerError, match=r"matches 6 functions .* limit is 5"):
        symbols.glob("demo::*", 5)


def test_containing_is_never_merely_the_nearest(symbols):
    worker, cold = symbols.find("_ZN4demo6workerEv"), symbols.find("_ZN4demo4workEi.cold")
    assert symbols.containing(worker.address) == worker
    assert symbols.containing(worker.address + worker.size - 1) == worker
    assert symbols.containing(cold.address) == cold
    for address in (worker.address + worker.size, symbols.find("plain_data").address, -1, 2**70):
        assert symbols.containing(address) is None


def test_a_stripped_file_keeps_its_exports(library, symbols, tmp_path):
    run("strip", "-o", tmp_path / "stripped.so", library)
    with open_elf(tmp_path / "stripped.so") as elf:
        assert elf.symbols.is_stripped and not symbols.is_stripped
        assert elf.symbols.functions(b"demo") == symbols.functions(b"demo")
        assert elf.symbols.containing(symbols.find("twin").address) is None


def test_hostile_names_stay_mangled_and_later_names_still_work():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    doubling = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    for name in (doubling, "_Z1f" + "P" * 200_000 + "i", "_Z1f\0", "_Z1f\n_Z1gv", "_Z1\udc80"):
        assert demangle(name) == name
    assert demangle("_Z1f" + "P" * 600 + "i") == "f(int" + "*" * 600 + ")"


@settings(max_examples=500)
@given(st.data())
def test_the_prefilter_of_a_glob_drops_no_match(standard_names, data):
    name = data.draw(st.sampled_from(standard_names))
    text = data.draw(st.sampled_from([name, *spellings(name)]))
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    for glob in (f"{text[:start]}*{text[end:]}", f"*{text[start:end]}*"):
        if fnmatch.fnmatchcase(text, glob):
            assert all(needed in name.encode() for needed in Glob(glob).required_texts)
