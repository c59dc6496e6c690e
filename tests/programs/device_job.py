"""Launches kernels through CUDA's driver alone, as the tests of `--device` need no more."""

import ctypes
import json
import os
import sys

import puppet

cuda = ctypes.CDLL("libcuda.so.1")
kernels = {}


def start():
    """The driver's result. This is when it loads a profiler's library."""
    return cuda.cuInit(0)


def _kernel(name):
    if name not in kernels:
        kernels[name] = ctypes.c_void_p()
        cuda.cuModuleGetFunction(ctypes.byref(kernels[name]), None, name.encode())
    return kernels[name]


def launch(times, name="_Z5scaleIfEvPT_", stream=0):
    kernel, stream = _kernel(name), ctypes.c_void_p(stream)
    for i in range(times):
        cuda.cuLaunchKernel(kernel, 1 + i % 3, 2, 1, 128, 1, 1, 0, stream, None, None)  # @launch


def wait():
    cuda.cuCtxSynchronize()  # @wait


def copy(size):
    memory, address = ctypes.create_string_buffer(size), ctypes.c_void_p()
    cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))
    cuda.cuMemcpyHtoD_v2(address, memory, ctypes.c_size_t(size))
    cuda.cuMemcpyDtoH_v2(memory, address, ctypes.c_size_t(size))
    cuda.cuMemFree_v2(address)


def replay(times, nodes):
    stream, graph = ctypes.c_void_p(64), ctypes.c_void_p()
    cuda.cuStreamBeginCapture_v2(stream, 0)
    launch(nodes, "in_graph", stream.value)
    cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
    for _ in range(times):
        cuda.cuGraphLaunch(graph, stream)


def fork():
    """A child that exits as a DataLoader's worker may, through the exit handlers."""
    if not (pid := os.fork()):
        ctypes.CDLL(None).exit(0)
    return os.waitpid(pid, 0)[1]


def load(library):
    ctypes.CDLL(library)


def cupti_enabled():
    return ctypes.CDLL("libcupti.so.13").double_cupti_enabled()


def subscribe():
    return ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None)


def take_records():
    """As a profiler does that finds CUPTI's functions at run time."""
    cupti = ctypes.CDLL("libcupti.so.13")
    cupti.cuptiActivityRegisterCallbacks(None, None)
    cupti.cuptiActivityEnable(10)


def threads():
    names = (open(f"/proc/self/task/{tid}/comm") for tid in os.listdir("/proc/self/task"))  # noqa: SIM115
    return [name.read().strip() for name in names]


def exit_abruptly():
    os._exit(0)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        puppet.serve(globals())
    for call in sys.argv[1:]:
        print(json.dumps(eval(call)), flush=True)
