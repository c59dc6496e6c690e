"""`/api/v1/targets`: a daemon's targets. The capture process checks every request again."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from tracer.api.routes.targets_model import Declined, TargetEntry
from tracer.model.options import TraceOptions
from tracer.model.syntax import BUDGET, Budget, Duration, Pids
from tracer.model.text import valid

Ask = Callable[[dict[str, Any]], Any]

_MAX_WAITING = 32
_STATUSES = {"invalid": 422, "denied": 403, "missing": 404, "impossible": 409}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is not JSON"},
    401: {"description": "The token is missing or wrong"},
    403: {"description": "The config has `control = false`"},
    404: {"description": "No such target"},
    409: {"description": "It cannot be done; `detail` says why"},
    429: {"description": "Too many requests are waiting"},
}
_Id = Annotated[int, Path(ge=1, lt=2**53)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


@dataclass(frozen=True, kw_only=True)
class NewTarget(TraceOptions):
    """The processes to trace, and how."""

    pid: Annotated[Pids, Field(description='One, a list, or text such as "12,13"')]
    duration: Annotated[Duration | None, Field(description='Seconds, or text such as "2m"')] = None


class NewBudget(_Body):
    """The budget that a live target is to have from now on."""

    budget: Budget


class NewWindow(_Body):
    """A request to keep a snapshot of a target's recent past."""

    reason: str | None = Field(None, min_length=1, max_length=200)


class _Line:
    """The capture process answers one request at a time, and may be busy for seconds."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._worker = ThreadPoolExecutor(1, "targets")
        self._waiting = 0

    async def ask(self, operation: str, **arguments: Any) -> Any:
        if self._waiting >= _MAX_WAITING:
            raise HTTPException(429, "Too many requests are waiting.", {"Retry-After": "1"})
        self._waiting += 1
        try:
            answer = self._worker.submit(self._ask, {"op": operation, **arguments})
            return await asyncio.wrap_future(answer)
        except Declined as error:
            detail: Any = valid(str(error))
            if error.fault == "invalid":
                detail = [{"loc": ["body"], "msg": detail, "type": "value_error"}]
            raise HTTPException(_STATUSES[error.fault], detail) from None
        finally:
            self._waiting -= 1


def create_targets_router(ask: Ask) -> APIRouter:
    bearer = Depends(HTTPBearer(auto_error=False))  # only declares what `Guard` checks
    router = APIRouter(prefix="/targets", dependencies=[bearer], responses=_REFUSALS)
    line = _Line(ask)

    @router.get("", response_model=list[TargetEntry])
    async def list_targets() -> Any:
        """Live targets, past ones and snapshots. Each id is also that of a recording."""
        return await line.ask("list")

    @router.post("", response_model=TargetEntry, status_code=201)
    async def attach(body: NewTarget) -> Any:
        """Trace a process and its children."""
        return await line.ask("attach", pids=body.pid, duration=body.duration, **body.as_json())

    @router.get("/{target}", response_model=TargetEntry)
    async def show_target(target: _Id) -> Any:
        return await line.ask("show", id=target)

    @router.patch("/{target}", response_model=TargetEntry)
    async def change_budget(target: _Id, body: NewBudget) -> Any:
        return await line.ask("budget", id=target, budget=BUDGET.spell(body.budget))

    @router.post("/{target}/detach", response_model=TargetEntry)
    async def detach(target: _Id) -> Any:
        """Stop tracing. The recording stays, and no rule attaches to these processes again."""
        return await line.ask("detach", id=target)

    @router.delete("/{target}", status_code=204)
    async def remove(target: _Id) -> None:
        """Stop tracing if need be, and remove the recording or the snapshot."""
        await line.ask("remove", id=target)

    @router.post("/{target}/keep", response_model=TargetEntry, status_code=201)
    async def keep(target: _Id, body: NewWindow | None = None) -> Any:
        """Keep the window around now, as a recording of its own."""
        given = body.model_dump(exclude_none=True) if body else {}
        return await line.ask("keep", id=target, **given)

    return router
