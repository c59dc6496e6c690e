"""Runs lines to be explained. A comment that begins with @ names its line for the tests."""

import threading

import torch
import torch.nn.functional as F
from puppet import serve

torch.set_num_threads(1)
x, weight = torch.ones(4, 16, 64), torch.ones(32, 64)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))


def linear():
    F.linear(x, weight)  # @linear


def train_on():
    def train():
        while True:
            loss = model(x).sum()  # @model
            loss.backward()

    threading.Thread(target=train, daemon=True).start()


if __name__ == "__main__":
    serve(globals())
