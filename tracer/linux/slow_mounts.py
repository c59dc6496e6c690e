"""Keeps a thread from hanging on a file whose server does not answer.

A call on such a file cannot be interrupted. So a thread with a `time_limit` has another make it,
and gives up on the whole device until that call has returned.
"""

import contextlib
import errno
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

# ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, SquashFS, EROFS, F2FS, ZFS
_LOCAL_FILE_SYSTEMS = {
    *(0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630),
    *(0x73717368, 0xE0F5E1E2, 0xF2F52010, 0x2FC12FC1),
}

Result = TypeVar("Result")
_Calls = queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]] | None]


class NoAnswer(OSError):
    """The file system has not answered in time."""

    def __init__(self) -> None:
        super().__init__(errno.ETIMEDOUT, "its file system does not answer")


class _Caller:
    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._calls: _Calls | None = None
        self._stuck: dict[int, futures.Future[Any]] = {}  # by device

    def call(self, device: int, function: Callable[[], Result]) -> Result:
        self._stuck = {key: call for key, call in self._stuck.items() if not call.done()}
        if device in self._stuck:
            raise NoAnswer
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[self._calls], name="mount", daemon=True).start()
        answer: futures.Future[Result] = futures.Future()
        self._calls.put((answer, function))
        if futures.wait([answer], self._limit_s).done:
            return answer.result()
        self._stuck[device] = answer
        self.close()
        raise NoAnswer

    def close(self) -> None:
        if self._calls:
            self._calls.put(None)
        self._calls = None


def _serve(calls: _Calls) -> None:
    for answer, function in iter(calls.get, None):
        try:
            answer.set_result(function())
        except Exception as error:
            answer.set_exception(error)
        del answer, function  # or they would keep a file open until the next call


class _ThisThread(threading.local):
    caller: _Caller | None = None


_this_thread = _ThisThread()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """For each `call` that this thread makes meanwhile."""
    with contextlib.closing(_Caller(seconds)) as caller:
        _this_thread.caller = caller
        try:
            yield
        finally:
            _this_thread.caller = None


def is_local(file_system: int) -> bool:
    return file_system in _LOCAL_FILE_SYSTEMS


def call(device: int, function: Callable[[], Result]) -> Result:
    """Run `function`, which uses a file on `device`. Raises `NoAnswer` past the time limit."""
    caller = _this_thread.caller
    return caller.call(device, function) if caller else function()


def close(fd: int) -> None:
    """Without waiting, since FUSE tells its server of each close."""
    if _this_thread.caller:
        threading.Thread(target=os.close, args=[fd], name="mount", daemon=True).start()
    else:
        os.close(fd)
