"""Trains a compiled model with one graph break, whose second half is compiled three times.

Comments name the lines.
"""

import torch
import torch._dynamo.utils
from puppet import serve


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.names = torch.nn.Linear(8, 8), []

    def forward(self, x):
        hidden = self.layer(x).sin()
        torch._dynamo.graph_break()  # @break
        return hidden.cos() * len(self.names)  # @guard


def train():
    """Returns Dynamo's own account of it."""
    model = Scaled()
    compiled = torch.compile(model, backend="aot_eager")
    for step in range(6):
        if step % 2 == 0:
            model.names.append("name")
        compiled(torch.ones(4, 8)).sum().backward()  # @step
    utils = torch._dynamo.utils
    return {
        "failures": [reason for reasons in utils.guard_failures.values() for reason in reasons],
        "frames": utils.counters["frames"]["ok"],
        "backward_s": utils.compilation_time_metrics["backward._backward_impl"],
    }


serve(globals())
