"""A process's place in a distributed job."""

import contextlib
import os
import re
from typing import NamedTuple

from tracer.model.errors import TracerError
from tracer.target.process import Process

# As torchrun, Open MPI, MVAPICH and MPICH give them. One launcher may start another, so the one
# that is usually innermost comes first, and Slurm last.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
# These may have variables from an outer launcher, where they number the hosts and not the ranks.
_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate(-launch|\.commands\.launch)?"
    r"|deepspeed(\.launcher\.\w+)?|mpi(run|exec)(\.\w+)?|orte(d|run)|prte(d|run)?"
    r"|hydra_pmi_proxy|srun"
)
_MAX_DESCENDANTS = 4096


class Membership(NamedTuple):
    rank: int | None = None
    world_size: int | None = None


def membership(process: Process) -> Membership:
    """A rank's helpers, such as DataLoader workers, belong to that rank. A launcher has none."""
    return membership_of(process.command(), process.environment())


def membership_of(command: list[str], environment: dict[str, str]) -> Membership:
    def number(name: str) -> int | None:
        text = environment.get(name, "")
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else None

    if _LAUNCHER.fullmatch(_program(command)):
        return Membership()
    found = [Membership(number(rank), number(size)) for rank, size in _VARIABLES]
    # A batch script has SLURM_PROCID too, but is in no step. A step of one task numbers nothing.
    if (tasks := number("SLURM_STEP_NUM_TASKS") or 0) > 1:
        found.append(Membership(number("SLURM_PROCID"), tasks))
    for rank, size in found:
        if rank is not None and (size is None or rank < size):
            return Membership(rank, size)
    return Membership()


def ranks_below(launcher: Process) -> list[int]:
    """The pids of the ranks that it has started, directly or not, without their helpers."""
    ranks = []
    waiting = [(pid, membership(launcher)) for pid in launcher.children()]
    for _ in range(_MAX_DESCENDANTS):
        if not waiting:
            break
        pid, inherited = waiting.pop()
        with contextlib.suppress(TracerError), Process(pid) as process:  # it may have exited
            own, children = membership(process), process.children()
            if pid == os.getpid():
                continue
            is_wrapper = children and process.name() in (
                "sh",
                "bash",
                "dash",
                "zsh",
                "uv",
                "timeout",
            )
            if own.rank is not None and own != inherited and not is_wrapper:
                ranks.append((own.rank, pid))
            else:
                waiting += [(child, inherited) for child in children]
    return [pid for _, pid in sorted(ranks)]


def _program(command: list[str]) -> str:
    """For Python, the script or module that it runs."""
    program, *arguments = [word.rpartition("/")[2] for word in command] or [""]
    if not program.startswith("python"):
        return program
    return next((word for word in arguments if not word.startswith("-")), program)
