"""Training that leaks, and training that only seems to. `run` loops until the job is killed."""

import collections
import itertools
import random
import time

import puppet
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
random.seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.Adam(model.parameters())
kept = []


def train():
    x, y = torch.randn(128, 256), torch.randint(10, (128,))  # @input
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)  # @forward
    loss.backward()
    optimizer.step()  # @optimizer
    return x, y


def leaking():
    x, y = train()
    kept.append(F.cross_entropy(model(x), y))  # @validation


def steps(count, name="train"):
    for _ in range(count):
        globals()[name]()


def kept_bytes():
    """What one step of `leaking` keeps, by torch's own account of the tensors in its graph."""
    storages = {}

    def note(tensor):
        if not isinstance(tensor._base if tensor._is_view() else tensor, nn.Parameter):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = F.cross_entropy(model(torch.randn(128, 256)), torch.randint(10, (128,)))
    return sum(storages.values()) + loss.nbytes


def profiled():
    """One step's allocated bytes by outermost operator, according to torch.profiler."""
    with torch.profiler.profile(profile_memory=True) as profile:
        train()
    events = list(profile.profiler.kineto_results.events())
    operators = [(e.start_ns(), e.end_ns(), e.name()) for e in events if e.name()[:6] == "aten::"]
    sizes = collections.Counter()
    for event in events:
        if event.name() == "[memory]" and event.nbytes() > 0:
            around = [each for each in operators if each[0] <= event.start_ns() <= each[1]]
            sizes[min(around)[2] if around else ""] += event.nbytes()
    return sizes


def too_large():
    try:
        torch.ones(2**60, dtype=torch.uint8)  # @too_large
    except RuntimeError:
        return "caught"


def growing_sequences():
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True)
    sgd, began = torch.optim.SGD(layer.parameters(), 0.01), time.monotonic()
    while True:
        x = torch.randn(4, 32 + int(24 * (time.monotonic() - began)), 32)
        layer(x).sum().backward()
        sgd.step()
        yield


def loading():
    images = torch.utils.data.TensorDataset(torch.randn(4096, 3, 16, 16))
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    sgd = torch.optim.SGD(net.parameters(), 0.01)
    while True:
        for (batch,) in torch.utils.data.DataLoader(images, 32, shuffle=True, num_workers=1):
            net(batch).mean().backward()
            sgd.step()
            yield


def serving():
    """Batches of any size, with a cache of answers that fills and then stays as large."""
    cache = collections.deque(maxlen=20)
    while True:
        with torch.no_grad():
            cache.append(model[0](torch.randn(random.randint(1, 128), 256)))
        yield


def run(name, pause_s=0.1):
    function = globals()[name]
    turns = (function() for _ in itertools.count()) if name in ("train", "leaking") else function()
    next(turns)
    print(0, flush=True)
    for _ in turns:
        time.sleep(pause_s)


puppet.serve(globals())
