"""The `Machine` of tracer/arch/interface.py for x86-64, which says what each name means."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tracer.arch.types import ArgumentPlace, Operand, Parameter, ThreadLocal

NAME = "x86-64"
UNAME = "x86_64"

SYSCALLS: Mapping[str, int] = {
    "read": 0, "write": 1, "open": 2, "poll": 7, "mmap": 9, "ioctl": 16, "pread": 17, "pwrite": 18,
    "readv": 19, "writev": 20, "select": 23, "pause": 34, "nanosleep": 35, "connect": 42,
    "accept": 43, "sendto": 44, "recvfrom": 45, "sendmsg": 46, "recvmsg": 47, "clone": 56,
    "vfork": 58, "wait4": 61, "fcntl": 72, "flock": 73, "fsync": 74, "fdatasync": 75,
    "setgroups": 116, "sigtimedwait": 128, "sigsuspend": 130, "futex": 202, "io_getevents": 208,
    "restart_syscall": 219, "clock_nanosleep": 230, "epoll_wait": 232, "waitid": 247, "openat": 257,
    "pselect": 270, "ppoll": 271, "epoll_pwait": 281, "accept4": 288, "perf_event_open": 298,
    "bpf": 321, "io_uring_enter": 426, "clone3": 435, "openat2": 437, "epoll_pwait2": 441,
    "landlock_create_ruleset": 444, "landlock_add_rule": 445, "landlock_restrict_self": 446,
}  # fmt: skip
KERNEL_FIELDS: Mapping[str, str] = {"task_struct": "thread", "thread_struct": "fsbase"}
_SAVED_REGISTERS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - rip - - rsp"
REGISTER_OFFSETS: Mapping[str, int] = {
    name: 8 * at for at, name in enumerate(_SAVED_REGISTERS.split()) if name != "-"
}
SYSCALL_REGISTERS: Sequence[str] = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
_PERF_ORDER = "rax rbx rcx rdx rsi rdi rbp rsp rip - - - - - - - r8 r9 r10 r11 r12 r13 r14 r15"
PERF_REGISTERS: Mapping[str, int] = {
    name: bit for bit, name in enumerate(_PERF_ORDER.split()) if name != "-"
}

_DWARF_ORDER = "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"
DWARF_NUMBERS: Mapping[str, int] = {name: at for at, name in enumerate(_DWARF_ORDER.split())}
STACK_POINTER = "rsp"
PROGRAM_COUNTER = "rip"
RESULT_REGISTER = "rax"
ARGUMENT_REGISTERS: Sequence[str] = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
CALLEE_SAVED: Sequence[str] = ("rbx", "rbp", "r12", "r13", "r14", "r15")
RETURN_ADDRESS = Operand("rsp", 0)
STACK_ARGUMENTS_AT = 8
_FLOAT_REGISTERS = 8
_MAX_WORDS_IN_REGISTERS = 2

ELF_MACHINE = 62
RELATIVE_RELOCATION = 8
POINTER_RELOCATIONS: Sequence[int] = (1, RELATIVE_RELOCATION)  # the first is R_X86_64_64
SLOT_RELOCATIONS: Sequence[int] = (6, 7)  # R_X86_64_GLOB_DAT and R_X86_64_JUMP_SLOT
MAX_STUB_SIZE = 17
# endbr64; mov r11d, index (by mold); bnd jmp [rip + slot]
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
# mov rax, fs:[offset]
_OWN_THREAD_LOCAL = re.compile(rb"\x64\x48\x8b\x04\x25(...\xff)", re.DOTALL)
# lea rdi, [rip + library and offset]; call __tls_get_addr; leave the frame; mov rax, [rax + offset]
_LIBRARY_THREAD_LOCAL = re.compile(
    rb"\x48\x8d\x3d(....)(?:\x66\x66?\x48)?(?:\xe8|\xff\x15)...."
    rb"(?:\x48\x83\xc4\x08|[\x58-\x5f])?\x48\x8b(?:\x00|\x80(....))",
    re.DOTALL,
)

BREAKPOINT = b"\xcc"
MARKER = b"\x90"
MAX_INSTRUCTION_SIZE = 15
CALL_SIZES: Sequence[int] = range(2, 9)
# push rbx; pop rbx; dec rdi; jnz loop; ret
CALIBRATION_LOOP = bytes.fromhex("535b48ffcf75f9c3")
CALIBRATION_EMULATED = 0
CALIBRATION_STEPPED = 1


def marker_operand(text: str) -> Operand | None:
    match = re.fullmatch(r"-?\d@(?:%(\w+)|(-?\d{1,9})?\(%(\w+)\))", text)
    if not match or not (register := _whole_register(match[1] or match[3])):
        return None
    return Operand(register, None if match[1] else int(match[2] or 0))


def _whole_register(name: str) -> str | None:
    """`rax` for `eax` or `ax`, `r8` for `r8d`; None for what is not a low part of a register."""
    candidates = (name, f"r{name[1:]}", f"r{name}", name[:-1], f"r{name[:-1]}", f"r{name[0]}x")
    if name.endswith("h"):
        return None
    return next((whole for whole in candidates if whole in REGISTER_OFFSETS), None)


def place_arguments(
    parameters: Iterable[Parameter], returns_in_memory: bool
) -> Iterator[ArgumentPlace]:
    """By the System V convention, in which the address of such a result comes first."""
    integers, floats, stack = int(returns_in_memory), 0, 0
    for parameter in parameters:
        if (
            sum(parameter) <= _MAX_WORDS_IN_REGISTERS
            and integers + parameter.integers <= len(ARGUMENT_REGISTERS)
            and floats + parameter.floats <= _FLOAT_REGISTERS
        ):
            yield ArgumentPlace(integers, stack)
            integers, floats = integers + parameter.integers, floats + parameter.floats
        else:
            yield ArgumentPlace(None, stack)
            stack += 8 * sum(parameter)


def stub_slot(code: bytes, address: int) -> int | None:
    match = _STUB.match(code)
    return match and address + match.end() + int.from_bytes(match[1], "little", signed=True)


def thread_local_read(code: bytes, address: int) -> ThreadLocal | None:
    if match := _OWN_THREAD_LOCAL.search(code):
        return ThreadLocal(int.from_bytes(match[1], "little", signed=True))
    if match := _LIBRARY_THREAD_LOCAL.search(code):
        pair = address + match.end(1) + int.from_bytes(match[1], "little", signed=True)
        return ThreadLocal(int.from_bytes(match[2] or b"", "little"), pair + 8)
    return None


def opposite(condition: int) -> int:
    return condition ^ 1
