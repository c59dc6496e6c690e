"""How long threads have waited for a CPU and for block I/O, from the kernel's taskstats."""

import errno
import logging
from pathlib import Path
from typing import Any

_ACCOUNTING_SWITCH = Path("/proc/sys/kernel/task_delayacct")

_log = logging.getLogger(__name__)


class Delays:
    """Asks the kernel for the delays of threads.

    Use it from one thread, and one that runs no asyncio loop.

    pyroute2 costs 0.3 s and 22 MB to import, so that waits for the first call. A call costs 0.4 ms.
    """

    def __init__(self) -> None:
        self._socket: Any = None
        self._closed = False

    def of_thread(self, tid: int) -> tuple[int | None, int | None]:
        """Nanoseconds in all since the thread started: (waiting for a CPU, waiting for I/O)."""
        stats = self._ask(tid)
        if stats is None:
            return None, None
        # The scheduler keeps the first even while delay accounting is off.
        cpu = stats["cpu_delay_total"] if stats["cpu_count"] else None
        io = stats["blkio_delay_total"] if stats["cpu_count"] and _accounts_for_io() else None
        return cpu, io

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


def _accounts_for_io() -> bool:
    try:
        return _ACCOUNTING_SWITCH.read_bytes().strip() == b"1"
    except OSError:
        return False
