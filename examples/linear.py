import torch
import torch.nn.functional as F

x, weight, bias = torch.randn(64, 512), torch.randn(256, 512), torch.randn(256)
y = F.linear(x, weight, bias)
