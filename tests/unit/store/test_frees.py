import random

import numpy as np
import pytest

from tracer.store.frees import EVENT, LiveAllocations


@pytest.mark.parametrize("seed", range(5))
def test_frees_are_paired_as_a_dictionary_would(seed):
    chance, live, model, time = random.Random(seed), LiveAllocations(), {}, 0
    for _ in range(20):
        events, expected = [], []
        for _ in range(chance.randrange(60)):
            time, address = time + 1, chance.randrange(40)
            if chance.random() < 0.5:
                model[address] = (address, time, chance.randrange(1, 99), time, time, time)
                events.append(model[address])
                expected.append((model[address], 0))
            else:
                events.append((address, time, 0, 0, 0, 0))
                _, since, size, *origin = model.pop(address, (0,) * 6)
                expected.append(((address, time, -size, *origin), since))
        paired, allocated_ns = live.pair(np.array(events, EVENT))
        assert list(zip(paired.tolist(), allocated_ns.tolist(), strict=True)) == expected
        assert live.events.tolist() == sorted(model.values())
