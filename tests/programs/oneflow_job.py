"""A OneFlow job that does what its test says. Comments name the lines."""

import oneflow as flow
import puppet
from oneflow import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 4)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(4, 2, bias=False))

    def forward(self, x):
        hidden = self.fc(x)  # @fc
        return self.head(hidden)  # @head


class Inference(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = Net()

    def build(self, x):
        return self.model(x)  # @build


net = Net()
x = flow.ones(3, 8)
graphs = {}


def compute(times):
    for _ in range(times):
        y = x * x + x  # @arithmetic
        total = float(y.numpy().sum())
    return round(total)


def train(times):
    for _ in range(times):
        loss = net(x).sum()  # @loss
        loss.backward()  # @backward
    flow._oneflow_internal.eager.Sync()


def train_until(path):
    return puppet.repeat_until(path, lambda: train(1))


def fail():
    try:
        flow.matmul(x, x)  # @fail
    except RuntimeError as error:
        return str(error)


def run_graph(name, times):
    """OneFlow's own account of the graph's operators: name, type and location."""
    if name not in graphs:
        graphs[name] = Inference()
    for _ in range(times):
        graphs[name](x).numpy()  # @graph
    flow._oneflow_internal.eager.Sync()
    operators = graphs[name]._compiled_job_proto.net.op
    return [(o.name, o.user_conf.op_type_name, o.loc) for o in operators if o.HasField("user_conf")]


compute(1)
train(1)
run_graph("early", 1)
puppet.serve(globals())
