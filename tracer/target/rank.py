"""Tells a process's place in a distributed job from its variables, and finds a job's ranks."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tracer.model.errors import TracerError
from tracer.model.log import ignoring
from tracer.target.process import Process

_log = logging.getLogger(__name__)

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
_WRAPPERS = ("sh", "bash", "dash", "zsh", "uv", "timeout")
_MAX_DESCENDANTS = 4096
VARIABLES = frozenset(
    {name for pair in _VARIABLES for name in pair}
    | {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}
)


class Membership(NamedTuple):
    """A rank, and the number of ranks in its job. Either may be unknown."""

    rank: int | None = None
    world_size: int | None = None


class Ranking(NamedTuple):
    """What a process's environment and its process group say. The group is right."""

    environment: Membership = Membership()
    group: Membership | None = None

    @property
    def membership(self) -> Membership:
        return self.group or self.environment

    def is_helper_of(self, parent: "Ranking") -> bool:
        """Whether it has only what it inherited, as a DataLoader worker has. One that was forked
        has a copy of its parent's group, and one that was spawned has none."""
        return self.group == parent.group if self.group else self.environment == parent.environment


def membership_of(command: list[str], environment: Mapping[str, str]) -> Membership:
    """What the variables say. A launcher has no rank, whatever they say."""

    def number(name: str) -> int | None:
        text = environment.get(name, "")
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else None

    if _LAUNCHER.fullmatch(_program(command)):
        return Membership()
    found = [Membership(number(rank), number(size)) for rank, size in _VARIABLES]
    # A batch script has SLURM_PROCID too, but is in no step. A step of one task numbers nothing.
    if (tasks := number("SLURM_STEP_NUM_TASKS") or 0) > 1:
        found.append(Membership(number("SLURM_PROCID"), tasks))
    local, node, per_node = map(number, ("LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"))
    if local is not None:
        # Kubeflow's RANK numbers the pods, and Lightning passes it on to all of a pod's ranks.
        rank = found[0].rank
        if rank is not None and (rank < local or (rank == node and per_node is None)):
            del found[0]
        # Lightning sets no RANK. Beyond the first node, the size of a node is needed.
        if node == 0 or (node and per_node):
            found.append(Membership((node or 0) * (per_node or 0) + local, number("WORLD_SIZE")))
    for rank, size in found:
        if rank is not None and (size is None or rank < size):
            return Membership(rank, size)
    return Membership()


def ranks_below(launcher: Process, ranking_of: Callable[[Process], Ranking]) -> list[int]:
    """The pids of the ranks that it has started, directly or not, without their helpers.

    Under Lightning the first rank starts the others, and is then listed too.
    """
    if not (children := launcher.children()):
        return []
    top, ranks = ranking_of(launcher), {}
    waiting = [(pid, top) for pid in children]
    for _ in range(_MAX_DESCENDANTS):
        if not waiting:
            break
        pid, inherited = waiting.pop()
        if pid == os.getpid():
            continue
        with ignoring(_log, TracerError), Process(pid) as process:  # it may have exited
            own, children = ranking_of(process), process.children()
            is_wrapper = children and process.name() in _WRAPPERS
            if own.membership.rank is None or own.is_helper_of(inherited) or is_wrapper:
                waiting += [(child, inherited) for child in children]
            else:
                ranks[pid] = own.membership.rank
                waiting += [
                    (child, own) for child in children if _has_own_variables(child, process)
                ]
    if ranks and top.group and top.group.rank is not None:
        ranks[launcher.pid] = top.group.rank
    return sorted(ranks, key=lambda pid: (ranks[pid], pid))


def _has_own_variables(pid: int, parent: Process) -> bool:
    """A quick test that spares most of a rank's many helpers a look at their memory."""
    with ignoring(_log, TracerError), Process(pid) as child:
        own, inherited = child.environment(), parent.environment()
        return any(own.get(name) != inherited.get(name) for name in VARIABLES)
    return False


def _program(command: list[str]) -> str:
    """For Python, the script or module that it runs."""
    program, *arguments = [word.rpartition("/")[2] for word in command] or [""]
    if not program.startswith("python"):
        return program
    return next((word for word in arguments if not word.startswith("-")), program)
