import json
import subprocess

import pytest

from tests.support.paths import PROGRAMS
from tests.support.pythons import PYTHONS
from tracer.target.cpython.code import LineTable

PROGRAM = PROGRAMS / "stacks_linetables.py"


@pytest.mark.parametrize("python", PYTHONS)
def test_every_instruction_has_the_line_that_python_gives_it(python):
    version, codes = json.loads(subprocess.check_output([python, PROGRAM]))
    assert len(codes) > 200
    for table, first_line, lines in codes:
        decoded = LineTable(tuple(version), bytes.fromhex(table), first_line)
        assert [[at, decoded.line_at(at)] for at, _ in lines] == lines
        # A new table decodes only as far as it is asked, so it is also asked far ahead and back.
        decoded = LineTable(tuple(version), bytes.fromhex(table), first_line)
        assert [[at, decoded.line_at(at)] for at, _ in lines[::-1]] == lines[::-1]
