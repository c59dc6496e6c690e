"""The route by which a page learns that its server is about to end, and keeps it a moment longer.

Browsers slow the timers of a hidden tab to one a minute, but deliver an answer at once. So the page
holds one request open, and closes it when it has loaded the final data.
"""

import asyncio
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from tracer.api.server.ending import Ending

_MAX_WATCHERS = 4  # a browser opens six connections to a server, for all its tabs together
_LOOK_S = 0.1
_LOOKS_A_HEARTBEAT = 100  # a proxy closes a silent connection


def create_ending_router(ending: Ending | None) -> APIRouter:
    router = APIRouter()

    @router.get("/ending", include_in_schema=False)
    async def watch() -> Response:
        if ending is None or ending.watchers >= _MAX_WATCHERS:
            return Response(status_code=204)
        return StreamingResponse(_lines(ending), media_type="application/octet-stream")

    return router


async def _lines(ending: Ending) -> AsyncIterator[bytes]:
    """Empty lines until the end, and then `end`. It is cancelled when the client leaves."""
    with ending.watching():
        while not ending.is_announced:
            yield b"\n"
            for _ in range(_LOOKS_A_HEARTBEAT):
                if not ending.is_announced:
                    await asyncio.sleep(_LOOK_S)
        yield b"end\n"
        await asyncio.Event().wait()
