"""Tells what a slow start is waiting for, so that the command is never silent for long."""

import threading
import time

from tracer.cli.console import Console

_QUIET_S = 1.0


class StartProgress:
    """Shows `stage` from the first second on. It has a thread, since the main one is at work."""

    def __init__(self, console: Console, stage: str) -> None:
        self.stage = stage
        self._console = console
        self._began_s = time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, name="progress", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join()
        self._console.clear_status()

    def _show(self) -> None:
        is_first = True
        while not self._done.wait(_QUIET_S):
            elapsed_s = time.monotonic() - self._began_s
            self._console.status(f"attaching: {self.stage} ({elapsed_s:.0f} s)", at_once=is_first)
            is_first = False
