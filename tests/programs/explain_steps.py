"""Stepped through in pdb. A comment that begins with @ names its line for the tests."""

import torch

x = torch.ones(2, 2)
y = torch.sin(x)  # @sin
z = x @ y  # @matmul
