"""Compile the BPF programs with the distribution's bcc, for any kernel and without its headers."""

import hashlib
import json
import logging
import re
import subprocess
import tempfile
from pathlib import Path

from tracer import arch
from tracer.arch import machine
from tracer.capture import abi
from tracer.model.errors import TracerError

_log = logging.getLogger(__name__)

SYSTEM_PYTHON = "/usr/bin/python3"
INSTALL_BCC = "Install it: sudo apt install python3-bpfcc (on Fedora: sudo dnf install python3-bcc)"

MACHINE_HEADER = Path(arch.__file__).with_name(machine.UNAME).resolve() / "machine.h"
KERNEL_OFFSET = 15  # the source register of a load that stands for one; the kernel has no such kind
# A call of subprogram N is one of a helper whose number is (N + 1) << this | its argument's size.
SUBPROGRAM_SHIFT = 20
_KERNEL_FIELDS = {
    "task_struct": "__state on_cpu pid tgid thread_pid thread_node signal files mm nvcsw nivcsw "
    "real_parent exit_code",
    "signal_struct": "live thread_head pids oom_mm group_exit_code",
    "mm_struct": "exec_vm rss_stat binfmt",
    "percpu_counter": "count",
    "pid": "level numbers",
    "upid": "nr",
    "files_struct": "fdt",
    "fdtable": "fd",
    "file": "private_data",
    "perf_event": "hw",
    "hw_perf_event": "target",
}
# Each is a macro: `TASK_STRUCT_TGID` for a member's offset, and `SIZEOF_UPID` for a size.
KERNEL_OFFSETS: list[tuple[str, str | None]] = [
    ("upid", None),
    ("percpu_counter", None),
    *(
        (name, member)
        for name, members in (*_KERNEL_FIELDS.items(), *machine.KERNEL_FIELDS.items())
        for member in members.split()
    ),
]

_INTEGERS = "".join(
    f"typedef unsigned {name} u{bits}, __u{bits}, __be{bits};\n"
    f"typedef signed {name} s{bits}, __s{bits};\n"
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"))
)
_TYPES = f"""{_INTEGERS}
typedef u32 __wsum; typedef unsigned long size_t, uintptr_t; typedef _Bool bool;
#define __aligned_u64 u64 __attribute__((aligned(8)))
#define NULL ((void *)0)
"""
# bcc puts a prelude of its own before our code. This is the least of the kernel's headers that
# lets the prelude compile; our programs use none of it.
_HEADERS = {
    "linux/kconfig.h": "#define CONFIG_BPF_SYSCALL 1",
    "linux/types.h": _TYPES,
    "linux/version.h": "#define LINUX_VERSION_CODE 0x50f00\n"
    "#define KERNEL_VERSION(a, b, c) ((a) << 16 | (b) << 8 | (c))",
    "linux/log2.h": "",
    "linux/bpf_common.h": "",
    "asm/page.h": "",
    "uapi/linux/bpf.h": "",
    "uapi/linux/ptrace.h": "",
    "uapi/linux/if_ether.h": "",
    "uapi/linux/if_packet.h": "",
}


def has_bcc() -> bool:
    check = "import importlib.util as u; raise SystemExit(not u.find_spec('bcc.libbcc'))"
    try:
        return not subprocess.run(
            [SYSTEM_PYTHON, "-I", "-c", check], capture_output=True
        ).returncode
    except OSError:
        _log.debug("cannot run %s", SYSTEM_PYTHON, exc_info=True)
        return False


def source_digest() -> str:
    """A hash of all that goes into the compiler."""
    digest = hashlib.sha256(json.dumps([_macros(), _HEADERS]).encode())
    for source in [*sorted(abi.SOURCES.glob("*.[ch]")), MACHINE_HEADER]:
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _macros() -> list[str]:
    names = (f"{name}_{member}" if member else f"SIZEOF_{name}" for name, member in KERNEL_OFFSETS)
    return [
        f"-D{name.upper()}=bpf_pseudo_fd({KERNEL_OFFSET},{at})" for at, name in enumerate(names)
    ]


def compile_programs() -> bytes:
    """JSON: `programs` and `subprograms` in hex, their `source`'s digest, and the `compiler`."""
    if not has_bcc():
        raise TracerError(
            "The probes' C source has changed, and bcc, which compiles it, is not installed.",
            INSTALL_BCC,
        )
    digest = source_digest()
    source = "".join(path.read_text() for path in sorted(abi.SOURCES.glob("*.bpf.c")))
    subprograms = re.findall(r"^long (\w+)\(", source, re.MULTILINE)
    numbers = (f"-DSUBPROGRAM_{n}={at << SUBPROGRAM_SHIFT}" for at, n in enumerate(subprograms, 1))
    request = {
        "source": source,
        "flags": [f"-I{abi.SOURCES.resolve()}", f"-I{MACHINE_HEADER.parent}", *_macros(), *numbers],
        "programs": re.findall(r"^int (\w+)\(", source, re.MULTILINE),
        "subprograms": subprograms,
    }
    with tempfile.TemporaryDirectory(prefix="tracer-headers-") as tree:
        for name, text in _HEADERS.items():
            header = Path(tree, "include", name)
            header.parent.mkdir(parents=True, exist_ok=True)
            header.write_text(f"#pragma once\n{text}\n")
        child = subprocess.run(
            [SYSTEM_PYTHON, "-I", str(Path(__file__).with_name("bcc_child.py"))],
            input=json.dumps(request).encode(),
            capture_output=True,
            env={"BCC_KERNEL_SOURCE": tree},
            start_new_session=True,
        )
    if child.returncode:
        output = child.stderr.decode(errors="replace")
        errors = [line for line in output.splitlines() if "error" in line.lower()]
        raise TracerError(
            f"bcc could not compile the probes: {'; '.join(errors[:5]) or output[-500:]}",
            "Please report this with the output of `tracer doctor`.",
        )
    return json.dumps({"source": digest, **json.loads(child.stdout)}, indent=1).encode() + b"\n"
