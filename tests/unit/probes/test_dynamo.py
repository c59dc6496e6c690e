"""What the probe makes of Dynamo's reason for a recompile."""

import pytest

from tracer.probes.torch.dynamo import describe_guard
from tracer.spec import Field, Label, Reading

REASON = "len(L['self'].mode) == 1     # return f(x)  # a secret  # job/model.py:24 in forward"


def attrs(reason, passed=0, count=1, state=0xE4):
    numbers = [Field(bytes([number, 0]), False) for number in (passed, count, state)]
    fields = [*numbers, Field(b"", False), Field(reason.encode(), False)]
    label = describe_guard(Reading(Label("phase", "check"), fields, [], None))
    return label and label.attrs


def test_the_guard_is_kept_with_its_place_and_without_the_users_line():
    assert attrs(REASON) == {"guard": "len(self.mode) == 1", "guard_at": "job/model.py:24"}
    assert attrs("tensor 'x' dtype mismatch") == {"guard": "tensor 'x' dtype mismatch"}


@pytest.mark.parametrize("doubt", [{"passed": 1}, {"count": 3}, {"state": 0xA8}])
def test_no_guard_is_named_unless_one_is_known_to_have_failed(doubt):
    assert attrs(REASON, **doubt) is None
