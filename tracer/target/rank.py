"""A process's place in a distributed job."""

import re
from typing import NamedTuple

from tracer.target.process import Process

# As torchrun, Open MPI, MPICH and Slurm give them. torchrun under Slurm has both, and its own win.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Membership(NamedTuple):
    rank: int | None = None
    world_size: int | None = None


def membership(process: Process) -> Membership:
    environment = process.environment()
    for names in _VARIABLES:
        found = Membership(*(_number(environment.get(name, "")) for name in names))
        if found.rank is not None:
            return found
    return Membership()


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None
