"""What the probe makes of Dynamo's reason for a recompile."""

import pytest

from tracer.arch.cpython import LAYOUTS
from tracer.probes.torch.dynamo import describe_guard
from tracer.spec import Field, Label, Reading

REASON = "len(L['self'].mode) == 1     # return f(x)  # a secret  # job/model.py:24 in forward"


def attrs(reason, passed=0, count=1, state=0xE4, build=(3, 11, "")):
    numbers = [Field(number.to_bytes(2, "little"), False) for number in (passed, count, state)]
    fields = [*numbers, Field(reason.encode(), False)]
    label = describe_guard(LAYOUTS[build], Reading(Label("phase", "check"), fields, [], None))
    return label and label.attrs


def test_the_guard_is_kept_with_its_place_and_without_the_users_line():
    assert attrs(REASON) == {"guard": "len(self.mode) == 1", "guard_at": "job/model.py:24"}
    assert attrs("tensor 'x' dtype mismatch") == {"guard": "tensor 'x' dtype mismatch"}


@pytest.mark.parametrize("doubt", [{"passed": 1}, {"count": 3}, {"state": 0xA8}])
def test_no_guard_is_named_unless_one_is_known_to_have_failed(doubt):
    assert attrs(REASON, **doubt) is None


def test_a_free_threaded_3_14_marks_ascii_in_another_bit():
    assert attrs("x is None", state=0x1900, build=(3, 14, "t")) == {"guard": "x is None"}
    assert attrs("x is None", state=0x0AE4, build=(3, 14, "t")) is None
