"""The output of `--follow`."""

import re

import pytest

from tests.support.recordings import HOSTILE, MS, batch, model_steps, start
from tracer.cli.options.verbosity import Verbosity
from tracer.model.text import printable
from tracer.render.follow import Follower


class Tracee:
    """A follower with a clock of our own, fed as a session would feed it."""

    def __init__(self, path, **verbosity):
        self.now = 0.0
        self.lines = []
        self.builder = start(path)
        self.follower = Follower(
            Verbosity(**verbosity),
            lambda block: self.lines.extend(block.split("\n")),
            lambda: self.now,
        )

    def deliver(self, after=0.08):
        self.now += after
        for table in ("frames", "stacks", "spans"):
            rows = self.builder.take(table)
            if table == "spans":
                rows.sort(key=lambda span: (span["end_ns"], -span["depth"]))
            self.follower(table, batch(table, rows))
        self.follower.tick()
        return self.take()

    def take(self):
        lines, self.lines = self.lines, []
        return [line for line in lines if line]


def test_statements_come_with_their_calls_and_repeats_fold(tmp_path):
    followed = Tracee(tmp_path)
    model_steps(followed.builder)
    assert followed.deliver()[:8] == [
        "/job/model.py:12  return self.fc(x)  from /job/train.py:31",
        "└─ Net  6.00 ms",
        "   └─ fc (Linear)  6.00 ms",
        "      └─ aten::linear  ×3  6.00 ms",
        "         ├─ aten::t  ×3  300 µs",
        "         └─ aten::addmm  ×3  4.50 ms",
        "/job/train.py:32  loss = out.sum()  from /job/train.py:40",
        "└─ aten::sum  ×3  1.50 ms",
    ]


@pytest.mark.parametrize(
    ("level", "first_seen"),
    list(enumerate(["cannot be multiplied", "fc (Linear)", "aten::t", "float32[4, 8]"])),
)
def test_each_level_adds_its_part(tmp_path, level, first_seen):
    for tried in range(4):
        followed = Tracee(tmp_path / str(tried), level=tried)
        model_steps(followed.builder)
        assert (first_seen in "\n".join(followed.deliver())) == (tried >= level)


def test_the_parts_of_a_slow_operator_wait_for_it(tmp_path):
    followed = Tracee(tmp_path)
    outer = followed.builder.span("aten::linear", 0, 900 * MS, followed.builder.line(1, "f(x)"))
    (slow,) = followed.builder.take("spans")
    followed.builder.span("aten::t", 0, MS, inside=outer)
    assert followed.deliver() == followed.deliver(after=2) == []
    followed.follower("spans", batch("spans", [slow]))
    assert followed.deliver()[1:] == ["└─ aten::linear  900 ms", "   └─ aten::t  1.00 ms"]


def test_a_statement_does_not_wait_long_for_the_range_around_it(tmp_path):
    followed = Tracee(tmp_path)
    followed.builder.span(
        "aten::sin", 0, MS, followed.builder.line(1, "x.sin()"), parent=99, depth=1
    )
    assert "aten::sin" in (followed.deliver() + followed.deliver(after=0.3))[-1]


def test_a_loop_is_one_line_a_second_but_each_step_has_its_tree(tmp_path):
    followed = Tracee(tmp_path)
    line = followed.builder.line(1, "x.sin()")

    def run(times):
        for index in range(times):
            followed.builder.span("aten::sin", index, 1, line)
        return followed.deliver(after=1.5)

    assert run(1) == run(1) == ["/job/train.py:1  x.sin()", "└─ aten::sin  1 ns"]
    assert run(500) == ["the same 1 statement again: 500 calls"]


def test_a_flood_is_skipped_and_counted(tmp_path):
    followed = Tracee(tmp_path)
    line = followed.builder.line(1, "x.sin()")
    followed.deliver()
    for index in range(16_000):
        followed.builder.span("aten::sin", index, 1, line)
    flood = batch("spans", followed.builder.take("spans"))
    for _ in range(50):
        followed.now += 0.08
        followed.follower("spans", flood)
        followed.follower.tick()
    followed.follower.close()
    text = "\n".join(lines := followed.take()).replace(",", "")
    skipped = sum(map(int, re.findall(r"skipped (\d+) spans", text)))
    shown = sum(map(int, re.findall(r"(?:×|again: )(\d+)", text)))
    assert skipped + shown == 50 * 16_000
    assert shown <= 30_000 and len(lines) < 20


def test_gaps_are_said(tmp_path):
    followed = Tracee(tmp_path)
    followed.builder.gap(0, 300 * MS)
    followed.builder.gap(400 * MS, 200 * MS)
    assert followed.deliver(after=2) == ["not traced for 500 ms: budget"]


def test_ranks(tmp_path):
    followed = Tracee(tmp_path, ranks=frozenset({1}))
    for rank in (0, 1, None):
        followed.builder.span(f"op{rank}", 0, 1, rank=rank)
    assert followed.deliver() == ["(no Python frame)", "└─ op1  1 ns"]


def test_hostile_text_is_not_obeyed(tmp_path):
    followed = Tracee(tmp_path)
    followed.builder.span(HOSTILE, 0, 1, followed.builder.line(1, HOSTILE, HOSTILE))
    followed.builder.gap(5, 1, HOSTILE)
    lines = followed.deliver()
    assert len(lines) == 3 and all(printable(HOSTILE) in line for line in lines)
