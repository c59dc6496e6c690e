"""Runs queries away from the event loop, a few at a time."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import HTTPException, Request, Response

from tracer.model.errors import TracerError
from tracer.model.log import ignoring

if TYPE_CHECKING:
    from tracer.api.engine import Engine

_WORKERS = 2
_MAX_WAITING = 32
_CLIENT_HAS_LEFT = 499
_request: ContextVar[Request] = ContextVar("request")

_log = logging.getLogger(__name__)


async def note_request(request: Request) -> None:
    """The dependency by which `Queries.answer` knows whose query it runs."""
    _request.set(request)


async def _wait_until_left(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class Queries:
    """A worker is free again before its answer is sent, so a stalled client holds none."""

    def __init__(self, own: Sequence[str]) -> None:
        self._own = own
        self._workers = ThreadPoolExecutor(_WORKERS, "query")
        # Totals over a large recording take seconds, and must not hold up its pictures.
        self._totaller = ThreadPoolExecutor(1, "totals")
        self._waiting = 0
        self._engine: Engine | None = None
        self._is_prepared = False
        self._loading = threading.Lock()

    async def answer(self, query: "Callable[[Engine], object]", is_slow: bool = False) -> Response:
        if self._waiting >= _MAX_WAITING:
            raise HTTPException(429, "Too many queries are waiting.", {"Retry-After": "1"})
        self._waiting += 1
        abandoned = threading.Event()
        workers = self._totaller if is_slow else self._workers
        answer = asyncio.wrap_future(workers.submit(self._run, query, abandoned))
        left = asyncio.create_task(_wait_until_left(_request.get()))
        try:
            either: list[asyncio.Future[Any]] = [answer, left]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else Response(status_code=_CLIENT_HAS_LEFT)
        finally:
            # A total can take minutes, and would hold up the next.
            abandoned.set()
            answer.cancel()
            left.cancel()
            self._waiting -= 1

    def prepare(self, paths: list[Path]) -> None:
        """Load the engine and open these recordings, while a browser loads the page's code."""
        if not self._is_prepared:
            self._is_prepared = True
            self._workers.submit(self._loaded, paths)

    def _loaded(self, paths: list[Path]) -> "Engine":
        with self._loading:
            if self._engine is None:
                from tracer.api.engine import Engine

                self._engine = Engine(self._own)
                if paths:
                    with ignoring(_log, TracerError):  # the page's own request will be told
                        self._engine.prepare(paths)
            return self._engine

    def _run(self, query: "Callable[[Engine], object]", abandoned: threading.Event) -> Response:
        engine = self._loaded([])
        engine.work_until(abandoned)
        result = query(engine)
        if result is None:
            raise HTTPException(404, "It is not in the recording.")
        body = json.dumps(result, default=vars, separators=(",", ":"))
        return Response(body, media_type="application/json")
