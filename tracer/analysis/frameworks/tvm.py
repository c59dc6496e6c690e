"""TVM's paths and names."""

from tracer.analysis.frameworks.interface import Code, Framework

_BUILDERS = ("driver/build_module.py", "relax/vm_build.py", "relay/build_module.py")

TVM = Framework(
    stages={
        "forward": [
            Code("/tvm/runtime/vm.py", "invoke_stateful invoke_closure run"),
            Code("/tvm/contrib/graph_executor.py", "run"),
        ],
        "compile": [
            *(Code(f"/tvm/{path}") for path in (*_BUILDERS, "tir/build.py", "tirx/build.py")),
            Code("/tvm/ir/transform.py", "__call__"),
            Code("/tvm/runtime/executable.py", "jit"),
        ],
    }
)
