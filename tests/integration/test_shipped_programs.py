"""The compiled BPF programs in the package are those of the C source."""

import json

import pytest

from tracer.capture.loader import compiler
from tracer.capture.loader.compiled import SHIPPED

STALE = "The shipped BPF programs do not match their source. Run: make bpf"


def test_they_were_made_from_this_source():
    assert json.loads(SHIPPED.read_bytes())["source"] == compiler.source_digest(), STALE


@pytest.mark.heavy
def test_the_compiler_that_made_them_makes_them_again():
    shipped, fresh = json.loads(SHIPPED.read_bytes()), json.loads(compiler.compile_programs())

    if fresh["compiler"] != shipped["compiler"]:
        pytest.skip(f"needs {shipped['compiler']}, as in Debian 12, not {fresh['compiler']}")
    is_same = fresh == shipped  # pytest would take minutes to show the difference
    assert is_same, STALE
