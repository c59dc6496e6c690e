"""What depends on the processor, apart from its instructions (binary/x86.py, bpf/x86_64.h)."""

import platform
import sys

from tracer.model.errors import TracerError

SYS_FUTEX = 202
SYS_PERF_EVENT_OPEN = 298
SYS_BPF = 321

_SAVED_REGISTERS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - rip - - rsp"
REGISTER_OFFSETS = {name: 8 * at for at, name in enumerate(_SAVED_REGISTERS.split())}
DWARF_REGISTERS = (
    "rax",
    "rdx",
    "rcx",
    "rbx",
    "rsi",
    "rdi",
    "rbp",
    "rsp",
    *(f"r{n}" for n in range(8, 16)),
    "rip",
)
RESULT_REGISTER = "rax"
ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")

# void loop(long count): push rbx; pop rbx; dec rdi; jnz loop; ret
CALIBRATION_LOOP = bytes.fromhex("535b48ffcf75f9c3")
CALIBRATION_EMULATED, CALIBRATION_STEPPED = 0, 1
BREAKPOINT = 0xCC


def whole_register(name: str) -> str | None:
    """`rax` for `eax` or `ax`, `r8` for `r8d`; None for what is not a low part of a register."""
    candidates = (name, f"r{name[1:]}", f"r{name}", name[:-1], f"r{name[:-1]}", f"r{name[0]}x")
    if name.endswith("h"):
        return None
    return next((whole for whole in candidates if whole in REGISTER_OFFSETS), None)


def require_supported() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise TracerError(
            f"Tracing needs Linux on x86-64; this is {platform.system()} on {platform.machine()}.",
            "Trace on an x86-64 host. Its recordings open here with `tracer report` and `serve`.",
        )
