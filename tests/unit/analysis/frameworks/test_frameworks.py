"""A framework's paths and names stay in tracer/analysis/frameworks."""

import ast
import re

import pytest

from tests.support.paths import REPOSITORY
from tracer.analysis.frameworks import lookup
from tracer.analysis.frameworks.interface import Code

NAMES = re.compile(
    r"torch|aten::|at::_ops|c10d?\b|dynamo|inductor|triton|autograd|DataLoader|Optimizer\.|DDP|FSDP"
    r"|DispatchStub|_call_impl|_engine_run|mindspore|oneflow|\btvm|transformers|lightning"
)


def strings_in(source):
    """Its string literals, without the docstrings, which may name examples."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in literals if isinstance(node.value, str)]


@pytest.mark.parametrize("package", ["analysis", "export"])
def test_general_code_names_no_framework(package):
    paths = (REPOSITORY / "tracer" / package).rglob("*.py")
    found = [
        (path.name, text)
        for path in paths
        if path.parent.name != "frameworks"
        for text in strings_in(path.read_text())
        if NAMES.search(text)
    ]
    assert found == []


def test_the_check_sees_literals_and_parts_of_f_strings():
    source = '"""torch."""\nx = f"{a}/torch/optim" + "aten::mm"'
    assert sorted(filter(NAMES.search, strings_in(source))) == ["/torch/optim", "aten::mm"]


def test_code_is_matched_with_and_without_qualified_names():
    code = Code("/lib/a.py", "step Node.apply")
    functions = ("step", "SGD.step", "Node.apply", "apply", "Other.apply")
    assert [code.holds("/x/lib/a.py", name) for name in functions] == [*[True] * 3, False, False]
    assert not code.holds("/x/mylib/a.py", "step")


def test_advice_on_fusing_is_for_the_operators_own_framework():
    assert (lookup.fuser_of("aten::add"), lookup.fuser_of("Mul")) == ("torch.compile", None)
