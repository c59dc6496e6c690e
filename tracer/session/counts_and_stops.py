"""What a session finds out beside spans: counts for `reach`, and stops for `break`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.capture.abi import const
from tracer.capture.client import Kernel
from tracer.session.tracee import Followed
from tracer.spec import Argument, Call, Interval, Label, Moment, Probe, Tally, Value


class Count(NamedTuple):
    """Calls of one function from one stack. Several may name the same pair."""

    tally: Tally
    pid: int
    stack_id: int  # 0: no Python frames
    calls: int
    was_dropped: bool  # as too hot, so there were more calls than these


def counts_of(
    kernel: Kernel,
    followed: Followed,
    probes: Sequence[Probe | None],
    stack_id: Callable[[int], int],
) -> list[Count]:
    pid, used = followed.process.pid, followed.shared.used
    rows = [(each.function, each.stack, each.count) for each in kernel.take_tallies(pid)]
    counted = {function for function, _, _ in rows}
    # With the kernel's table full, a function is still known to have been called.
    called = (number for number in range(len(probes)) if used[number])
    rows += [(number, const.STACK_UNKNOWN, 0) for number in called if number not in counted]
    return [
        Count(probe, pid, stack_id(stack), calls, used[function] == const.USED_TOO_HOT)
        for function, stack, calls in rows
        if isinstance(probe := probes[function], Tally)
    ]


class Stop:
    """A thread has come to a probe with `stops`, and its process is stopping or has stopped."""

    def __init__(
        self,
        kernel: Kernel,
        followed: Followed,
        event: Any,
        probe: Probe | None,
        stack_id: int,
        described: Label | None = None,
    ) -> None:
        assert isinstance(probe, Call | Interval | Moment)
        self.label = described or probe.label
        self._inspect = probe.inspect if isinstance(probe, Call) else None
        self.followed = followed
        self.tid: int = event.tid
        self.stack_id = stack_id
        self._kernel = kernel
        self._event = event

    def arguments(self) -> Sequence[Argument]:
        return self._inspect(self) if self._inspect else []

    def read(self, address: int, size: int) -> bytes | None:
        return self.followed.view.read(address, size)

    def value(self, value: Value) -> int:
        """As a reader would find it, by the registers at the function's entry."""
        result = 0
        for op, operand in value.steps:
            if op == "register":
                result = self._event.registers[operand // 8]
            elif not result:
                break
            elif op == "load":
                result = int.from_bytes(self.read(result + operand, 8) or b"", "little")
            elif op == "add":
                result += operand
            elif op == "if" and not any(self.read(result + operand, 1) or b""):
                result = 0
        return result

    def let_stack_pass(self) -> None:
        """Calls from this Python stack will not stop the process again."""
        self._kernel.let_pass(self._event.stack)

    def let_label_pass(self) -> None:
        """Nor will those with this reading."""
        self._kernel.let_pass(~self._event.label % 2**64)

    def resume(self) -> None:
        self._kernel.release(self._event.event.kernel_pid)
