"""Runs a kernel that TVM has compiled for CUDA. CUDA_PATH must lead to NVIDIA's libdevice."""

import numpy as np
import puppet
import tvm
from tvm import s_tir, te

source = te.placeholder((256,))
result = te.compute((256,), lambda index: source[index] + 1, name="result")
schedule = s_tir.Schedule(
    te.create_prim_func([source, result]).with_attr("global_symbol", "add_one")
)
(loop,) = schedule.get_loops(schedule.get_sblock("result"))
for part, axis in zip(schedule.split(loop, [None, 64]), ("blockIdx.x", "threadIdx.x")):
    schedule.bind(part, axis)
target = {"kind": "nvptx", "mcpu": "sm_80", "mtriple": "nvptx64-nvidia-cuda"}
executable = tvm.compile(schedule.mod, target=target)
add_one = executable["add_one"]
data = tvm.runtime.tensor(np.zeros(256, "float32"), tvm.cuda())


def run():
    add_one(data, data)  # @run


puppet.serve(globals())
