"""Prints real line tables, with the line that this interpreter gives each instruction."""

import argparse
import asyncio.base_events
import dis
import json
import sys
from pathlib import Path

# Long jumps in both directions, and one line of many instructions.
AWKWARD = "def f(x):\n while x:\n" + "\n" * 5000 + "  x = [" + "x + 1, " * 300 + "]\n return x\n"


def with_nested(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            yield from with_nested(constant)


def describe(code):
    if sys.version_info < (3, 10):
        table, starts, lines = code.co_lnotab, dict(dis.findlinestarts(code)), []
        for offset in range(0, len(code.co_code), 2):
            lines.append((offset, starts[offset] if offset in starts else lines[-1][1]))
    else:
        table, unit = code.co_linetable, 2 if sys.version_info < (3, 11) else 1
        lines = [(o // unit, line) for a, b, line in code.co_lines() for o in range(a, b, 2)]
    return table.hex(), code.co_firstlineno, lines


sources = [AWKWARD] + [Path(m.__file__).read_bytes() for m in (argparse, asyncio.base_events)]
codes = [code for source in sources for code in with_nested(compile(source, "x", "exec"))]
json.dump([sys.version_info[:2], [describe(code) for code in codes]], sys.stdout)
