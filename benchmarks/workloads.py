"""The process that the benchmarks trace. It obeys them as the tests' programs do."""

import os
import statistics
import sys
import time

import torch
import torch.nn.functional as F

from tests.programs.puppet import serve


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


def run_profiled(seconds):
    """The profiler's work at its end is not counted."""
    with torch.profiler.profile(with_stack=True, record_shapes=True):
        return run(seconds)


def _pace():
    """How slow this core is just now. The median leaves out the interrupts that we cause."""
    times = []
    for _ in range(7):
        began = time.perf_counter()
        sum(range(1500))
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def run_until(path):
    """From when the file appears until it goes: seconds a step, and a step in units of `_pace`."""
    while not os.path.exists(path):
        step()
    steps, seconds, paced, pace = 0, 0, 0, _pace()
    while os.path.exists(path):
        began = time.perf_counter()
        while (elapsed := time.perf_counter() - began) < 0.01:
            step()
            steps += 1
        before, pace = pace, _pace()
        seconds, paced = seconds + elapsed, paced + 2 * elapsed / (before + pace)
    return seconds / steps, paced / steps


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
    torch.set_num_threads(int(sys.argv[2]))
    torch.manual_seed(0)
    step = globals()[sys.argv[1]]()
    run(1)
    serve(globals())
