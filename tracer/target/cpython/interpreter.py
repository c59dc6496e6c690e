"""Finds CPython in a process. Every fact comes from the file, so it need not have started yet."""

import dataclasses
import logging
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from tracer.arch import machine
from tracer.arch.cpython import LAYOUTS, PUBLISHED_AT, Layout
from tracer.binary.elf.file import BadElf, ElfFile
from tracer.model.errors import TracerError
from tracer.model.text import decode
from tracer.target.libraries import Libraries, Library
from tracer.target.process import Process, ThreadState

_DEBUG_COOKIE = b"xdebugpy"
_DEBUG_FREE_THREADED = 16
# Only user space needs these, so a patch release is free to move them.
_MOVABLE_FIELDS = (
    "runtime_interpreters",
    "interpreter_next",
    "interpreter_threads",
    "interpreter_modules",
    "thread_next",
)
_MAX_SEARCHED_BYTES = 32 << 20
_MAX_GETTER_SIZE = 64

_log = logging.getLogger(__name__)


class UnsupportedPython(TracerError):
    """The process runs a Python whose structures we cannot read."""

    def __init__(self, what: str) -> None:
        (_, oldest, _), (_, newest, _) = min(LAYOUTS), max(LAYOUTS)
        super().__init__(
            f"Python lines are missing: the target runs {what}.",
            f"They need a release build of CPython 3.{oldest} to 3.{newest} on glibc.",
        )


@dataclass(frozen=True)
class Interpreter:
    """The CPython in a process: its version, its layout and the addresses of its globals."""

    version: tuple[int, int]
    version_text: str
    layout: Layout
    library: Library
    runtime_start: int  # _PyRuntime in the process
    runtime_end: int
    code_type: int  # PyCode_Type in the process
    code_dealloc: int | None  # an address in the file
    # The thread-local variable with a thread's state, as `ThreadLocal.offset`. None before 3.15.
    state_variable: int | None = None
    # Where `read_stack` last saw each thread's states, which spares it a walk over all threads.
    thread_states: dict[int, list[int]] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )

    def is_gil_wait(self, state: ThreadState) -> bool:
        """A futex wait on an address inside _PyRuntime."""
        return (
            state.syscall == machine.SYSCALLS["futex"]
            and self.runtime_start <= state.arguments[0] < self.runtime_end
        )


def find_interpreter(process: Process, libraries: Libraries) -> Interpreter | None:
    """None if no Python is mapped, or not yet. Raises `UnsupportedPython`."""
    for library in _candidates(process, libraries):
        try:
            if not library.elf.symbols.find("PyEval_EvalCode"):
                continue
            if any(other.name.startswith(("ld-musl-", "libc.musl-")) for other in libraries):
                raise UnsupportedPython("Python on musl")
            return _describe(library)
        except BadElf:
            _log.debug("cannot search a library for Python", exc_info=True)
            continue
    return None


def _candidates(process: Process, libraries: Libraries) -> list[Library]:
    """Few, since symbols are costly to load. The executable is first, as it is for the loader."""
    executable = decode((process.read_link("exe") or b"").removesuffix(b" (deleted)"))
    return [library for library in libraries if library.path == executable] + [
        library
        for library in libraries
        if library.name.startswith(("libpython", "python"))
        or (library.elf.soname or "").startswith("libpython")
    ]


def _describe(library: Library) -> Interpreter:
    elf = library.elf
    version, version_text = _version(elf)
    runtime, code_type = elf.symbols.find("_PyRuntime"), elf.symbols.find("PyCode_Type")
    if (*version, "") not in LAYOUTS:
        raise UnsupportedPython(f"Python {version_text}")
    other_build = UnsupportedPython(f"a debug or modified build of Python {version_text}")
    if not runtime or not code_type:
        raise other_build
    is_free_threaded = version >= (3, 13) and _word(elf, runtime.address + _DEBUG_FREE_THREADED)
    build = (*version, "t" if is_free_threaded else "")
    if build not in LAYOUTS:
        raise UnsupportedPython(f"a free-threaded build of Python {version_text}")
    layout = LAYOUTS[build]
    if places := PUBLISHED_AT.get(build):
        if elf.read(runtime.address, len(_DEBUG_COOKIE)) != _DEBUG_COOKIE:
            raise other_build
        published = {name: _word(elf, runtime.address + place) for name, place in places.items()}
        layout = dataclasses.replace(layout, **{name: published[name] for name in _MOVABLE_FIELDS})
        if layout != dataclasses.replace(layout, **published):
            raise other_build
    # Py_TRACE_REFS makes every object's header longer. Plain Py_DEBUG moves nothing.
    if _word(elf, code_type.address + layout.type_basic_size) != layout.code_size:
        raise other_build
    state_variable = None
    if version >= (3, 15) and (state_variable := find_state_variable(elf)) is None:
        raise UnsupportedPython(f"a build of Python {version_text} whose threads cannot be found")
    return Interpreter(
        version,
        version_text,
        layout,
        library,
        runtime_start=library.bias + runtime.address,
        runtime_end=library.bias + runtime.address + runtime.size,
        code_type=library.bias + code_type.address,
        code_dealloc=_function_pointer(elf, code_type.address + layout.type_dealloc),
        state_variable=state_variable,
    )


def find_state_variable(elf: ElfFile) -> int | None:
    """Locate the variable that holds a thread's state even while it runs no Python."""
    if variable := elf.symbols.find("_Py_tss_gilstate"):
        offset = variable.address
    else:
        getter = elf.symbols.find("PyGILState_GetThisThreadState")
        code = elf.read(getter.address, min(getter.size, _MAX_GETTER_SIZE)) if getter else b""
        if not getter or not (found := machine.thread_local_read(code, getter.address)):
            return None
        offset = found.offset + (_word(elf, found.addend_at) if found.addend_at else 0)
    return offset if abs(offset) < 1 << 31 else None


def _version(elf: ElfFile) -> tuple[tuple[int, int], str]:
    if symbol := elf.symbols.find("Py_Version"):
        release, micro, minor, major = struct.unpack("4B", elf.read(symbol.address, 4))
        level = {0xA: "a", 0xB: "b", 0xC: "rc"}.get(release >> 4)
        return (major, minor), f"{major}.{minor}.{micro}{f'{level}{release & 15}' if level else ''}"
    # Before 3.11 the version is only a string, so go by a function that each one added.
    for minor, function in ((10, "Py_NewRef"), (9, "PyCMethod_New")):
        if elf.symbols.find(function):
            pattern = re.compile(rb"(3\.%d\.\d\d?)\+?\0" % minor)
            texts = {text for data in _loaded_bytes(elf) for text in pattern.findall(data)}
            return (3, minor), decode(texts.pop()) if len(texts) == 1 else f"3.{minor}"
    return (0, 0), "3.8 or older"


def _loaded_bytes(elf: ElfFile) -> Iterator[bytes]:
    for segment in elf.segments:
        yield elf.read_up_to(segment.vaddr, _MAX_SEARCHED_BYTES)


def _word(elf: ElfFile, address: int) -> int:
    return int(struct.unpack("<Q", elf.read(address, 8))[0])


def _function_pointer(elf: ElfFile, address: int) -> int | None:
    """What the pointer at `address` will lead to once the loader has relocated it."""
    target = _word(elf, address)
    if not target:
        # Some linkers leave it empty, and keep the value only in the relocation's addend.
        relocation = struct.pack("<QQ", address, machine.RELATIVE_RELOCATION)
        for data in _loaded_bytes(elf):
            if (found := data.find(relocation)) >= 0:
                target = int.from_bytes(data[found + 16 : found + 24], "little")
                break
    return target if target and elf.is_code(target) else None
