"""A scale set's message session, of which there can be only one."""

import asyncio
from contextlib import suppress
from typing import Any
from uuid import UUID

from pydantic import Field
from yarl import URL

from hostler.adapters import Installation, PoolView
from hostler.errors import AdapterError, Unavailable
from hostler.forges.github.payloads import Part
from hostler.forges.github.scale_sets import SETS, ScaleSet, ScaleSets, Statistics
from hostler.forges.github.service import API_VERSION, decode, raised
from hostler.http_client import Reply

POLL_TIMEOUT = 90.0  # GitHub answers after about 50 s, but a poll can hang
CLOSE_TIMEOUT = 3.0


class Grant(Part):
    id: UUID = Field(alias="sessionid")
    queue: str = Field(default="", alias="messagequeueurl", repr=False)
    token: str = Field(default="", alias="messagequeueaccesstoken", repr=False)
    statistics: Statistics | None = None


class Session:
    def __init__(self, sets: ScaleSets, pool: PoolView, installation: Installation) -> None:
        self._sets, self._pool, self._installation = sets, pool, installation
        self._service = sets.service
        self._set = 0
        self._grant: Grant | None = None

    @property
    def _note(self) -> str:
        """Holds the session's id, so that after a crash we need not wait for it to lapse."""
        return f"github/{self._sets.api.scope.name}/{self._set}"

    async def open(self) -> Statistics | None:
        self._set = await self._sets.id(self._pool)
        reply = await self._request()
        if reply.status == 409:
            with suppress(ValueError):
                await self._delete(UUID(await self._installation.notes.read(self._note)))
                reply = await self._request()
        if reply.status == 409:
            raise Unavailable(
                f"scale set {self._sets.name(self._pool)} has another listener ({reply.message}); "
                "after a crash this ends by itself; else stop the other, or change `scale_set`"
            )
        grant = self._grant = decode(reply, Grant)
        await self._installation.notes.write(self._note, str(grant.id))
        if not (grant.queue.startswith(("https://", "http://")) and grant.token):
            raise Unavailable(f"{reply.request}: the session has no message queue")
        return grant.statistics

    async def _request(self) -> Reply:
        owner = {"ownerName": self._installation.prefix}
        path = f"{SETS}/{self._set}/sessions"
        reply = await self._service.call("POST", path, json=owner, allow=(404, 409))
        if reply.status == 404:
            raise self._sets.vanished(self._pool)
        return reply

    async def close(self) -> None:
        grant, self._grant = self._grant, None
        if grant:
            with suppress(AdapterError, TimeoutError):  # it lapses, or the next `open` deletes it
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await self._delete(grant.id)

    async def _delete(self, session: UUID) -> None:
        path = f"{SETS}/{self._set}/sessions/{session}"
        await self._service.call("DELETE", path, allow=(400, 404))

    async def statistics(self) -> Statistics | None:
        reply = await self._service.call("GET", f"{SETS}/{self._set}", allow=(404,))
        if reply.status == 404:
            raise self._sets.vanished(self._pool)
        return decode(reply, ScaleSet).statistics

    async def poll(self, last: int) -> Reply:
        headers = {
            "Accept": f"application/json; api-version={API_VERSION}",
            "X-ScaleSetMaxCapacity": str(self._capacity()),
        }
        params = {"lastMessageId": last} if last else {}
        return await self._as_listener("GET", headers=headers, params=params, timeout=POLL_TIMEOUT)

    async def acknowledge(self, message: int) -> None:
        await self._as_listener("DELETE", f"/{message}")

    async def acquire(self, requests: list[int]) -> None:
        await self._as_listener("POST", json=requests)

    def _capacity(self) -> int:
        cap = self._sets.api.config.max_runners
        return self._pool.max_runners if cap is None else min(cap, self._pool.max_runners)

    async def _as_listener(self, method: str, suffix: str = "", **options: Any) -> Reply:
        """A call with the session's own token, which is renewed when it is refused."""
        for last_try in (False, True):
            assert self._grant is not None
            token = self._grant.token
            if method == "POST":
                path = f"{SETS}/{self._set}/acquirejobs"
                reply = await self._service.call(method, path, token=token, allow=(404,), **options)
            else:
                queue = URL(self._grant.queue)
                url = str(queue.with_path(queue.path + suffix, keep_query=True))
                reply = await self._service.send(
                    method, url, token, allow=(400, 401, 404), **options
                )
            if reply.status != 401 or last_try:
                break
            path = f"{SETS}/{self._set}/sessions/{self._grant.id}"
            reply = await self._service.call("PATCH", path, allow=(400, 404))
            if reply.status >= 400:
                break
            renewed = decode(reply, Grant)
            self._grant = renewed.model_copy(update={"queue": renewed.queue or self._grant.queue})
        if raised(reply, "RunnerScaleSetNotFound"):
            raise self._sets.vanished(self._pool)
        if reply.status >= 400:
            raise Unavailable(
                f"the session of {self._sets.name(self._pool)} is lost: {reply.summary}"
            )
        return reply
