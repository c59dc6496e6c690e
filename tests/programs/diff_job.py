"""A training loop to compare with edited copies of itself. Runs argv[1] steps, or for ever."""

import itertools
import sys

import torch
from torch import nn


def checksum(count):
    return sum(number * number for number in range(count))  # @checksum


torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
labels = torch.randint(10, (256,))
scores = torch.rand(8000)
for step in range(int(sys.argv[1])) if sys.argv[1:] else itertools.count():
    batch = torch.randn(256, 256)
    order = scores.sort()  # @sort
    checksum(8000)
    loss = nn.functional.cross_entropy(model(batch), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 20:
        print(0, flush=True)
