"""The stage of a stack or a span, in the loops of several frameworks."""

import pytest

from tracer.analysis.common.stages import stage_of_span, stage_of_stack
from tracer.store.frames import Frame, Stack

OWN = "train.py main"
MODULE = "torch/nn/modules/module.py Module._call_impl"
BACKWARD = "torch/_tensor.py Tensor.backward > torch/autograd/graph.py _engine_run_backward"
ALL_REDUCE = "torch/distributed/distributed_c10d.py all_reduce"
LOADER = "torch/utils/data/dataloader.py __next__"
DYNAMO = "torch/_dynamo/convert_frame.py __call__"
TRAINER = f"{OWN} > transformers/trainer.py Trainer.train"
STEP = "torch/optim/optimizer.py wrapper > torch/optim/adam.py step"
LIGHTNING = f"{OWN} > lightning/pytorch/trainer/trainer.py fit"
CLOSURE = (
    f"{LIGHTNING} > lightning/pytorch/core/optimizer.py step > {STEP}"
    " > lightning/pytorch/loops/optimization/automatic.py Closure.closure"
)
STRATEGY = "lightning/pytorch/strategies/strategy.py"
IMPORT = "<frozen_importlib._bootstrap> _find_and_load"
CELL = "mindspore/nn/cell.py __call__"


def frames(text):
    """From `FILE FUNCTION [SOURCE] > …`, outermost first, to what a builder takes."""
    parts = [(*part.split(maxsplit=2), None)[:3] for part in reversed(text.split(" > "))]
    folder = lambda file: "/venv/site-packages/" if "/" in file or "<" in file else "/job/"  # noqa: E731
    return [(folder(file) + file, 1, function, source) for file, function, source in parts]


def stack(text):
    made = [Frame(f, n, name, f.startswith("/job"), source) for f, n, name, source in frames(text)]
    return Stack(made, None, None)


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        (None, OWN),
        ("forward", f"{OWN} > {MODULE} > model.py forward"),
        ("backward", f"{OWN} > {BACKWARD}"),
        ("backward", f"{OWN} > {BACKWARD} > torch/utils/checkpoint.py recompute_fn > {MODULE}"),
        ("backward", f"torch/autograd/function.py BackwardCFunction.apply > {MODULE}"),
        ("forward", f"{OWN} > {MODULE} > torch/autograd/function.py Function.apply"),
        ("data", f"{OWN} > {LOADER} > data.py __getitem__ > {MODULE}"),
        ("optimizer", f"{OWN} > {STEP}"),
        ("optimizer", f"{OWN} > torch/nn/utils/clip_grad.py clip_grad_norm_"),
        (None, f"{OWN} > torch/optim/lbfgs.py step loss = closure() > train.py evaluate"),
        ("communication", f"{OWN} > {BACKWARD} > {ALL_REDUCE}"),
        ("communication", f"{MODULE} > torch/nn/parallel/distributed.py _sync_buffers"),
        ("communication", f"{MODULE} > torch/distributed/fsdp/_runtime_utils.py _unshard"),
        ("compile", f"{OWN} > {MODULE} > {DYNAMO} > {MODULE} > {BACKWARD}"),
        ("compile", f"{OWN} > {BACKWARD} > torch/_inductor/compile_fx.py compile_fx_inner"),
        ("forward", f"{OWN} > {MODULE} > torch/_inductor/compile_fx.py cudagraphify.<locals>.run"),
        ("other", f"{OWN} > {IMPORT} > torch/_dynamo/convert_frame.py <module>"),
        ("compile", f"{OWN} > {DYNAMO} > {IMPORT} > sympy/core.py <module>"),
        ("forward", f"{OWN} > {IMPORT} > script.py <module> > {MODULE}"),
        ("other", f"{TRAINER} > transformers/trainer_callback.py call_event > train.py on_step"),
        ("forward", f"{TRAINER} > transformers/trainer.py Trainer.compute_loss"),
        ("backward", f"{TRAINER} > accelerate/accelerator.py backward > {BACKWARD}"),
        ("optimizer", f"{TRAINER} > accelerate/optimizer.py step > {STEP}"),
        ("data", f"{TRAINER} > transformers/trainer.py Trainer.get_batch_samples"),
        ("forward", f"{CLOSURE} > {STRATEGY} training_step > model.py training_step"),
        ("backward", f"{CLOSURE} > {STRATEGY} backward > {BACKWARD}"),
        ("other", f"{CLOSURE} > lightning/pytorch/trainer/call.py _call_callback_hooks"),
        ("optimizer", f"{LIGHTNING} > {STRATEGY} training_step > {STEP}"),
        ("forward", f"{OWN} > {CELL}"),
        ("optimizer", f"{OWN} > {CELL} > mindspore/nn/optim/adam.py construct"),
        ("backward", f"{OWN} > {CELL} > mindspore/graph/api.py _PyNativeExecutor.grad"),
        ("backward", f"{OWN} > oneflow/framework/tensor.py _backward"),
        ("compile", f"{OWN} > oneflow/nn/graph/graph.py _compile > model.py build"),
        ("compile", f"{OWN} > tvm/driver/build_module.py compile"),
    ],
)
def test_the_stage_of_a_stack(expected, text):
    assert stage_of_stack(stack(text)) == expected


def test_a_span_has_the_stage_of_its_kind_or_name_unless_a_compiler_runs_it():
    spans = [("op", "aten::mm"), ("backward", "MmBackward0"), ("op", "c10d::allreduce_")]
    assert [stage_of_span(*span, stack(OWN)) for span in spans] == [
        *("forward", "backward", "communication")
    ]
    assert {stage_of_span(*span, stack(DYNAMO)) for span in spans} == {"compile"}
    assert stage_of_span("op", "aten::mm", stack(MODULE), around="backward") == "backward"
