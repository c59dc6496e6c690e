"""Train a small convolutional net to tell discs, rings, squares and crosses apart.

It knows nothing of the tracer. Start it, and attach from another terminal with the pid it prints:

    python examples/train.py
    sudo tracer attach --pid PID
"""

import argparse
import os

import torch
from torch import nn
from torch.nn import functional as F
from torch.profiler import record_function

SIZE = 24
SHAPES = 4


def make_batch(count):
    """Noisy pictures, each of one shape at a random place and size."""
    labels = torch.randint(SHAPES, (count,))
    centre = SIZE / 2 + torch.empty(2, count, 1, 1).uniform_(-4, 4)
    radius = torch.empty(count, 1, 1).uniform_(4, 7)
    dx = (torch.arange(SIZE).view(1, 1, SIZE) - centre[0]).abs()
    dy = (torch.arange(SIZE).view(1, SIZE, 1) - centre[1]).abs()
    disc = torch.hypot(dx, dy) < radius
    ring = disc & (torch.hypot(dx, dy) > radius - 2)
    square = torch.maximum(dx, dy) < radius
    cross = square & (torch.minimum(dx, dy) < 1.5)
    pictures = torch.stack([disc, ring, square, cross])[labels, torch.arange(count)].float()
    pictures += 0.6 * torch.randn_like(pictures)
    return pictures.unsqueeze(1), labels


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1)
        self.norm = nn.BatchNorm2d(32)
        self.hidden = nn.Linear(32 * (SIZE // 4) ** 2, 64)
        self.output = nn.Linear(64, SHAPES)

    def forward(self, x):
        x = F.relu(self.conv1(x))
        x = F.max_pool2d(x, 2)
        x = F.relu(self.norm(self.conv2(x)))
        x = F.max_pool2d(x, 2)
        x = F.relu(self.hidden(x.flatten(1)))
        return self.output(x)


def train(steps):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for step in range(steps):
        with record_function("data"):
            pictures, labels = make_batch(64)
        with record_function("forward"):
            scores = model(pictures)
            loss = F.cross_entropy(scores, labels)
        with record_function("backward"):
            optimizer.zero_grad()
            loss.backward()
        optimizer.step()
        if step % 50 == 0:
            accuracy = evaluate(model)
            print(
                f"pid {os.getpid()}  step {step:5}  loss {loss:.3f}  accuracy {accuracy:.0%}",
                flush=True,
            )


@torch.no_grad()
def evaluate(model, batches=20):
    """The share of new pictures that the model gets right."""
    model.eval()
    right = 0.0
    for _ in range(batches):
        pictures, labels = make_batch(64)
        right += (model(pictures).argmax(1) == labels).float().mean()
    model.train()
    return right / batches


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=50_000)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the net is too small to gain from more
    train(parser.parse_args().steps)
