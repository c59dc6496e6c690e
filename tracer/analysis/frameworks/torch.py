"""PyTorch's paths and names."""

import re

from tracer.analysis.frameworks.interface import Code, FrameCompiler, Framework, Loader, Role
from tracer.analysis.frameworks.torch_flops import flops_of


def _code(path: str, functions: str = "") -> Code:
    return Code(f"/torch/{path}", functions)


def _operator_symbol(name: str, overload: str | None) -> str | None:
    if not (match := re.fullmatch(r"aten::(\w+)", name)):
        return None
    return f"at::_ops::{match[1]}{f'_{overload}' if overload else ''}::call"


def _advice_for_guard(guard: str) -> str:
    if re.search(r"(size|stride|rank) mismatch|\.(size|stride)\(\)", guard):
        return "The shapes of this tensor vary: pass dynamic=True, or pad them to a few sizes."
    if "GLOBAL_STATE" in guard or re.search(r"(requires_grad|dtype|key set) mismatch", guard):
        return "Call the compiled code in the same mode, with the same types of tensor, each time."
    return (
        "Keep what this guard tests the same from call to call, pass it in as a tensor, or use it "
        "outside the compiled code."
    )


_C10D = _code("distributed/distributed_c10d.py")
# A compiler's stacks are deep, and often lose their outer frames, so the inner ones count too.
# Other files of these packages also run whenever compiled code does.
_COMPILING = [
    *map(_code, ["_dynamo/convert_frame.py", "_dynamo/symbolic_convert.py", "_dynamo/variables/"]),
    _code("_dynamo/output_graph.py"),
    _code("_dynamo/backends/common.py", "_wrapped_bw_compiler"),
    _code("_functorch/_aot_autograd/runtime_wrappers.py", "get_or_compile"),
    _code("_functorch/_aot_autograd/graph_compile.py", "aot_stage1_graph_capture"),
    _code("_functorch/partitioners.py"),
    _code("fx/experimental/proxy_tensor.py", "dispatch_trace __torch_dispatch__"),
    _code("_inductor/compile_fx.py", "compile_fx compile_fx_inner codegen_and_compile bw_compiler"),
    *(
        _code(f"_inductor/{part}")
        for part in (
            *("graph.py", "scheduler.py", "lowering.py", "ir.py", "pattern_matcher.py", "codegen/"),
            *("fx_passes/", "cpp_builder.py", "cpu_vec_isa.py", "async_compile.py"),
        )
    ),
    _code(
        "_inductor/runtime/triton_heuristics.py",
        "precompile autotune_to_one_config coordinate_descent_tuning",
    ),
    _code("export/_trace.py", "_export _export_for_training"),
    _code("jit/_trace.py", "trace trace_module"),
    _code("jit/_script.py", "script"),
    Code("/triton/compiler/compiler.py", "compile"),
    Code("/triton/runtime/autotuner.py", "_bench"),
]

TORCH = Framework(
    stages={
        "data": [_code("utils/data/dataloader.py"), _code("utils/data/_utils/")],
        "forward": [
            _code("nn/modules/module.py", "_wrapped_call_impl _call_impl"),
            _code("_dynamo/eval_frame.py", "compile_wrapper"),
            _code("nn/functional.py"),
        ],
        "backward": [
            _code("_tensor.py", "backward"),
            _code("autograd/__init__.py", "backward grad"),
            _code("autograd/graph.py", "_engine_run_backward"),
            # A device's autograd thread has no frames but those of the Python that it calls.
            _code("autograd/function.py", "BackwardCFunction.apply BackwardCFunction.apply_boxed"),
            _code("utils/checkpoint.py", "backward unpack_hook recompute_fn"),
            _code("_functorch/_aot_autograd/runtime_wrappers.py", "backward _backward_impl"),
            _code("distributed/fsdp/_runtime_utils.py", "_pre_backward_hook _post_backward_hook"),
            _code("distributed/fsdp/_fully_shard/", "pre_backward post_backward"),
        ],
        "optimizer": [
            *map(_code, ["optim/", "distributed/optim/", "nn/utils/clip_grad.py"]),
            _code("amp/grad_scaler.py", "step update unscale_"),
            _code("nn/modules/module.py", "zero_grad"),
            _code("distributed/fsdp/fully_sharded_data_parallel.py", "clip_grad_norm_"),
        ],
        "communication": [
            _C10D,
            _code("distributed/_functional_collectives.py"),
            _code("distributed/algorithms/ddp_comm_hooks/"),
            _code("nn/parallel/comm.py"),
            _code("nn/parallel/distributed.py", "_sync_buffers _distributed_broadcast_coalesced"),
            _code("distributed/utils.py", "_sync_module_states _sync_params_and_buffers"),
            _code(
                "distributed/fsdp/_runtime_utils.py", "_unshard _reduce_grad _reduce_grad_no_shard"
            ),
            _code("distributed/fsdp/_fully_shard/_fsdp_collectives.py"),
        ],
        "compile": _COMPILING,
        "other": [
            *map(_code, ["serialization.py", "storage.py", "nn/init.py", "utils/tensorboard/"])
        ],
    },
    roles={
        Role.LOADER_WORKER: [_code("utils/data/_utils/worker.py", "_worker_loop")],
        Role.WAITS_FOR_BATCH: [_code("utils/data/dataloader.py", "__next__")],
        Role.FETCHES_BATCH: [_code("utils/data/_utils/fetch.py", "fetch")],
        Role.COLLECTIVE_API: [_C10D],
        Role.SPAWNED_RANK: [_code("multiprocessing/spawn.py", "_wrap")],
        Role.AWAITS_BACKWARD: [_code("autograd/graph.py", "_engine_run_backward")],
        Role.IMPORTS_FRAMEWORK: [_code("__init__.py", "<module>")],
        Role.SAVES_CHECKPOINT: [
            _code("serialization.py", "save"),
            _code("distributed/checkpoint/state_dict_saver.py"),
            Code("/safetensors/torch.py", "save_file"),
        ],
        Role.RESTARTS_LOADER: [
            _code("utils/data/dataloader.py", "__iter__ _get_iterator _reset _shutdown_workers")
        ],
        Role.ENTERS_COMPILED: [_code("_dynamo/eval_frame.py")],
        Role.COMPILE_JOB: [
            _code("_inductor/codecache.py", "_worker_compile_cpp _worker_task_halide"),
            _code("_inductor/runtime/compile_tasks.py", "_worker_compile_triton"),
            _code("_inductor/async_compile.py", "task"),
        ],
    },
    span_stages={
        "Optimizer.": "optimizer",
        "enumerate(DataLoader)#": "data",
        "c10d::": "communication",
        "_c10d_functional::": "communication",
    },
    module_calls=("_wrapped_call_impl", "__call__", "_call_impl"),
    step_spans=("Optimizer.step",),
    wait_titles={"DDP": "DDP's all_reduce"},
    operator_prefix="aten::",
    operator_symbol=_operator_symbol,
    shared_functions=("DispatchStubImpl",),  # the lookup of a CPU kernel
    compute_libraries=("libtorch_c",),
    profiler="torch.profiler",
    fuse_with="torch.compile",
    flops=flops_of,
    loader=Loader(
        "DataLoader",
        add_workers="Give the DataLoader num_workers, so that loading overlaps the step.",
        speed_up="Speed up or cache this line, or raise num_workers.",
    ),
    compiler=FrameCompiler(
        "torch.compile",
        "torch.compile backward",
        first_compile="A first compile is expected. Keep TORCHINDUCTOR_CACHE_DIR between runs to "
        "shorten it.",
        if_it_recurs="If it recurs, run with TORCH_LOGS=recompiles to see why.",
        unknown_cause="Run with TORCH_LOGS=recompiles,graph_breaks to see why.",
        unknown_guard="Run with TORCH_LOGS=recompiles to see which guard fails.",
        graph_breaks="Each piece is compiled once. Keep TORCHINDUCTOR_CACHE_DIR between runs to "
        "shorten that, and run with TORCH_LOGS=graph_breaks to see what splits the graph.",
        for_guard=_advice_for_guard,
        # Its pool, and the `python -c` that tries whether a library from its cache loads.
        helper_commands=r"torch/_inductor/compile_worker/__main__\.py "
        r"|cdll\.LoadLibrary\(.*/c[a-z0-9]{51}\.so",
    ),
)
