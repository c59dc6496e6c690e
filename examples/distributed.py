"""Train on several ranks, of which rank 1 loads its data slowly.

Start it under the tracer, and ask what holds the job back:

    sudo tracer run -o ranks -- torchrun --standalone --nproc-per-node 2 examples/distributed.py
    tracer diagnose ranks
"""

import time

import torch
import torch.distributed as dist
from torch import nn


def load_batch(rank):
    time.sleep(0.06 if rank == 1 else 0.005)  # stands for a slow disk
    return torch.randn(32, 64)


dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(150):
    batch = load_batch(dist.get_rank())
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
