"""Loops of several kinds. Each notes the time just before the call that should mark its step."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from puppet import serve
from torch import nn
from torch.profiler import record_function

torch.set_num_threads(1)
PAUSE_S = 0.02  # so that the markers fit their share of the budget, however slow the machine
x = torch.ones(4, 16)
stamps = []


def stamp():
    stamps.append(time.time_ns())


def deep(layers):
    return nn.Sequential(*(m for _ in range(layers) for m in (nn.Linear(16, 16), nn.Tanh())))


def training(layers=30):
    net = deep(layers)
    sgd = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9)

    def step():
        sgd.zero_grad()
        net(x).sum().backward()
        stamp()
        sgd.step()  # @step
        time.sleep(PAUSE_S)

    return step


def accumulation():
    """With two optimizers of one class on one line."""
    net = deep(2)
    optimizers = [torch.optim.SGD(net[at].parameters(), 1e-3) for at in (0, 2)]

    def step():
        for _ in range(4):
            net(x).sum().backward()
            time.sleep(PAUSE_S / 2)
        stamp()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def adversarial():
    """The second optimizer runs in every third step."""
    nets, turns = (deep(1), deep(1)), itertools.count()
    critic, generator = (torch.optim.SGD(net.parameters(), 1e-3) for net in nets)

    def step():
        nets[0](x).sum().backward()
        stamp()
        critic.step()
        if next(turns) % 3 == 0:
            nets[1](x).sum().backward()
            generator.step()
        time.sleep(PAUSE_S)

    return step


def scaled():
    """Every third loss is infinite, so the scaler skips the optimizer."""
    net, scaler, turns = deep(1), torch.amp.GradScaler("cpu"), itertools.count()
    sgd = torch.optim.SGD(net.parameters(), 1e-3)

    def step():
        sgd.zero_grad()
        loss = net(x).sum() * (float("inf") if next(turns) % 3 == 2 else 1)
        scaler.scale(loss).backward()
        scaler.step(sgd)
        stamp()
        scaler.update()
        time.sleep(PAUSE_S)

    return step


def generation():
    net = deep(30).requires_grad_(False)

    def step():
        stamp()
        net(x).argmax()  # @token
        time.sleep(PAUSE_S)

    return step


def serving():
    pool, net = ThreadPoolExecutor(4), deep(3).requires_grad_(False)

    def handle():
        with record_function("request"):
            stamp()
            net(x)
            time.sleep(2.5 * PAUSE_S)

    def step():
        pool.submit(handle)
        time.sleep(PAUSE_S)

    return step


def long_operator():
    rnn, sequence = nn.GRU(16, 16).requires_grad_(False), torch.ones(3000, 1, 16)
    return lambda: rnn(sequence)  # @gru


def run_until(kind, path):
    """Answers once it is running, and again, with the stamps, when the file has appeared."""
    step = globals()[kind]()
    step()
    stamps.clear()
    print("null", flush=True)
    while not os.path.exists(path):
        step()
    return stamps


def profile(kind):
    """What torch.profiler counts in one step."""
    step = globals()[kind]()
    step()
    with torch.profiler.profile() as profiler:
        step()
    return [event.name() for event in profiler.profiler.kineto_results.events()]


serve(globals())
