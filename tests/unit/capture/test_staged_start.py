"""A start with samples alone, against a double of the kernel."""

from tests.support.kernel_double import KernelDouble
from tracer.capture.abi import const
from tracer.capture.supervisor.governor import SECOND


def test_sampling_is_governed_but_no_window_opens_until_the_plans_are_there():
    kernel = KernelDouble(lambda _: {1: 100_000}, 0.02, sampling=lambda _: 1_000_000)
    kernel.governor.begin_with_samples()
    while kernel.now < 5 * SECOND:
        kernel.pass_time(kernel.governor.turn(tracer_is_alive=True))
    assert kernel.process.tiers[const.TIER_OFF_CPU].epoch % 2
    assert kernel.process.sample_period_ns > const.SAMPLE_PERIOD_NS
    assert not kernel.openings
    kernel.governor.apply(idle=False)
    assert kernel.run(1).recorded
