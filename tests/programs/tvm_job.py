"""Compiles and runs with TVM. A comment that begins with @ names its line for the tests."""

import numpy as np
import tvm
import tvm_ffi
from puppet import repeat_until, serve
from tvm import relax
from tvm.relax.frontend import nn


class Model(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(8, 4)

    def forward(self, x):
        return nn.relu(self.layer(x))


def model():
    return Model().export_tvm({"forward": {"x": nn.spec.Tensor((1, 8), "float32")}})[0]


def tensors(*shapes):
    return [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]


module = model()
executable = tvm.compile(module, "llvm")
machines = {"jit": relax.VirtualMachine(executable, tvm.cpu())}
libraries = []


def export(path):
    executable.export_library(path)
    libraries.append(tvm.runtime.load_module(path))
    machines["exported"] = relax.VirtualMachine(libraries[0], tvm.cpu())


@tvm.instrument.pass_instrument
class PassLog:
    def __init__(self):
        self.lines, self.depth = [], 0

    def run_before_pass(self, module, info):
        self.lines.append("  " * self.depth + str(info.name))
        self.depth += 1

    def run_after_pass(self, module, info):
        self.depth -= 1


def build():
    tvm.compile(module, "llvm")  # @build


def passes_as_tvm_sees_them():
    with tvm.transform.PassContext(instruments=[log := PassLog()]):
        build()
    return log.lines


def infer(machine, times):
    inputs = tensors((1, 8), (4, 8), 4)
    for _ in range(times):
        result = machines[machine]["forward"](*inputs)  # @infer
    return float(result.numpy().sum())


def infer_until(path):
    return repeat_until(path, lambda: infer("jit", 1))


def calls_as_tvm_sees_them():
    names = []

    def log(function, name, is_before, *_):
        names.extend([str(name)] * is_before)

    machine = relax.VirtualMachine(executable, tvm.cpu())
    machine.set_instrument(log)
    machine["forward"](*tensors((1, 8), (4, 8), 4))
    return names


def registered(name, times):
    function = tvm.register_global_func(name, lambda: None, override=True)
    for _ in range(times):
        function()  # @registered


def unregister(name):
    tvm_ffi.remove_global_func(name)


def kernel(*shapes):
    try:
        libraries[0].get_function("relu", query_imports=True)(*tensors(*shapes))  # @kernel
    except ValueError as error:
        return str(error)


def machine_without_its_function():
    builder = relax.ExecBuilder()
    with builder.function("main", num_inputs=0):
        builder.emit_call("fused_conv2d", args=[], dst=builder.r(0))
        builder.emit_ret(builder.r(0))
    try:
        relax.VirtualMachine(builder.get(), tvm.cpu())  # @broken
    except tvm.error.InternalError as error:
        return str(error)


def failing_pass():
    @tvm.transform.module_pass(opt_level=0, name="Failing")
    def fail(module, context):
        raise KeyError("as asked")

    try:
        tvm.transform.Sequential([fail], name="Outer")(tvm.IRModule())
    except KeyError:
        return True


def with_torch():
    import torch

    product = torch.mm(torch.ones(1, 2), torch.ones(2, 8))
    inputs = [tvm.runtime.from_dlpack(product), *tensors((4, 8), 4)]
    return float(torch.from_dlpack(machines["jit"]["forward"](*inputs)).sum())


serve(globals())
