"""A MindSpore job that does what its test says. Comments name the lines."""

import mindspore as ms
import numpy as np
import puppet
from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(8, 4)
        self.head = nn.SequentialCell(nn.ReLU(), nn.Dense(4, 2, has_bias=False))

    def construct(self, x):
        hidden = self.fc(x)  # @fc
        return self.head(hidden)  # @head


net = Net()
x = ms.Tensor(np.ones((3, 8), np.float32))
wrong = ms.Tensor(np.ones(5, np.float32))
softsign = ops.Softsign()


def compute(times):
    for _ in range(times):
        y = x * x + x  # @arithmetic
        z = softsign(y)  # @primitive
        total = float(z.asnumpy().sum())
    return round(total)


def loss(x):
    return net(x).sum()  # @loss


def train(times):
    for _ in range(times):
        _, gradients = ms.value_and_grad(loss, None, net.trainable_params())(x)  # @grad
        ms.runtime.synchronize()
    return len(gradients)


def train_until(path):
    return puppet.repeat_until(path, lambda: train(1))


def fail():
    """The line at which Python raises, and the message."""
    try:
        bad = x * wrong  # @cause
        bad.asnumpy()  # @raise
    except ValueError as error:
        return error.__traceback__.tb_lineno, str(error).splitlines()[0]


compute(1)
train(1)
puppet.serve(globals())
