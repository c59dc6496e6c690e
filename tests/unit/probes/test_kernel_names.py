"""Short names for the lambdas in which PyTorch's kernels do their work."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracer.probes.torch.kernels import lambda_name


@pytest.mark.parametrize(
    ("demangled", "name"),
    [
        ("at::f(long)::'lambda'()::operator()() const::'lambda0'()", "at::f::(lambda)"),
        (
            "void run<void at::sum<false, a<b>>(X&, void (*)(int))::'lambda'(long)>()",
            "at::sum::(lambda)",
        ),
        (
            "(anonymous namespace)::K::go() const::'lambda'()",
            "(anonymous namespace)::K::go::(lambda)",
        ),
        ("at::f(long)", None),
        ("at::variable::'lambda'()", None),
        ("))::'lambda'()", None),
    ],
)
def test_a_lambda_is_named_after_the_function_that_it_is_written_in(demangled, name):
    assert lambda_name(demangled) == name


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(["(", ")", "<", ">", "::", "f", " const", "::'lambda"])))
def test_any_text_gives_a_part_of_itself_or_nothing(parts):
    text = "".join(parts)
    assert (lambda_name(text) or "").removesuffix("::(lambda)") in text
