"""Finds what a Python command line runs, and which installed package that belongs to."""

import re
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple

# These run other people's code, so starting one does not make it the user's program.
_HOSTS = frozenset(
    """accelerate bentoml celery colossalai composer coverage daphne dask debugpy deepspeed
    distributed fastapi fastapi_cli flask gevent gradio granian gunicorn horovod hypercorn ipdb
    ipykernel ipykernel_launcher IPython joblib jupyter jupyter_client jupyter_core jupyter_server
    jupyterlab kernprof lightning lightning_fabric line_profiler loky marimo memray mpi4py nbclient
    nbconvert notebook oneflow mindspore papermill pdm pip poetry pudb pydevd pyinstrument pytest
    _pytest pytorch_lightning ray scalene streamlit submitit torch torchx tox tvm uvicorn viztracer
    wandb waitress""".split()  # noqa: SIM905
)
# Hosts that take a program as the interpreter does, after `-m`.
_MODULE_HOSTS = frozenset(
    "cProfile coverage debugpy ipdb memray mpi4py pdb profile pyinstrument viztracer".split()  # noqa: SIM905
)
# Servers that take an application as `module:attribute`.
_APPLICATION_HOSTS = frozenset(
    {"daphne", "granian", "gunicorn", "hypercorn", "uvicorn", "waitress"}
)
_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_].*")
_OPTION = re.compile(r"-[bBdEiIOPqRsStuvx]*(?:([cmWX])(.*))?", re.DOTALL)

_EXITS_WITH_CALL = re.compile(r"(?:sys\.exit|exit|raise SystemExit)\((\w+)[\w.]*\(.*\)\)")
_BARE_CALL = re.compile(r"(\w+)[\w.]*\(\)")
_IMPORT = re.compile(r"(?:from ([\w.]+) )?import ([\w., ]+)")
_SETUPTOOLS_STUB = re.compile(r"# EASY-INSTALL-ENTRY-SCRIPT: '([\w-]+)")


class Invocation(NamedTuple):
    """What the interpreter was told to run."""

    kind: Literal["script", "module", "command", "stdin"]
    target: str = ""  # the path, the module's name or the text
    arguments: Sequence[str] = ()


def parse_invocation(command: Sequence[str]) -> Invocation:
    """Read the interpreter's command line, whose first word is the interpreter itself."""
    words = iter(command[1:])
    for word in words:
        if word == "-":
            break
        if word == "--check-hash-based-pycs":
            next(words, None)
        elif option := _OPTION.fullmatch(word):
            value = option[1] and (option[2] or next(words, ""))
            if option[1] in ("c", "m"):
                return Invocation("command" if option[1] == "c" else "module", value, list(words))
        elif not word.startswith("-"):
            return Invocation("script", word, list(words))
    return Invocation("stdin")


def module_started_by(script: str) -> str | None:
    """The module whose function the script only calls, as those that pip puts in `bin` do."""
    if stub := _SETUPTOOLS_STUB.search(script):
        return stub[1].replace("-", "_")
    stripped = (part.strip() for line in script.split("\n") for part in line.split(";"))
    lines = [line for line in stripped if line and not line.startswith("#")]
    if not lines or any(line.startswith(("def ", "async def ", "class ")) for line in lines):
        return None
    imports = [match for line in lines if (match := _IMPORT.fullmatch(line))]
    call = _EXITS_WITH_CALL.fullmatch(lines[-1])
    # Many scripts merely end with a call of a library, so without `exit` there may be nothing else.
    if (
        not call
        and len(imports) + sum(x.startswith("if __name__") for x in lines) == len(lines) - 1
    ):
        call = _BARE_CALL.fullmatch(lines[-1])
    for match in reversed(imports if call else []):
        for words in map(str.split, match[2].split(",")):
            if call and words and words[-1].partition(".")[0] == call[1]:
                return match[1] or words[0]
    return None


def program_package(module: str, arguments: Sequence[str] = ()) -> str | None:
    """The package that is the user's program when `module` is started with these arguments."""
    package = module.partition(".")[0]
    if package in _MODULE_HOSTS and "-m" in arguments[:-1]:
        package = arguments[arguments.index("-m") + 1].partition(".")[0]
    elif package in _APPLICATION_HOSTS:
        served = next(filter(None, map(_APPLICATION.fullmatch, arguments)), None)
        package = served[1].partition(".")[0] if served else package
    is_host = package in _HOSTS or package in sys.stdlib_module_names
    return package if package.isidentifier() and not is_host else None
