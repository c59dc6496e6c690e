"""How a debugger takes over a stopped process. Only numbers go into its commands."""

import shutil
from contextlib import suppress

from tracer.arch import machine
from tracer.arch.code import Listing
from tracer.arch.types import Flow, Uncertain
from tracer.model.errors import TracerError
from tracer.model.text import decode
from tracer.target.process import Process

# A debugger would otherwise report the signals that stopped and resumed the process.
_QUIET_SIGNALS = ("handle SIGSTOP nostop noprint nopass", "handle SIGCONT nostop noprint pass")


def find_gdb() -> str:
    if (path := shutil.which("gdb")) is None:
        raise TracerError("gdb is not installed.", "Install it, such as with: apt install gdb")
    return path


def gdb_command(pid: int, tid: int) -> list[str]:
    commands = [
        "set pagination off",
        *_QUIET_SIGNALS,
        # gdb holds every thread by now. This ends our stop, which would outlast a `detach`.
        f"shell kill -CONT {pid:d}",
        f"python [t.switch() for t in gdb.selected_inferior().threads() if t.ptid[1] == {tid:d}]",
        "frame",
    ]
    options = (word for command in commands for word in ("-ex", command))
    return [find_gdb(), "-q", "-p", f"{pid:d}", *options]


def vscode_configuration(process: Process, tid: int) -> dict[str, object]:
    """For `launch.json`, with the C/C++ extension."""
    commands = list(_QUIET_SIGNALS)
    # The extension continues as soon as it has attached, so it needs a place to stop again.
    if address := _next_instruction(process, tid):
        commands.append(f"tbreak *{address:#x}")
    return {
        "name": f"Attach to {process.pid} (tracer break)",
        "type": "cppdbg",
        "request": "attach",
        "program": decode(process.read_link("exe") or b""),
        "processId": str(process.pid),
        "MIMode": "gdb",
        "setupCommands": [{"text": command} for command in commands],
    }


def is_debugged(process: Process) -> bool:
    return process.status().get("TracerPid", ["0"]) != ["0"]


def _next_instruction(process: Process, tid: int) -> int | None:
    state = process.thread_state(tid)
    if state is None or state.pc is None:
        return None
    (code,) = process.read_many([(state.pc, machine.MAX_INSTRUCTION_SIZE)])
    for size in range(1, len(code or b"") + 1):
        with suppress(Uncertain):  # these bytes are not yet the whole instruction
            listing = Listing((code or b"")[:size], state.pc)
            if listing.flows.get(0) in (Flow.CALL, Flow.JUMP):
                return listing.targets.get(0)
            return None if listing.flows else listing.end
    return None
