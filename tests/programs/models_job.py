"""Modules that are called in unusual ways. Each `Linear` has a width of its own."""

import sys
from collections import OrderedDict

import torch
from puppet import serve
from torch import nn
from torch.utils.checkpoint import checkpoint


def named(*widths):
    """Layers from each width to the next, each named after the width that it takes."""
    pairs = (widths[at : at + 2] for at in range(len(widths) - 1))
    return nn.Sequential(OrderedDict((sys.intern(f"in{a}"), nn.Linear(a, b)) for a, b in pairs))


class Stack(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.blocks = nn.ModuleList(named(*range(at, at + 3)) for at in (width, width + 2))

    def forward(self, x, reentrant):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=reentrant)
        return x


class Refusal(nn.Module):
    def forward(self, x):
        self.calls = getattr(self, "calls", 0) + 1
        return torch.cat([x, torch.ones(2, 1 + self.calls, requires_grad=True)]).sin()


def recompute(width, reentrant):
    model = MODELS[width] = Stack(width)
    for _ in range(3):
        model(torch.ones(1, width, requires_grad=True), reentrant).sum().backward()


def fail_in_recomputation():
    try:
        checkpoint(Refusal(), torch.ones(2, 2), use_reentrant=False).sum().backward()
    except RuntimeError:
        return True


def call_a_part():
    HEADLESS.blocks[1](torch.ones(1, 32))


def sweep(widths):
    """The addresses of the models."""
    addresses = []
    # Made ahead, since a name that outlives its model would take the address that we want reused.
    NAMES.extend(sys.intern(f"in{width}") for width in widths)
    for width in widths:
        model = named(width, 1)
        model(torch.ones(1, width))
        addresses.append(id(model))
        del model
    return addresses


def keep(width):
    MODELS[width] = named(width, 1)
    MODELS[width](torch.ones(1, width))


MODELS, NAMES = {}, []
HEADLESS = Stack(30)  # is never called as a whole
serve(globals())
