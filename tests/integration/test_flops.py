"""Counts of floating-point work from a real trace, against torch's own counter."""

import json
import subprocess
import sys

import pytest

import tracer
from tracer.analysis.frameworks.lookup import flops_of
from tracer.importer.recording import import_traces

_JOB = """
import json, sys, torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

def t(*shape, grad=True):
    return torch.ones(shape, requires_grad=grad)

def work():
    F.linear(t(2, 3, 8), t(5, 8), t(5)).sum().backward()
    (t(7, 2, 3) @ t(7, 3, 4)).sum().backward()
    F.conv2d(t(2, 4, 9, 11, grad=False), t(6, 4, 3, 2), None, (2, 1), 1, 2).sum().backward()
    # Forward only: torch counts the weights' gradient as if there were no groups.
    F.conv2d(t(2, 4, 9, 11), t(6, 2, 3, 2), groups=2)
    F.conv_transpose1d(t(2, 4, 9), t(4, 3, 5), stride=2).sum().backward()

with torch.profiler.profile(record_shapes=True) as profile:
    work()
profile.export_chrome_trace(sys.argv[1])
with FlopCounterMode(display=False) as counter:
    work()
counts = {str(op).replace(".", "::"): n for op, n in counter.get_flop_counts()["Global"].items()}
causal = {
    name: [each.name for each in getattr(torch.ops.aten, name).default._schema.arguments]
    for kind in ("flash", "efficient", "cudnn")
    for name in (f"_scaled_dot_product_{kind}_attention" + end for end in ("", "_backward"))
}
print(json.dumps([counts, causal]))
"""


@pytest.mark.heavy
def test_the_work_of_products_convolutions_and_attention(tmp_path):
    trace = tmp_path / "trace.json"
    output = subprocess.check_output([sys.executable, "-c", _JOB, trace])
    expected, schemas = json.loads(output)
    spans = tracer.open(import_traces([trace], tmp_path / "rec")).spans().to_pylist()
    assert len(expected) == 5
    assert expected == {
        name: sum(flops_of(name, json.loads(s["attrs"])) for s in spans if s["name"] == name)
        for name in expected
    }
    for name, arguments in schemas.items():
        products = 5 if name.endswith("backward") else 2
        for is_causal, pairs in ((False, 16), (True, 10)):
            given = [str(is_causal) if each == "is_causal" else "" for each in arguments]
            attrs = {"shapes": [[2, 3, 4, 8]] * 4, "arguments": given}
            assert flops_of(f"aten::{name}", attrs) == 2 * 3 * pairs * 8 * 2 * products
        assert flops_of(f"aten::{name}", {"shapes": attrs["shapes"]}) is None
