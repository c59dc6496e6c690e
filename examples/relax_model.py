"""Compile a small model with TVM and run it in the Relax VM."""

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn


class Model(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(256, 256)

    def forward(self, x):
        return nn.relu(self.layer(x))


module, _ = Model().export_tvm({"forward": {"x": nn.spec.Tensor((16, 256), "float32")}})
module = relax.get_pipeline("zero")(module)
vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
inputs = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in ((16, 256), (256, 256), 256)]
for _ in range(100):
    result = vm["forward"](*inputs)
print(result.numpy().sum())
