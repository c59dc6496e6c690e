"""Credit, and the meters of what is spent. All amounts are nanoseconds of the target's."""

from typing import Any, NamedTuple

UNLIMITED = 1 << 62


class Spent(NamedTuple):
    """What a process has lost since the last look."""

    by_tier: list[int]  # to the hits of each tier's probes
    sampling_ns: int
    changes_ns: int  # while probes went in or out
    contention_ns: int  # to our own CPU time
    decoding_ns: int = 0  # the part of that which its markers are expected to cause


class Bucket:
    """Credit that grows at `rate`, up to `capacity`. Costs may take it below zero."""

    def __init__(self, rate: float, capacity: float, now: int) -> None:
        self.rate = rate
        self.capacity = capacity
        self.credit = capacity
        self._at = now

    def settle(self, now: int, cost: float) -> float:
        """Take in the time that has passed and what it cost. Returns the credit that overflows."""
        self.credit += (now - self._at) * self.rate - cost
        self._at = now
        overflow = max(self.credit - self.capacity, 0)
        self.credit -= overflow
        return overflow

    def time_until(self, credit: float) -> float:
        return max(credit - self.credit, 0) / self.rate


class Meter:
    """A tier's `struct allowance`. The kernel adds to it, and disarms it at the limit."""

    def __init__(self, allowance: Any) -> None:
        self._allowance = allowance
        self._read_ns: int = allowance.spent_ns
        self._decoding_ns: int = allowance.decoding_ns
        self._armed_epoch = self._disarmed_epoch = allowance.epoch
        self.expected_armed = False

    @property
    def tripped(self) -> bool:
        """Whether the kernel has disarmed it since we armed it."""
        return self.expected_armed and self._allowance.epoch != self._armed_epoch

    def new_costs(self) -> tuple[int, int]:
        """Of the hits since the last call, and of decoding their records."""
        spent_ns, decoding_ns = self._read_ns, self._decoding_ns
        self._decoding_ns = int(self._allowance.decoding_ns)  # first, since the kernel adds it last
        self._read_ns = int(self._allowance.spent_ns)
        decoding_ns = self._decoding_ns - decoding_ns
        return max(self._read_ns - spent_ns - decoding_ns, 0), decoding_ns

    def allow(self, cost: float) -> None:
        """Beyond what `new_costs` has reported."""
        self._allowance.limit_ns = self._read_ns + max(int(cost), 0)

    def arm(self, cost: float) -> None:
        self._allowance.limit_ns = self._allowance.spent_ns + int(cost)
        self._armed_epoch = self._allowance.epoch = self._allowance.epoch | 1
        self.expected_armed = True

    def notice_arming(self) -> bool:
        """Whether the kernel has armed it by itself since we disarmed it."""
        if self._allowance.epoch > self._disarmed_epoch:
            self._armed_epoch, self.expected_armed = self._disarmed_epoch + 1, True
        return self.expected_armed

    def disarm(self, now: int) -> int:
        """Returns the time at which recording stopped."""
        stopped_ns: int = self._allowance.disarmed_ns if self.tripped else now
        self._disarmed_epoch = self._armed_epoch + self._armed_epoch % 2
        self._allowance.epoch = self._disarmed_epoch
        self.expected_armed = False
        return stopped_ns
