"""What works on this host and in a target, and what fixes the rest. No probe goes into a target."""

import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from tracer.binary.cache import cached
from tracer.binary.dwarf import libdw
from tracer.binary.elf.file import BadElf
from tracer.capture import host, messages
from tracer.capture.client import BpfClient
from tracer.capture.loader import btf, compiled
from tracer.model.errors import TracerError
from tracer.model.notes import LibraryUnreadable, MarkersMissing, Note, RequestRefused
from tracer.plan import plan_file
from tracer.spec import Context, Hook, Options
from tracer.target.cpython.interpreter import Interpreter, UnsupportedPython, find_interpreter
from tracer.target.delays import Delays
from tracer.target.libraries import Libraries, Library
from tracer.target.process import Process

# limited: tracing works, but something is missing from it. failed: it does not work.
Status = Literal["ok", "limited", "failed", "unchecked"]

_START_TIMEOUT_S = 120
_MARKER_PAIRS = {
    "gc": {"gc__start", "gc__done"},
    "import": {"import__find__load__start", "import__find__load__done"},
    "function": {"function__entry", "function__return"},
}


@dataclass(frozen=True)
class Check:
    """One line of the doctor's answer."""

    name: str
    status: Status
    detail: str
    remedy: str = ""


def check_host() -> Iterator[Check]:
    details = {
        "processor": platform.machine(),
        "kernel": f"Linux {platform.release()}",
        "privilege": "may load BPF programs and read other processes",
        "lockdown": "nothing seen that forbids probes",
        "BTF": str(btf.VMLINUX),
    }
    required = [_attempt(name, details[name], check) for name, check in host.REQUIREMENTS.items()]
    required.append(_check_bcc())
    yield from required
    if lacking := [check.name for check in required if check.status == "failed"]:
        yield Check("capture", "unchecked", f"fix first: {', '.join(lacking)}")
    else:
        yield _check_capture()
    yield _check_libdw()
    yield _check_delays()
    yield _check_cache()


def check_target(pid: int) -> Iterator[Check]:
    try:
        process = Process(pid)
    except TracerError as error:
        yield _from_error("access", "failed", error)
        return
    with process, closing(Libraries(process)) as libraries:
        libraries.refresh()
        yield Check("access", "ok", f"{process.name()}, with {len(libraries)} files of code")
        yield _check_namespace(process)
        python, check = _find_python(process, libraries)
        yield check
        if python:
            yield _check_markers(python)
        yield from _check_libraries(libraries, python)


def _from_error(name: str, status: Status, error: TracerError) -> Check:
    return Check(name, status, error.cause, error.next_step)


def _attempt(name: str, detail: str, check: Callable[[], object]) -> Check:
    try:
        check()
    except TracerError as error:
        return _from_error(name, "failed", error)
    return Check(name, "ok", detail)


def _check_bcc() -> Check:
    if compiled.shipped_are_current():
        return Check("bcc", "ok", "not needed, since the compiled programs come with tracer")
    return _attempt("bcc", "has compiled the changed C source", compiled.compiled_programs)


def _check_capture() -> Check:
    """Starts what `attach` starts, which loads every program and probes a loop of its own."""
    try:
        with closing(BpfClient(budget=0.02)) as bpf:
            started = _wait_until_started(bpf)
    except TracerError as error:
        return _from_error("capture", "failed", error)
    costs = started.costs
    return Check(
        "capture",
        "ok",
        f"through {started.backend}; a hit costs {costs.trap_ns / 1000:.2f} µs, "
        f"or {costs.step_ns / 1000:.2f} µs where the kernel must single-step",
    )


def _wait_until_started(bpf: BpfClient) -> messages.Started:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while (left_s := deadline - time.monotonic()) > 0:
        bpf.wait(left_s, replies_only=True)
        for reply in bpf.replies():
            if isinstance(reply, messages.Started):
                return reply
    raise TracerError(
        f"The BPF programs were not loaded within {_START_TIMEOUT_S} s.",
        "Look in `dmesg`, and check that this cgroup is not starved of CPU.",
    )


def _check_libdw() -> Check:
    try:
        libdw.load()
    except libdw.NoLibdw as error:
        detail = f"{error.cause} Native stacks cannot be unwound."
        return Check("libdw", "limited", detail, error.next_step)
    return Check("libdw", "ok", "native stacks can be unwound")


def _check_delays() -> Check:
    if os.geteuid():
        return Check("delays", "unchecked", "taskstats answers only to root")
    with closing(Delays()) as delays:
        cpu_ns, io_ns = delays.of_thread(os.getpid())
    if cpu_ns is None:
        return Check(
            "delays",
            "limited",
            "taskstats does not answer, so threads' waits for a CPU and for I/O are unavailable.",
            "It needs CONFIG_TASK_DELAY_ACCT=y. In a container, add: --privileged --network=host",
        )
    if io_ns is None:
        return Check(
            "delays",
            "limited",
            "Delay accounting is off, so threads' waits for I/O are unavailable.",
            "Before the job starts, run: sudo sysctl kernel.task_delayacct=1",
        )
    return Check("delays", "ok", "taskstats gives threads' waits for a CPU and for I/O")


def _check_cache() -> Check:
    first, second = (cached("doctor", lambda: os.urandom(8)) for _ in range(2))
    if first == second:
        return Check("cache", "ok", "keeps the analysis of libraries")
    return Check(
        "cache",
        "limited",
        "The cache folder is full, cannot be written, or can be written by others, "
        "so every start takes seconds longer.",
        "Use another: export TRACER_CACHE_DIR=$(mktemp -d)",
    )


def _check_namespace(process: Process) -> Check:
    _, *inner_pids = process.status().get("NSpid") or [""]
    if inner_pids:
        detail = f"its own, where it is {inner_pids[-1]}; recordings use the ids seen from here"
        return Check("pid namespace", "ok", detail)
    return Check("pid namespace", "ok", "the same as the tracer's")


def _find_python(process: Process, libraries: Libraries) -> tuple[Interpreter | None, Check]:
    try:
        python = find_interpreter(process, libraries)
    except UnsupportedPython as error:
        return None, _from_error("Python", "limited", error)
    if python is None:
        return None, Check(
            "Python",
            "limited",
            "No Python interpreter was found, so spans will have no Python lines.",
            f"If this is only a launcher, try its children: pgrep -aP {process.pid}",
        )
    return python, Check("Python", "ok", f"{python.version_text}, in {python.library.path}")


def _check_markers(python: Interpreter) -> Check:
    try:
        names = {m.name for m in python.library.elf.markers() if m.provider == "python"}
    except BadElf as error:
        return _from_error("USDT", "limited", error)
    missing = [kind for kind, pair in _MARKER_PAIRS.items() if not pair <= names]
    if not missing:
        return Check("USDT", "ok", "markers for gc, import and function spans")
    losses = {
        "gc": "gc spans need the collector's symbol",
        "import": "there are no import spans",
        "function": "--python-calls adds nothing",
    }
    return Check(
        "USDT",
        "limited",
        f"Markers are missing, so {'; '.join(losses[kind] for kind in missing)}. "
        "Call sites are not affected.",
        "A Python built --with-dtrace has them, as Debian's and Ubuntu's are.",
    )


def _check_libraries(libraries: Libraries, python: Interpreter | None) -> Iterator[Check]:
    for path, why in libraries.unreadable.items():
        yield Check("library", "limited", str(LibraryUnreadable(path, why)))
    has_calls = False
    for library in libraries:
        notes: list[Note] = []
        tiers = _planned_tiers(library, python, notes.append)
        if functions := sum(tier in ("calls", "rare", "frequent") for tier in tiers):
            plural = "" if functions == 1 else "s"
            yield Check("library", "ok", f"{library.name}: {functions:,} function{plural} to trace")
        # Markers have a check of their own.
        others = (note for note in notes if not isinstance(note, MarkersMissing))
        yield from (Check("library", "limited", str(note)) for note in others)
        has_calls |= "calls" in tiers and not (python and python.library is library)
    if not has_calls:
        yield Check(
            "operators",
            "limited",
            "No known framework is loaded. One that loads later is picked up.",
            "For any other native code, add: --probe LIB:GLOB",
        )


def _planned_tiers(
    library: Library, python: Interpreter | None, note: Callable[[Note], None]
) -> list[str]:
    """The tier of each probe that gives spans, with the default options."""
    own = python if python and python.library is library else None
    version, layout = own.version if own else None, python.layout if python else None
    context = Context(library.name, library.elf, Options(), note, version, python_layout=layout)
    plan = plan_file(context, refuse=lambda error: note(RequestRefused(library.name, str(error))))
    return [planned.tier for planned in plan.probes if not isinstance(planned.probe, Hook)]
