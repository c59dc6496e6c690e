"""Runs compiled functions one instruction at a time, and replays the steps against their sites."""

import shutil
from collections import defaultdict, namedtuple

import pytest

from tests.support.binaries import (
    DATA,
    addresses_by_nm,
    instructions_by_objdump,
    open_elf,
    run,
)
from tests.support.compiled import compiled
from tracer.binary.elf.symbols import Symbol
from tracer.binary.sites.lookup import SiteKind, find_sites

BUILDS = {
    "O0": "-O0 -shared -fPIC",
    "O2": "-O2 -shared -fPIC -fcf-protection=none -fno-stack-protector",
    "Os no PLT": "-Os -shared -fPIC -fno-plt",
    "hardened": "-O2 -shared -fPIC -fcf-protection -fstack-protector-strong -Wl,-z,ibtplt",
    "stripped": "-O2 -shared -fPIC",
    "fixed address": "-O3 -no-pie -fno-pie -rdynamic",
}
Step = namedtuple("Step", "address stack flags arguments work")
Call = namedtuple("Call", "threw work steps")
Program = namedtuple("Program", "path starts sites calls")


@pytest.fixture(scope="module")
def stepper():
    return compiled("stepper", "g++", "-O1", DATA / "stepper.cpp")


@pytest.fixture(scope="module")
def programs(tmp_path_factory, stepper):
    built = {}

    def program(name):
        if name not in built:
            built[name] = step_through(name, tmp_path_factory.mktemp("cases") / "cases", stepper)
        return built[name]

    return program


def step_through(name, path, stepper):
    is_library = "-shared" in BUILDS[name]
    sources = [DATA / "site_cases.cpp"] + ([] if is_library else [DATA / "stepper.cpp"])
    shutil.copy(compiled("cases", "g++", *BUILDS[name].split(), *sources), path)
    starts = {
        symbol.removeprefix("case_"): address
        for symbol, address in addresses_by_nm(path).items()
        if symbol.startswith("case_") and "." not in symbol
    }
    if name == "stripped":
        run("strip", path)
    with open_elf(path) as elf:
        functions = [
            Symbol("", address, 0) if name == "stripped" else elf.symbols.find(f"case_{case}")
            for case, address in starts.items()
        ]
        sites = dict(zip(starts, find_sites(elf, functions), strict=True))
        end = max(segment.vaddr + segment.memsz for segment in elf.segments)
    command = (stepper, path) if is_library else (path, "-")
    calls = defaultdict(list)
    for line in run(*command, end, *starts.values()).splitlines():
        start, threw, work, *steps = line.split()
        steps = [Step(*map(int, step.split(","))) for step in steps]
        calls[int(start)].append(Call(threw == "1", int(work), steps))
    return Program(path, starts, sites, calls)


def holds(condition, flags):
    if condition is None:
        return True
    carry, parity, zero, sign, overflow = (bool(flags >> bit & 1) for bit in (0, 2, 6, 7, 11))
    less = sign != overflow
    tests = (overflow, carry, zero, carry or zero, sign, parity, less, less or zero)
    return tests[condition >> 1] != bool(condition & 1)


def replay(start, sites, call):
    """Pairs entries with exits as the kernel side does, and checks each hit."""
    exits = {site.address: site for site in sites.exits}
    assert len(exits) == len(sites.exits)
    frames, closed, unseen_call, last_exit = [], set(), None, None
    for step in call.steps:
        closed = {stack for stack in closed if stack >= step.stack}
        if step.address == start:
            assert unseen_call is None
            unseen_call = step
        if step.address == sites.entry.address:
            assert (step.stack, step.arguments) == (unseen_call.stack, unseen_call.arguments)
            unseen_call = None
            frames.append(step.stack)
            closed.discard(step.stack)
        site = exits.get(step.address)
        if site is None or not holds(site.condition, step.flags):
            continue
        assert site.kind is SiteKind.CUT or step.stack not in closed, "a second exit fired"
        if site.kind is SiteKind.CUT:
            closed.add(frames.pop())
            last_exit = (site, step)
        while site.kind is not SiteKind.CUT and frames and frames[-1] == step.stack:
            frames.pop()
            # A pointer may lead to a function whose return is a site too. That finds no frame.
            if site.kind is SiteKind.RETURN:
                closed.add(step.stack)
            last_exit = (site, step)
    assert unseen_call is None
    assert len(frames) == call.threw
    if not call.threw:
        site, step = last_exit
        assert site.kind is SiteKind.TAIL or step.work == call.work, "work followed the exit"


@pytest.mark.parametrize("name", BUILDS)
def test_each_call_fires_the_entry_once_and_each_return_one_exit(programs, name, subtests):
    program = programs(name)
    assert len(program.starts) > 25
    for case, start in program.starts.items():
        with subtests.test(case):
            assert program.sites[case] is not None
            assert len(program.calls[start]) == 6
            tails = [site for site in program.sites[case].exits if site.kind is SiteKind.TAIL]
            assert len(tails) <= (case.startswith("tail_") or case == "leaf_switch")
            for call in program.calls[start]:
                replay(start, program.sites[case], call)


@pytest.mark.parametrize("name", BUILDS)
def test_sites_are_the_instructions_that_objdump_sees(programs, name):
    program = programs(name)
    instructions = instructions_by_objdump(program.path)
    cuts = []
    for sites in program.sites.values():
        for site in (sites.entry, *sites.exits):
            assert instructions[site.address] == site.code
        cuts += [site for site in sites.exits if site.kind is SiteKind.CUT]
    assert cuts and all(site.emulated for site in cuts)
    assert len({site.address for site in cuts}) == len(cuts)


@pytest.mark.parametrize(
    ("name", "case", "kinds"),
    [
        ("hardened", "canary", ["CUT"]),
        ("O2", "frees", ["CUT", "RETURN"]),
        ("O2", "guard", ["RETURN"]),
        ("O2", "tail", ["RETURN"]),
        ("O2", "tail_through_plt", ["RETURN"]),
        ("hardened", "tail_through_plt", ["RETURN"]),
        ("Os no PLT", "tail_through_plt", ["RETURN"]),
        ("O2", "tail_four_deep", ["RETURN"]),
        ("O2", "tail_five_deep", ["TAIL"]),
        ("O2", "tail_to_other_file", ["TAIL"]),
        ("O2", "tail_through_pointer", ["TAIL"]),
        ("fixed address", "tail_through_table", ["TAIL"]),
    ],
)
def test_kinds_of_exit(programs, name, case, kinds):
    assert sorted(site.kind.name for site in programs(name).sites[case].exits) == kinds


def test_a_function_with_a_switch_gets_cheap_exits_too(programs):
    assert SiteKind.CUT in {site.kind for site in programs("O2").sites["switch_and_free"].exits}


@pytest.mark.parametrize("name", BUILDS)
def test_no_site_is_hit_on_every_turn_of_a_loop(programs, name):
    program = programs(name)
    exits = {site.address for site in program.sites["loop"].exits}
    for call in program.calls[program.starts["loop"]]:
        assert 1 <= sum(step.address in exits for step in call.steps) <= 2
