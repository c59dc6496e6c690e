"""Data-parallel training over gloo: `ranks_job.py FOLDER [spawn [timeout]]`, as three ranks.

Each rank trains until FOLDER/stop exists, and logs when it reached each step's all_reduce.
A fault is switched on by a file in FOLDER too, so one job serves several tests.
"""

import json
import os
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def every_collective(rank, size):
    """What is matched must not depend on sends and receives, which only some ranks make."""
    tensor = torch.ones(256)
    if rank == 0:
        dist.send(tensor, 1)  # @send
    elif rank == 1:
        dist.recv(tensor, 0)  # @recv
    dist.broadcast(torch.ones(3, 5, dtype=torch.int64), 0)  # @broadcast
    dist.all_gather([torch.empty(256) for _ in range(size)], tensor)  # @all_gather
    pair = dist.new_group([1, 2])
    if rank:
        dist.all_reduce(torch.ones(7, dtype=torch.float16), group=pair)  # @pair
    work = dist.all_reduce(tensor, async_op=True)  # @async
    work.wait()  # @async_wait
    dist.barrier()  # @barrier


def augment():
    time.sleep(0.06)  # @slow


def train(rank, size, folder):
    torch.set_num_threads(1)
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, rank=rank, world_size=size)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    if "timeout" in sys.argv:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=4))
    batch, orders = torch.ones(32, 64), torch.zeros(4)
    names = ("stop", "straggle", "hang", "tour")
    toured = False
    with open(folder / f"rank{rank}.log", "w", buffering=1) as log:
        while True:
            if rank == 0:
                orders = torch.tensor([float((folder / name).exists()) for name in names])
            else:
                orders.zero_()
            print(json.dumps([os.getpid(), time.time_ns()]), file=log)
            dist.all_reduce(orders)  # @orders
            stop, straggle, hang, tour = orders.tolist()
            if stop:
                break
            if tour and not toured:
                toured = True
                every_collective(rank, size)
            time.sleep(0.03)  # @step
            if straggle and rank == 1:
                augment()
            if hang:
                (folder / f"hung{rank}").touch()
                if rank == 2:
                    threading.Event().wait()  # @stuck
                if rank == 1 and (folder / "hang").read_text() == "barrier":
                    dist.barrier()  # @lonely
            model(batch).sum().backward()  # @backward
    dist.destroy_process_group()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if "spawn" in sys.argv:
        import torch._dynamo  # DDP would, in each rank

        torch.multiprocessing.start_processes(train, (3, folder), 3, start_method="fork")
    else:
        train(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), folder)
