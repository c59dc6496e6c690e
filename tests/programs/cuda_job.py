"""Work on `cuda`, for a real GPU or for the test double."""

import ctypes
import json
import os
import sys
import tempfile
import time

import puppet
import torch
import torch.distributed as dist
import torch.nn.functional as F
import triton
import triton.language as tl

ON_DOUBLE = torch.cuda.get_device_name() == "Test double"
torch.backends.cudnn.enabled = not ON_DOUBLE

x = torch.ones(32, 64, device="cuda")
weight = torch.ones(16, 64, device="cuda")
bias = torch.ones(16, device="cuda")
batch, labels = torch.ones(32, 64), torch.zeros(32, dtype=torch.long)
first, second = torch.nn.Linear(64, 128).cuda(), torch.nn.Linear(128, 10).cuda()
norm = torch.nn.LayerNorm(128).cuda()
optimizer = torch.optim.Adam([p for layer in (first, norm, second) for p in layer.parameters()])
side_stream = torch.cuda.Stream()
graphs = []


def linear(times=1):
    for _ in range(times):
        y = F.linear(x, weight, bias)  # @linear
        y.relu_()  # @relu


def training():
    inputs = batch.cuda()  # @upload
    targets = labels.cuda()
    hidden = first(inputs)  # @first
    hidden = norm(hidden)  # @norm
    hidden = F.gelu(hidden)  # @gelu
    logits = second(hidden)  # @second
    loss = F.cross_entropy(logits, targets)  # @loss
    loss.backward()  # @backward
    optimizer.step()  # @step
    optimizer.zero_grad()
    loss.item()  # @item
    logits.detach().cpu()  # @cpu
    logits.detach()[targets > 0]  # @mask


def capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # @capture
        x.sin().add_(1)  # @captured
    graphs.append(graph)


def capture_on_two_streams():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.sin()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            x.cos()  # @forked
        torch.cuda.current_stream().wait_stream(side_stream)
    with torch.cuda.stream(side_stream):
        x.cos()


def replay():
    graphs[-1].replay()  # @replay
    x.sin()


@triton.jit
def add_one(pointer, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(pointer + offsets, tl.load(pointer + offsets, inside) + 1, inside)


def triton_kernel():
    add_one[(8,)](x, x.numel(), BLOCK=256)  # @triton


def _fused(tensor):
    return tensor.sin() * 2 + 1  # @fused


def compiled():
    torch.compile(_fused)(x)  # @compiled


def waits():
    event = torch.cuda.Event()
    event.record()
    event.synchronize()
    side_stream.synchronize()
    torch.cuda.synchronize()


def memory():
    torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()


def ranges():
    with torch.cuda.nvtx.range("outer"):  # @nvtx
        torch.cuda.nvtx.range_push("шаг 1")
        x.sin()
        torch.cuda.nvtx.range_pop()
        torch.cuda.nvtx.mark("a mark")
    torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("started"))


def collectives():
    if not dist.is_initialized():
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(x)  # @all_reduce
    dist.broadcast(bias.half(), 0)  # @broadcast


@ctypes.CFUNCTYPE(ctypes.c_int)
def _current_line():
    frame = sys._getframe().f_back
    while frame and frame.f_code.co_filename != __file__:
        frame = frame.f_back
    return frame.f_lineno if frame else 0


def log_lines():
    """From now on the double asks Python itself which line of this file is running."""
    ctypes.CDLL("libcuda.so.1").double_ask_for_lines(_current_line)


def mark(text):
    torch.cuda.nvtx.mark(text)


def describe():
    return f"torch {torch.__version__} on {torch.cuda.get_device_name()}"


def train_for(seconds):
    """Returns the steps a second."""
    began, steps = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < seconds:
        training()
        steps += 1
    return steps / elapsed


def profile(workload):
    """The events of torch.profiler's trace."""
    with torch.profiler.profile() as profiler:
        with torch.profiler.record_function("workload"):
            globals()[workload]()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trace.json")
        profiler.export_chrome_trace(path)
        with open(path) as trace:
            return json.load(trace)["traceEvents"]


if __name__ == "__main__":
    puppet.serve(globals())
