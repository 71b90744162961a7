"""Requests to Hetzner Cloud, with its error codes, paging and hourly rate limit."""

import asyncio
import time
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.config import HetznerConfig
from hostler.util.http_client import Http, Reply, excerpt, first_problem
from hostler.util.retries import delays

M = TypeVar("M", bound=BaseModel)

PAGE = 50  # the most that it gives
MAX_PAGES = 200
RESERVE = 200  # requests that creates leave for lists and deletes
# RateLimit-Reset is when the whole hourly limit is back, but one request returns each second.
THROTTLE_WAIT = 10.0
FIRST_POLL, LONGEST_POLL = 2.0, 15.0  # of an action

_KINDS: dict[str, type[AdapterError]] = {
    "resource_limit_exceeded": NoCapacity,
    "no_subnet_available": NoCapacity,
    "maintenance": Unavailable,
    "service_error": Unavailable,
    "protected": Misconfigured,
    "uniqueness_error": OutcomeUnknown,  # names are never reused, so a proxy sent it twice
}


class SoldOut(NoCapacity):
    """One server type is sold out in one location. Another may be available."""


class Api:
    def __init__(self, config: HetznerConfig) -> None:
        token = {"Authorization": f"Bearer {config.token.get_secret_value()}"}
        self._http = Http(config.endpoint, headers=token, classify=self._classify)
        self._reserve_back_at = 0.0

    def spare_the_reserve(self) -> None:
        """Raise `Throttled` if a create now could leave no requests to delete servers with."""
        if (wait := self._reserve_back_at - time.monotonic()) > 0:
            raise Throttled(
                "the project has nearly used up its requests for the hour; "
                "the rest are kept for lists and deletes",
                wait,
            )

    async def create(self, server: dict[str, Any]) -> wire.Created:
        return (await self._http.call("POST", "/servers", json=server)).parse(wire.Created)

    async def update(self, server: int, changes: dict[str, Any]) -> wire.Server:
        reply = await self._http.call("PUT", f"/servers/{server}", json=changes)
        return _items(reply, wire.Server, "server", single=True)[0]

    async def act(self, server: int, command: str, **form: Any) -> wire.Begun:
        path = f"/servers/{server}/actions/{command}"
        return (await self._http.call("POST", path, json=form)).parse(wire.Begun)

    async def finish(self, action: wire.Action) -> None:
        """Wait for an action to succeed, however long it takes."""
        waits = delays(FIRST_POLL, LONGEST_POLL)
        while action.status == "running":
            await asyncio.sleep(next(waits))
            with suppress(Throttled, Unavailable):
                if not (found := await self.one(wire.Action, "action", action.id)):
                    raise OutcomeUnknown(f"{action.command} has vanished, with its server")
                action = found
        if action.status != "success":
            cause = action.error or "no cause was given"
            raise OutcomeUnknown(excerpt(f"{action.command} failed: {cause}"))

    async def add(self, kind: str, form: dict[str, Any]) -> None:
        await self._http.call("POST", f"/{kind}s", json=form)

    async def prove_write_access(self) -> None:
        """Send an empty create, which makes nothing. Hetzner checks the token before the body."""
        await self._http.call("POST", "/servers", json={}, allow=(400, 422), write=False)

    async def delete(self, kind: str, number: int) -> None:
        await self._http.call("DELETE", f"/{kind}s/{number}", allow=(404,))

    async def one(self, model: type[M], kind: str, number: int) -> M | None:
        reply = await self._http.call("GET", f"/{kind}s/{number}", allow=(404,))
        return None if reply.status == 404 else _items(reply, model, kind, single=True)[0]

    async def every(self, model: type[M], path: str, **query: str | list[int]) -> list[M]:
        """Return the items of every page. Pages shift, so an item may be missing or come twice."""
        pairs = [(k, x) for k, v in query.items() for x in (v if isinstance(v, list) else [v])]
        items: list[M] = []
        for page in range(1, MAX_PAGES + 1):
            paging = [] if "id" in query else [("page", page), ("per_page", PAGE)]
            reply = await self._http.call("GET", path, params=[*pairs, *paging])
            items += _items(reply, model, path.rpartition("/")[2])
            if not reply.parse(wire.Page).next_page:
                return items
        raise Unavailable(f"{path} has over {PAGE * MAX_PAGES} entries")

    async def close(self) -> None:
        await self._http.close()

    def _classify(self, reply: Reply) -> AdapterError | None:
        with suppress(KeyError, ValueError, ZeroDivisionError):
            limit, left = (int(reply.headers[f"RateLimit-{k}"]) for k in ("Limit", "Remaining"))
            lacking = min(RESERVE, limit // 10) - max(left, 0)
            self._reserve_back_at = time.monotonic() + lacking * 3600 / limit
        return _refusal(reply) if reply.status >= 400 else None


def _items(reply: Reply, model: type[M], key: str, single: bool = False) -> list[M]:
    try:
        found = reply.json()[key]
        return [model.model_validate(item) for item in ([found] if single else found)]
    except (KeyError, TypeError):
        raise reply.garbled(f"it has no `{key}`") from None
    except ValidationError as error:
        raise reply.garbled(first_problem(error)) from None


def _refusal(reply: Reply) -> AdapterError | None:
    """Return the error for a refusal, or None for an expected one: a 404 by id, an empty create."""
    try:
        error = wire.Refusal.model_validate_json(reply.body).error
    except ValidationError:
        # Only Hetzner's own 404 says that a server is gone.
        return Unavailable(reply.summary) if reply.status == 404 else reply.error()
    probing = reply.method == "POST" and not reply.write
    by_id = reply.url.rpartition("/")[2].isdigit()
    if (error.code == "not_found" and by_id) or (error.code == "invalid_input" and probing):
        return None
    message = f"{reply.request} answered {reply.status} {excerpt(str(error), 400)}"
    if reply.status == 429:
        return Throttled(message, THROTTLE_WAIT)
    if error.sold_out:
        return SoldOut(message)
    return _KINDS.get(error.code, type(reply.error()))(message)
