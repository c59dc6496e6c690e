"""Which lines of a file a recording keeps. `ast` is the oracle for where functions are."""

import argparse
import ast
import inspect
import tracemalloc
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.correlate.outline import Outline
from tracer.correlate.sources import Sources
from tracer.target.cpython.frames import Frame

TEXT = '''\
"""About the job."""
UNUSED = "never seen"

class Net(Base):
    size = 3

    @cached
    def forward(self, x,
                password="made-up"):  # why
        """What it does.
def not_a_function():
        """
        def helper():
            return "never seen"
        return self.fc(
x)

    def other(self):
        return "never seen"

for step in range(3):
    # each step
    connect(token=
            decode("0a1b2c3d4e0a1b2c3d4e"))
print("never seen")'''


def taken(outline, line, function):
    runs = outline.take(line, function)
    return {at: text for first, run in runs for at, text in enumerate(run.split("\n"), first)}


def test_a_function_is_kept_under_its_headers_without_what_it_defines():
    outline = Outline(TEXT)
    assert taken(outline, 16, "Net.forward") == {
        4: "class Net(Base):",
        7: "    @cached",
        8: "    def forward(self, x,",
        9: '                password="***"):',
        **dict.fromkeys([10, 11, 12, 17], ""),
        15: "        return self.fc(",
        16: "x)",
    }
    assert taken(outline, 15, "Net.forward") == {}
    assert list(taken(outline, 13, "Net.forward.<locals>.helper")) == [13, 14]


def test_outside_functions_only_the_outermost_statement_is_kept():
    outline = Outline(TEXT)
    assert list(taken(outline, 23, "<module>")) == [21, 22, 23, 24]
    assert list(taken(outline, 4, "<module>")) == [4]
    assert list(taken(outline, 18, "Net")) == [18]  # it was defined, not called
    assert list(taken(outline, 5, "Net")) == [5, 6]


def test_functions_end_where_python_says():
    text = inspect.getsource(argparse)
    lines, outline = text.split("\n"), Outline(text)
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    plain = [f for f in functions if sum(node in functions for node in ast.walk(f)) == 1]
    assert len(plain) > 100
    for function in plain:
        kept = taken(outline, function.end_lineno, function.name)
        own = set(range(function.lineno, function.end_lineno + 1))
        assert own <= kept.keys()
        for number in kept.keys() - own:
            assert not kept[number] or kept[number].lstrip()[0] == "@" or number < function.lineno
        for number in own:
            assert lines[number - 1].startswith(kept[number].partition("***")[0])


def test_a_frames_line_is_masked_as_a_part_of_its_statement():
    view_double = SimpleNamespace(source_text=lambda file: TEXT)
    place, line = Frame("job.py", 24, "<module>"), TEXT.split("\n")[23].strip()
    for option, expected in ((None, 'decode("***"))'), (False, 'decode("***"))'), (True, line)):
        assert Sources(option).line(view_double, place, "/job.py", line, True) == expected
    # The same name may stand for other text in another process.
    assert Sources().line(view_double, place, "/job.py", "f(pwd='made-up') # x", True) == (
        "f(pwd='***')"
    )


PIECES = [*"\"'\\\n#:()[]@ x", '"""', "\ndef f", "\n  def g", "\nclass C", "\n    "]


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_each_line_once_at_most(text):
    outline, count = Outline(text), text.count("\n") + 1
    numbers = [at for line in range(-1, count + 2) for at in taken(outline, line, "f")]
    assert len(numbers) == len(set(numbers)) and set(numbers) <= set(range(1, count + 1))


def test_further_outlines_of_a_text_take_little_memory_and_hand_out_their_own_lines():
    text = inspect.getsource(argparse)
    line = argparse.ArgumentParser.parse_args.__code__.co_firstlineno + 1
    first = Outline(text)
    tracemalloc.start()
    others = [Outline(text) for _ in range(15)]
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < len(text)
    assert first.take(line, "parse_args") == others[0].take(line, "parse_args") != []
