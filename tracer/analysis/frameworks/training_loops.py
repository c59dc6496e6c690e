"""The paths of libraries that run the training loop for the user.

All of a loop is the stage `other`, but for the functions that are named here.
"""

from tracer.analysis.frameworks.interface import Code, Framework, Role


def _lightning(path: str, functions: str = "") -> list[Code]:
    packages = ("/lightning/pytorch/", "/pytorch_lightning/")
    return [Code(package + path, functions) for package in packages]


HUGGING_FACE = Framework(
    stages={
        "data": [
            Code("/transformers/trainer.py", "get_batch_samples _prepare_inputs"),
            Code("/accelerate/data_loader.py"),
        ],
        "forward": [Code("/transformers/trainer.py", "compute_loss")],
        "backward": [Code("/accelerate/accelerator.py", "backward")],
        "optimizer": [
            Code("/transformers/trainer.py", "_clip_grad_norm _get_grad_norm"),
            Code("/transformers/optimization.py"),
            Code("/accelerate/accelerator.py", "clip_grad_norm_ clip_grad_value_"),
            Code("/accelerate/optimizer.py", "step zero_grad"),
            Code("/accelerate/scheduler.py", "step"),
        ],
        "other": [
            Code("/transformers/trainer"),
            Code("/transformers/modeling_utils.py", "from_pretrained save_pretrained"),
        ],
    },
    roles={Role.EVALUATES: [Code("/transformers/trainer.py", "evaluate _evaluate")]},
)

LIGHTNING = Framework(
    stages={
        "data": [
            *_lightning("loops/fetchers.py"),
            *_lightning("strategies/strategy.py", "batch_to_device"),
        ],
        "forward": _lightning(
            "strategies/strategy.py", "training_step validation_step test_step predict_step"
        ),
        "backward": _lightning("strategies/strategy.py", "backward"),
        "optimizer": [
            *_lightning("core/optimizer.py", "step"),
            *_lightning("loops/optimization/automatic.py", "_optimizer_zero_grad"),
            *_lightning("plugins/precision/", "_clip_gradients"),
        ],
        "other": [*_lightning("trainer/"), *_lightning("loops/")],
    },
    roles={Role.EVALUATES: _lightning("loops/evaluation_loop.py", "run")},
)

DEEPSPEED = Framework(
    stages={
        "backward": [Code("/deepspeed/runtime/engine.py", "backward")],
        "optimizer": [Code("/deepspeed/runtime/engine.py", "step")],
        "communication": [Code("/deepspeed/comm/")],
    }
)
