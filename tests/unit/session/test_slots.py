"""How the kernel's process slots are shared among targets and users."""

from tracer.capture.abi import const
from tracer.daemon.quotas import QUOTAS
from tracer.session.slots import Slots


def test_a_target_that_forks_without_end_leaves_slots_for_others():
    slots, greedy = Slots(QUOTAS), [object(), object()]
    taken = [sum(slots.take(each) is not None for _ in range(300)) for each in greedy]
    assert taken[0] == const.MAX_PROCESSES // 2
    assert all(slots.take(object()) is not None for _ in range(16))


def test_users_leave_half_of_the_slots_to_rules():
    slots = Slots(QUOTAS)
    taken = [sum(slots.take(object(), uid) is not None for _ in range(300)) for uid in (1, 2, 3)]
    assert taken == [96, 32, 0]
    assert slots.take(object()) is not None
