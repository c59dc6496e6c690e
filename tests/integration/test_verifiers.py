"""Every BPF program passes the verifiers of older kernels, with room to grow.

This only loads them, which takes seconds. Run it with `-s` to see the verifier's counts.
"""

import re
import struct
import subprocess

import pytest

from tests.support.old_kernel import KERNELS, boot_into, kernel_types
from tests.support.paths import REPOSITORY
from tracer.capture import abi, maps
from tracer.capture.loader import btf
from tracer.capture.loader.compiled import compiled_programs
from tracer.capture.loader.compiler import KERNEL_OFFSETS
from tracer.linux import syscalls

_VERIFIER_LIMIT = 1_000_000
_FIRST_MAP_FD = 100
_KINDS = {
    "samples": syscalls.PERF_PROGRAM,
    "faults": syscalls.PERF_PROGRAM,
    "family": syscalls.RAW_TRACEPOINT_PROGRAM,
}


def kind_of(name):
    (source,) = (p for p in abi.SOURCES.glob("*.bpf.c") if f"\nint {name}(" in p.read_text())
    return _KINDS.get(source.name.partition(".")[0], syscalls.UPROBE_PROGRAM)


def job_for(series):
    """What load_bpf.c reads."""
    shapes = [shape for _, shape in sorted(maps.shapes(span_ring_size=1 << 20).items())]
    fds = range(_FIRST_MAP_FD, _FIRST_MAP_FD + len(shapes))
    offsets = btf.offsets(kernel_types(series).read_bytes(), KERNEL_OFFSETS)
    parts = [struct.pack("I", len(shapes)), *(struct.pack("5I", *shape) for shape in shapes)]
    compiled = compiled_programs()
    for name in compiled.programs:
        code, subprograms = compiled.link(name, fds, offsets)
        types, functions = btf.describe_functions(subprograms)
        sizes = len(code) // 8, len(types), len(functions) // 8
        parts += [
            struct.pack("32s4I", name.encode(), kind_of(name), *sizes),
            code,
            types,
            functions,
        ]
    return b"".join(parts)


@pytest.mark.heavy
@pytest.mark.timeout(900)
@pytest.mark.parametrize("series", KERNELS)
def test_every_program_loads_within_a_third_of_the_limit(series, tmp_path):
    tree, log = tmp_path / "tree", tmp_path / "console.log"
    tree.mkdir()
    (tree / "job").write_bytes(job_for(series))
    source = REPOSITORY / "tests/programs/load_bpf.c"
    subprocess.run(["cc", "-static", "-o", tree / "init", source], check=True)

    status = boot_into(series, tree, log, timeout_s=600)

    console = log.read_text(errors="replace")
    found = re.findall(r"^(\w+): loaded$.*?^processed (\d+) insns", console, re.M | re.S)
    counts = {name: int(count) for name, count in found}
    print(f"\nLinux {series}", *(f"{count:9,} {name}" for name, count in counts.items()), sep="\n")
    assert status == 0, console
    assert "WARNING" not in console
    assert counts.keys() == compiled_programs().programs.keys()
    assert max(counts.values()) < _VERIFIER_LIMIT / 3
