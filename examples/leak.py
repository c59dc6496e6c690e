"""Keeps each validation loss with its graph. docs/guide/find-a-leak.md finds out."""

import time

import torch
from torch import nn

model = nn.Sequential(nn.Linear(512, 512), nn.GELU(), nn.Linear(512, 1))
optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
for _ in range(1500):
    batch = torch.randn(96, 512)
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    losses.append(model(batch).square().mean())
    time.sleep(0.04)
