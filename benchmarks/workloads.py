"""The process that the benchmarks trace. It obeys them as the tests' programs do."""

import ctypes
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from benchmarks.step_log import StepLog
from tests.programs.puppet import serve

_PR_SET_PDEATHSIG = 1


def tiny():
    x, weight = torch.ones(1, 2), torch.ones(3, 2)

    def step():
        for _ in range(100):
            F.linear(x, weight)

    return step


def training(model, inputs, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step():
        optimizer.zero_grad()
        output = model(inputs)
        F.cross_entropy(getattr(output, "logits", output), labels).backward()
        optimizer.step()

    return step


def mlp():
    nn = torch.nn
    layers = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    return training(nn.Sequential(*layers), torch.randn(32, 64), torch.randint(10, (32,)))


def distilgpt2():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = torch.tensor([[464, 3290, 318]])
    return lambda: model.generate(prompt, max_new_tokens=8, do_sample=False, pad_token_id=0)


def resnet18():
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=10
    )
    model = ResNetForImageClassification(config).train()
    return training(model, torch.randn(2, 3, 224, 224), torch.randint(10, (2,)))


def run(seconds):
    """Seconds a step, over whole steps."""
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        step()
        steps += 1
    return elapsed / steps


def profiled_on_request(step):
    """Each SIGUSR1 starts or stops torch.profiler before the next step."""
    requests, running = [], []
    signal.signal(signal.SIGUSR1, lambda *_: requests.append(True))

    def toggle_and_step():
        if requests and requests.pop():
            if running:
                running.pop().stop()
            else:
                running.append(torch.profiler.profile(with_stack=True, record_shapes=True))
                running[0].start()
        step()

    return toggle_and_step


def cpu_per_step(seconds):
    began, steps = time.process_time(), 0
    while (elapsed := time.process_time() - began) < seconds:
        step()
        steps += 1
    return elapsed / steps


def cpu_per_profiled_step(seconds, with_stack):
    """Without the profiler's work when it stops, and with it."""
    began = time.process_time()
    with torch.profiler.profile(profile_memory=True, with_stack=with_stack):
        step_s = cpu_per_step(seconds)
        running_s = time.process_time() - began
    return step_s, step_s * (time.process_time() - began) / running_s


def ranks():
    """One of four gloo ranks, each with a wider perceptron."""
    torch.distributed.init_process_group("gloo")
    nn = torch.nn
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    inputs, labels = torch.randn(256, 256), torch.randint(10, (256,))
    return training(nn.parallel.DistributedDataParallel(model), inputs, labels)


def launch_ranks():
    """Fork the other three, which end with this one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    rank = next((rank for rank in (1, 2, 3) if not _fork_bound()), 0)
    os.environ.update(RANK=str(rank), WORLD_SIZE="4")
    return rank


def _fork_bound():
    if not (child := os.fork()):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return child


def fork_idle(count, children=[]):  # noqa: B006 (they are kept between calls)
    """Have this many children that sleep, and keep stepping on a thread."""
    while len(children) < count:
        if not (child := _fork_bound()):
            signal.pause()
        children.append(child)
    if threading.active_count() == 1:
        threading.Thread(target=run, args=(3600,), daemon=True).start()


def start_worker():
    """A forked child that calls an operator every millisecond for a second."""
    if not (child := os.fork()):
        for _ in range(1000):
            torch.sin(torch.ones(1))
            time.sleep(0.001)
        os._exit(0)
    os.waitpid(child, 0)
    return child


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rank = launch_ranks() if sys.argv[1] == "ranks" else 0
    step = globals()[sys.argv[1]]()
    while rank:
        step()
    if sys.argv[2:]:
        StepLog(Path(sys.argv[2])).run(profiled_on_request(step))
    else:
        run(1)
        serve(globals())
