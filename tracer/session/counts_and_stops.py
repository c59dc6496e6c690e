"""What a session finds out beside spans: counts for `reach`, and stops for `break`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracer.capture.abi import const, struct
from tracer.capture.client import BpfClient
from tracer.session.tracee import Tracee
from tracer.spec import Argument, Call, CallCounter, Interval, Label, Moment, Probe, Value


class Count(NamedTuple):
    """Calls of one function from one stack. Several may name the same pair."""

    counter: CallCounter
    pid: int
    stack_id: int  # 0: no Python frames
    calls: int
    was_dropped: bool  # as too hot, so there were more calls than these


def counts_of(
    bpf: BpfClient,
    tracee: Tracee,
    probes: Sequence[Probe | None],
    stack_id: Callable[[int], int],
) -> list[Count]:
    pid, used = tracee.process.pid, tracee.shared.used
    rows = [(each.function, each.stack, each.count) for each in bpf.take_call_counters(pid)]
    counted = {function for function, _, _ in rows}
    # With the kernel's table full, a function is still known to have been called.
    called = (number for number in range(len(probes)) if used[number])
    rows += [(number, const.STACK_UNKNOWN, 0) for number in called if number not in counted]
    return [
        Count(probe, pid, stack_id(stack), calls, used[function] == const.USED_TOO_HOT)
        for function, stack, calls in rows
        if isinstance(probe := probes[function], CallCounter)
    ]


class Stop:
    """A thread has come to a probe with `stops`, and its process is stopping or has stopped."""

    def __init__(
        self,
        bpf: BpfClient,
        tracee: Tracee,
        event: struct.stop_event,
        probe: Probe | None,
        stack_id: int,
        described: Label | None = None,
    ) -> None:
        assert isinstance(probe, Call | Interval | Moment)
        self.label = described or probe.label
        self._inspect = probe.inspect if isinstance(probe, Call) else None
        self.tracee = tracee
        self.tid = event.tid
        self.stack_id = stack_id
        self._bpf = bpf
        self._event = event

    def arguments(self) -> Sequence[Argument]:
        return self._inspect(self) if self._inspect else []

    def read(self, address: int, size: int) -> bytes | None:
        return self.tracee.view.read(address, size)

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
        """Skip later stops that come from the same Python stack."""
        self._bpf.let_pass(self._event.stack)

    def let_label_pass(self) -> None:
        """Skip later stops that have the same arguments."""
        self._bpf.let_pass(~self._event.label % 2**64)

    def resume(self) -> None:
        self._bpf.release(self._event.event.kernel_pid)
