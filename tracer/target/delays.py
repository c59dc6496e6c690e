"""How long threads have waited for a CPU and for block I/O, as the kernel counts it."""

import errno
import logging
from pathlib import Path
from typing import Any

_ACCOUNTING_SWITCH = Path("/proc/sys/kernel/task_delayacct")

_log = logging.getLogger(__name__)


class Delays:
    """Asks the kernel for the delays of threads.

    Use it from one thread, and one that runs no asyncio loop.

    pyroute2 costs 0.3 s and 22 MB to import, and a call 0.4 ms. Only the waits for I/O need it, so
    it is left alone while the kernel does not account for those.
    """

    def __init__(self) -> None:
        self._socket: Any = None
        self._closed = False

    def of_thread(self, tid: int) -> tuple[int | None, int | None]:
        """Nanoseconds in all since the thread started: (waiting for a CPU, waiting for I/O)."""
        stats = self._ask(tid) if _accounts_for_io() else None
        io = stats["blkio_delay_total"] if stats is not None and stats["cpu_count"] else None
        return _cpu_delay_ns(tid), io

    def close(self) -> None:
        self._closed = True
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _ask(self, tid: int) -> Any:
        if self._closed:
            return None
        from pyroute2.netlink.exceptions import NetlinkError
        from pyroute2.netlink.taskstats import TaskStats

        try:
            if self._socket is None:
                self._socket = TaskStats()
                self._socket.bind()
            reply = self._socket.get_pid_stat(tid)[0]
        except NetlinkError as error:
            if error.code != errno.ESRCH:
                _log.debug("taskstats refused a request", exc_info=True)
                self.close()
            return None
        except OSError:
            _log.debug("taskstats is not available", exc_info=True)
            self.close()
            return None
        return reply.get_nested("TASKSTATS_TYPE_AGGR_PID", "TASKSTATS_TYPE_STATS")


def _cpu_delay_ns(tid: int) -> int | None:
    statistics = Path(f"/proc/{tid}/task/{tid}/schedstat")
    try:
        _, delay_ns, turns = map(int, statistics.read_bytes().split())
    except (OSError, ValueError):
        _log.debug("thread %d has no scheduler statistics", tid, exc_info=True)
        return None
    return delay_ns if turns else None


def _accounts_for_io() -> bool:
    try:
        return _ACCOUNTING_SWITCH.read_bytes().strip() == b"1"
    except OSError:
        return False
