"""For the CUDA test double, whose NCCL waits for nobody: a rank that keeps step through a FIFO."""

import os
import sys
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
store = dist.FileStore(f"{sys.argv[1]}.store", 2)
dist.init_process_group("nccl", store=store, rank=rank, world_size=2)
gradients = torch.ones(64, device="cuda")
is_slow = rank == 1
with open(sys.argv[1], "wb" if is_slow else "rb", buffering=0) as fifo:
    for _ in range(20):
        dist.all_reduce(gradients)
        if is_slow:
            fifo.write(b".")
            time.sleep(0.2)
        else:
            fifo.read(1)
os._exit(0)
