"""Calls into libraries that use CUDA, without torch."""

import ctypes
import json
import os
import sys
import threading

import puppet

libraries = [ctypes.CDLL(path) for path in sys.argv[1:]]
void = ctypes.c_void_p


def load(path):
    libraries.append(ctypes.CDLL(path))


def call(name):
    """Returns the spans that the function expects."""
    function = getattr(libraries[-1], name)
    function.restype = ctypes.c_char_p
    lines = function().splitlines()  # @call
    return [json.loads(line) for line in lines]


def load_and_call(path, name):
    load(path)
    return call(name)


def call_and_exit(name):
    print(json.dumps(call(name)), flush=True)
    os._exit(0)


def driver(name, *arguments):
    """Returns what the function stores through its first argument."""
    result = void()
    getattr(libraries[0], name)(ctypes.byref(result), *arguments)
    return result.value


def define(name):
    module = driver("cuModuleLoadData", None)
    return module, driver("cuModuleGetFunction", void(module), name.encode())


def define_in_library(name):
    kernel = driver("cuLibraryGetKernel", void(8), name.encode())
    return kernel, driver("cuKernelGetFunction", void(kernel))


def define_unseen(name):
    """As NVIDIA's own libraries can, through no public function."""
    libraries[0].double_new_kernel.restype = void
    return libraries[0].double_new_kernel(name.encode())


def launch(function, blocks=1):
    libraries[0].cuLaunchKernel(void(function), blocks, 1, 1, 1, 1, 1, 0, void(), void(), void())


def unload(module):
    libraries[0].cuModuleUnload(void(module))


def unload_library():
    libraries[0].cuLibraryUnload(void(8))


def wait_for_kernels(function, count):
    for _ in range(count):
        launch(function)
    libraries[0].cuStreamSynchronize(void())


def keep_launching(names):
    """Each name's kernel has that many blocks, and inherits the handle of the one before."""

    def work():
        while True:
            for blocks, name in enumerate(names, 1):
                module, function = define(name)
                for _ in range(5000):
                    launch(function, blocks)
                unload(module)

    threading.Thread(target=work, daemon=True).start()


if __name__ == "__main__":
    puppet.serve(globals())
