"""Starts one of the tracer's modules as a child process."""

import sys

# `python -m` would import from the working directory, where others may write, and its `-P` is
# missing from Python 3.10.
_RUN = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def module_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-c", _RUN, module, *arguments]
