"""From a line of Inductor's generated code to the line that was compiled."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.analysis.frameworks.inductor import Origin, origins

# As torch 2.13 prints them, without the types.
GRAPH = """
class GraphModule(torch.nn.Module):
    def forward(self, primals_1, primals_2, primals_3, primals_4, primals_5, primals_6):
        # File: /job/net.py:6 in forward, code: h = self.a(x)
        permute: "f32[8, 8][1, 8]cpu" = torch.ops.aten.permute.default(primals_1, [1, 0])
        addmm = torch.ops.aten.addmm.default(primals_2, primals_3, permute);  permute = None
        # File: /job/net.py:7 in forward, code: y = h @ self.w
        mm = torch.ops.aten.mm.default(addmm, primals_4)
        # File: /job/net.py:8 in forward, code: z = self.b(y) @ self.w
        permute_1 = torch.ops.aten.permute.default(primals_5, [1, 0])
        addmm_1 = torch.ops.aten.addmm.default(primals_6, mm, permute_1)
        mm_1 = torch.ops.aten.mm.default(addmm_1, primals_4)
        # File: /job/net.py:9 in forward, code: s = z.sin().cos()
        sin = torch.ops.aten.sin.default(mm_1)
        cos = torch.ops.aten.cos.default(sin)
        # File: /job/net.py:10 in forward, code: return s.relu().sin()
        relu = torch.ops.aten.relu.default(cos)
        sin_1 = torch.ops.aten.sin.default(relu)
        # No stacktrace found for following nodes
        tanh = torch.ops.aten.tanh.default(sin_1)
"""


def line_of(*code):
    """The compiled line of the last of these generated lines."""
    origin = origins("\n".join(code), GRAPH).get(len(code))
    return origin and origin.line


def sources(names):
    return f"# Topologically Sorted Source Nodes: [{names}], Original ATen: [aten.mm]"


def test_an_operator_is_told_by_its_weights():
    call = "extern_kernels.addmm({}, buf1, reinterpret_tensor({}, (8, 8), (1, 8), 0), out=buf2)"
    assert origins(call.format("primals_2", "primals_1"), GRAPH) == {
        1: Origin("/job/net.py", 6, "forward", "h = self.a(x)")
    }
    assert line_of(call.format("buf0", "primals_5")) == 8


def test_operators_with_the_same_weights_are_told_by_the_variable_that_takes_the_result():
    call = "extern_kernels.mm(buf0, primals_4, out=buf1)"
    assert [line_of(sources(name), call) for name in ("y", "z", "z_1")] == [7, 8, 8]
    assert line_of(sources("matmul"), call) is line_of(call) is None
    assert line_of(sources("y"), call, call) is None


def test_a_fused_kernel_has_a_line_only_if_all_its_operators_are_on_that_one():
    assert line_of("cpp_fused_cos_0(buf3)") == 9
    assert line_of("buf5 = torch.ops.aten.relu.default(buf4)") == 10
    for name in ("cos_relu", "cos_sin", "cos_gelu", "tanh"):
        assert line_of(f"cpp_fused_{name}_0(buf3)") is None


def test_a_triton_kernel_has_the_line_of_the_nodes_that_its_definition_lists():
    def launch(nodes, at_call="a"):
        name = "triton_poi_fused_sin_0"
        definition = sources("a"), f"#   a => {nodes}", f"{name} = async_compile.triton('k', '''"
        return line_of(*definition, sources(at_call), f"{name}.run(buf3, 64, stream=stream0)")

    assert [launch(nodes) for nodes in ("cos, sin", "sin_1", "cos, relu")] == [9, 10, None]
    # Another call of the same code may stand for other nodes.
    assert [launch(nodes, "b") for nodes in ("cos, sin", "sin_1")] == [9, None]


_PIECES = [
    *GRAPH.splitlines(),
    sources("y"),
    "#   a => sin",
    "k_fused_sin_0(",
    "extern_kernels.mm(",
]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(*[st.lists(st.sampled_from(_PIECES) | st.text(max_size=10)).map("\n".join)] * 2)
def test_any_text_gives_only_lines_that_the_graph_names(generated, graph):
    assert all(f"net.py:{origin.line} " in graph for origin in origins(generated, graph).values())
