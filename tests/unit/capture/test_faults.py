"""Page faults are sampled only while a process grows, and within their share of the budget."""

from tests.support.kernel_double import HIT_NS, KernelDouble
from tracer.capture.supervisor.governor import FAULTS, SECOND


class Faulting(KernelDouble):
    """Has 20 faults a millisecond, which would cost twice the budget."""

    def __init__(self):
        super().__init__(lambda _: {1: 1000}, 0.02)
        self.stretches = []  # the faults of each

    def put_in(self, tier, wanted=lambda _: True):
        if tier == FAULTS:
            self.stretches.append(0)
        return super().put_in(tier, wanted)

    def call(self, function, calls):
        if self.process.tiers[FAULTS].epoch & 1:
            self.stretches[-1] += 20
            self.charge(FAULTS, 20)


def test_they_come_in_long_stretches_and_only_during_growth():
    kernel = Faulting().run(5)
    assert not kernel.stretches
    kernel.process.is_growing = True
    stretches = list(kernel.run(40).stretches)
    assert len(stretches) >= 4 and min(stretches[:-1]) > 10_000
    assert sum(stretches[1:]) * HIT_NS < 0.15 * 0.02 * 40 * SECOND
    kernel.process.is_growing = False
    assert len(kernel.run(20).stretches) == len(stretches)
    assert not kernel.process.tiers[FAULTS].epoch & 1
