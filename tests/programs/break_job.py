"""Multiplies matrices on several lines. A comment that begins with @ names its line."""

import sys
import threading

import torch
from puppet import serve

left = torch.arange(6.0).reshape(2, 3)
right = torch.arange(10.0, 22.0).reshape(4, 3).t()


def multiply():
    torch.mm(torch.ones(5, 5), torch.ones(5, 5))  # @before
    product = torch.mm(left, right)  # @chosen
    torch.mm(torch.ones(7, 7), torch.ones(7, 7))  # @after
    return product.sum().item()


def multiply_on_a_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(multiply()))
    thread.start()
    thread.join()
    return results[0]


def linear():
    return torch.nn.functional.linear(left, left).sum().item()  # @linear


if sys.argv[1:] == ["once"]:
    print("result", multiply())
    sys.exit(3)
serve(globals())
