"""Does a little of everything that is read from inside torch, on any build: `builds_job.py FOLDER`.

Comments name the lines.
"""

import os
import sys
import time

import torch
import torch._dynamo.utils
import torch.distributed as dist
import torch.nn.functional as F
from puppet import serve
from torch import nn

FOLDER = sys.argv[1]
DTYPES = {"float": "float32", "long int": "int64", "double": "float64", "bool": "bool"}


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


class Model(nn.Module):
    """Each layer is named after the width of its input."""

    def __init__(self):
        super().__init__()
        self.body = nn.ModuleDict({"in5": nn.Linear(5, 6), "in6": nn.Linear(6, 7)})
        self.in7 = nn.Linear(7, 3)

    def forward(self, x):
        with torch.profiler.record_function("body"):
            for layer in self.body.values():
                x = F.gelu(layer(x), approximate="tanh")
        # A string before a tensor, and a schema that is the tail of another.
        torch.div(x.detach(), batch[:, :1], rounding_mode="floor", out=spare)
        torch.exp2(spare, out=spare)
        return self.in7(Twice.apply(x))  # @head


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.names = nn.Linear(8, 8), []

    def forward(self, x):
        hidden = self.layer(x).sin()
        torch._dynamo.graph_break()  # @break
        return hidden.cos() * len(self.names)  # @guard


def step():
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()  # @step


def train_until(path):
    """Gives the time just before each optimizer step."""
    stamps = []
    hook = model.in7.bias.register_hook(lambda _: stamps.append(time.time_ns()))
    while not os.path.exists(path):
        step()
        time.sleep(0.05)
    hook.remove()
    return stamps


def profile_step():
    """What torch.profiler sees of a step: each event's name and the tensors that it was given."""
    with torch.profiler.profile(record_shapes=True) as profiler:
        step()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [
        [e.name(), [[shape, DTYPES[k]] for shape, k in zip(e.shapes(), e.dtypes()) if k in DTYPES]]
        for e in events
    ]


def compile_three_times():
    """Gives Dynamo's own account of it."""
    scaled = Scaled()
    compiled = torch.compile(scaled, backend="aot_eager")
    for _ in range(3):
        scaled.names.append("name")
        compiled(torch.ones(4, 8)).sum().backward()  # @compiled
    utils = torch._dynamo.utils
    return {
        "failures": [str(text) for texts in utils.guard_failures.values() for text in texts],
        "frames": utils.counters["frames"]["ok"],
        "backward": len(utils.compilation_time_metrics.get("backward._backward_impl", ())),
    }


def communicate(rank=0):
    if rank == 0:
        os.write(go, b"!")
    dist.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(256))  # @all_reduce
    dist.broadcast(torch.ones(3, 5, dtype=torch.int64), 0)  # @broadcast
    dist.all_reduce(torch.ones(7, dtype=torch.float16), group=dist.new_group([0, 1]))  # @pair
    dist.barrier()


def describe():
    return {"torch": torch.__version__, "peer": peer}


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
sys.stdout = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # gloo prints there in some releases
torch.set_num_threads(1)
wait, go = os.pipe()
if not (peer := os.fork()):  # the other rank, which ends with its parent
    os.close(go)
    if os.read(wait, 1):
        communicate(1)
        os.read(wait, 1)
    os._exit(0)
model, batch, spare = Model(), torch.ones(4, 5), torch.ones(4, 7)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
step()
serve(globals())
