"""MindSpore's paths and names."""

from tracer.analysis.frameworks.interface import Code, Framework


def _code(path: str, functions: str = "") -> Code:
    return Code(f"/mindspore/{path}", functions)


MINDSPORE = Framework(
    stages={
        "data": [_code("dataset/")],
        "forward": [
            _code("nn/cell.py", "__call__"),
            _code("ops/composite/base.py", "_pynative_func_grad_forward"),
        ],
        "backward": [
            _code("ops/composite/base.py", "_pynative_func_grad_backward"),
            _code("graph/api.py", "grad"),
        ],
        "optimizer": [_code("nn/optim/"), _code("mint/optim/")],
        "communication": [_code("communication/"), _code("mint/distributed/")],
        "compile": [_code("graph/api.py", "compile")],
        "other": [_code("train/")],
    },
    module_calls=("__call__",),
)
