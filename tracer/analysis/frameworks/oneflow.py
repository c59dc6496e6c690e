"""OneFlow's paths and names."""

from tracer.analysis.frameworks.interface import Code, Framework, Role


def _code(path: str, functions: str = "") -> Code:
    return Code(f"/oneflow/{path}", functions)


ONEFLOW = Framework(
    stages={
        "data": [_code("utils/data/dataloader.py"), _code("utils/data/_utils/")],
        "forward": [
            _code("nn/modules/module.py", "__call__"),
            _code("nn/graph/graph.py", "__call__"),
        ],
        "backward": [
            _code("autograd/autograd.py", "backward grad"),
            _code("framework/tensor.py", "_backward"),
        ],
        "optimizer": [_code("optim/"), _code("nn/optimizer/"), _code("nn/utils/clip_grad.py")],
        "communication": [_code("comm/")],
        "compile": [_code("nn/graph/graph.py", "_compile build_graph")],
    },
    roles={
        Role.LOADER_WORKER: [_code("utils/data/_utils/worker.py", "_worker_loop")],
        Role.WAITS_FOR_BATCH: [_code("utils/data/dataloader.py", "__next__")],
        Role.FETCHES_BATCH: [_code("utils/data/_utils/fetch.py", "fetch")],
    },
    module_calls=("__call__",),
)
