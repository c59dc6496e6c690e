"""A process's rank, from its command line and environment."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracer.target.rank import membership_of

SCRIPT = "python -u train.py"

SRUN = "SLURM_PROCID=5 SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=8"


@pytest.mark.parametrize(
    ("command", "variables", "expected"),
    [
        (SCRIPT, "RANK=2 WORLD_SIZE=4", (2, 4)),
        (SCRIPT, "RANK=2", (2, None)),
        (SCRIPT, "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3", (1, 3)),
        (SCRIPT, "PMI_RANK=0 PMI_SIZE=2", (0, 2)),
        (SCRIPT, SRUN, (5, 8)),
        (SCRIPT, f"{SRUN} RANK=41 WORLD_SIZE=64", (41, 64)),
        (SCRIPT, f"{SRUN} OMPI_COMM_WORLD_RANK=20 OMPI_COMM_WORLD_SIZE=32", (20, 32)),
        ("python train.py torchrun", "RANK=1", (1, None)),
        (SCRIPT, "SLURM_PROCID=0 SLURM_NTASKS=8", (None, None)),  # in a batch script
        (SCRIPT, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", (None, None)),
        (SCRIPT, "LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=4", (1, 4)),  # Lightning
        (SCRIPT, "LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4", (None, None)),  # 3, or 2 of 1 + 3
        (SCRIPT, "LOCAL_RANK=1 NODE_RANK=1 LOCAL_WORLD_SIZE=2 WORLD_SIZE=4", (3, 4)),
        (SCRIPT, "RANK=0 LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=4", (1, 4)),  # in a Kubeflow pod
        (SCRIPT, "RANK=1 LOCAL_RANK=0 NODE_RANK=1 WORLD_SIZE=4", (None, None)),
        (SCRIPT, "RANK=0 LOCAL_RANK=1 WORLD_SIZE=4", (None, None)),
        (SCRIPT, "RANK=1 LOCAL_RANK=0 NODE_RANK=1 LOCAL_WORLD_SIZE=1 WORLD_SIZE=2", (1, 2)),  # Ray
        (SCRIPT, "RANK=-1", (None, None)),
        (SCRIPT, "RANK=4 WORLD_SIZE=4", (None, None)),
        ("/venv/bin/python3.12 /venv/bin/torchrun train.py", SRUN, (None, None)),
        ("python -u -m torch.distributed.run train.py", "RANK=1 WORLD_SIZE=2", (None, None)),
        ("/usr/bin/orted", SRUN, (None, None)),
    ],
)
def test_membership(command, variables, expected):
    environment = dict(pair.split("=") for pair in variables.split())
    assert membership_of(command.split(), environment) == expected


@given(st.lists(st.text()), st.dictionaries(st.sampled_from(["RANK", "WORLD_SIZE"]), st.text()))
def test_any_text_gives_a_sound_rank_or_none(command, environment):
    rank, size = membership_of(command, environment)
    assert rank is None or 0 <= rank < (size or 2**31)
