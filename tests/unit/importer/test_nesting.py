import random

import numpy as np
import pytest

from tracer.importer.nesting import MAX_DEPTH, Nesting, TooDeep

LAYOUT = [("thread", "i4"), ("start", "i8"), ("end", "i8")]


@pytest.mark.parametrize("seed", range(20))
def test_parents_and_lookups_equal_a_plain_search(seed):
    chance = random.Random(seed)
    starts = [chance.randrange(50) for _ in range(60)]
    given = [(chance.randrange(3), at, at + chance.choice([0, 1, 3, 10, 40])) for at in starts]
    nesting = Nesting(np.array(given, LAYOUT))
    rows = nesting.rows.tolist()
    for position, (thread, _, end) in enumerate(rows):
        outer = [at for at, row in enumerate(rows[:position]) if row[0] == thread and row[2] >= end]
        parent = max(outer, default=-1)
        assert nesting.parents[position] == parent
        assert nesting.depths[position] == (nesting.depths[parent] + 1 if outer else 0)
    asked = [(chance.randrange(4), chance.randrange(95)) for _ in range(100)]
    assert nesting.around(*map(np.array, zip(*asked, strict=True))).tolist() == [
        max((at for at, (t, a, b) in enumerate(rows) if t == thread and a <= time < b), default=-1)
        for thread, time in asked
    ]


def test_absurd_depth_is_refused():
    with pytest.raises(TooDeep):
        Nesting(np.array([(0, 0, 1)] * (MAX_DEPTH + 1), LAYOUT))
