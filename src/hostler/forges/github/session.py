"""A scale set's message session. A set can have only one at a time."""

import asyncio
from contextlib import suppress
from typing import Any, Self
from uuid import UUID

from pydantic import Field
from yarl import URL

from hostler.adapters import Installation
from hostler.errors import AdapterError, Unavailable
from hostler.forges.github.cancellation import finish_despite_cancel
from hostler.forges.github.payloads import Part
from hostler.forges.github.scale_sets import SETS, ScaleSet, ScaleSets, Statistics
from hostler.forges.github.service import API_VERSION, decode, raised
from hostler.util.http_client import Reply

POLL_TIMEOUT = 90.0  # GitHub answers after about 50 s, but a poll can hang
CLOSE_TIMEOUT = 3.0


class Lost(Unavailable):
    """The session has ended, so a retry needs a new one."""


class Vanished(Lost):
    """The scale set has been deleted."""

    def __init__(self, scale_set: ScaleSet) -> None:
        super().__init__(f"scale set {scale_set.name} is gone, and will be made again")


class Taken(Unavailable):
    """Another listener holds the set's session."""


class Grant(Part):
    id: UUID = Field(alias="sessionid")
    queue: str = Field(default="", alias="messagequeueurl", repr=False)
    token: str = Field(default="", alias="messagequeueaccesstoken", repr=False)
    statistics: Statistics | None = None


class Session:
    """The session of one scale set, which is open within `async with`."""

    def __init__(self, sets: ScaleSets, scale_set: ScaleSet, installation: Installation) -> None:
        self._sets, self.scale_set, self._installation = sets, scale_set, installation
        self._service = sets.service
        self._path = f"{SETS}/{scale_set.id}"
        # It holds the session's id, so that after a crash we need not wait for it to lapse.
        self._note = f"github/{sets.service.scope.name}/{scale_set.id}"
        self._grant: Grant | None = None
        self.first_statistics: Statistics | None = None

    async def __aenter__(self) -> Self:
        try:
            await finish_despite_cancel(self._open())
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def _open(self) -> None:
        reply = await self._request()
        if reply.status == 409:
            with suppress(ValueError):
                await self._delete(UUID(await self._installation.notes.read(self._note)))
                reply = await self._request()
        if reply.status == 409:
            raise Taken(
                f"scale set {self.scale_set.name} has another listener ({reply.message}); "
                "after a crash this ends by itself; else stop the other, or change `scale_set`"
            )
        grant = self._grant = decode(reply, Grant)
        await self._installation.notes.write(self._note, str(grant.id))
        if not (grant.queue.startswith(("https://", "http://")) and grant.token):
            raise Unavailable(f"{reply.request}: the session has no message queue")
        self.first_statistics = grant.statistics

    async def __aexit__(self, *_: object) -> None:
        grant, self._grant = self._grant, None
        if grant:
            with suppress(AdapterError, TimeoutError):  # it lapses, or the next one deletes it
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await self._delete(grant.id)

    async def _request(self) -> Reply:
        owner = {"ownerName": self._installation.prefix}
        path = f"{self._path}/sessions"
        reply = await self._service.call("POST", path, json=owner, allow=(404, 409))
        if reply.status == 404:
            raise Vanished(self.scale_set)
        return reply

    async def _delete(self, session: UUID) -> None:
        await self._service.call("DELETE", f"{self._path}/sessions/{session}", allow=(400, 404))

    async def statistics(self) -> Statistics | None:
        if (found := await self._sets.read(self.scale_set.id)) is None:
            raise Vanished(self.scale_set)
        return found.statistics

    async def has_runners(self) -> bool:
        """Return whether the set has runners or running jobs. True too if GitHub does not say."""
        statistics = await self.statistics() or self.first_statistics
        return statistics is None or statistics.runners > 0 or statistics.running > 0

    async def poll(self, last: int, capacity: int) -> Reply:
        headers = {
            "Accept": f"application/json; api-version={API_VERSION}",
            "X-ScaleSetMaxCapacity": str(capacity),
        }
        params = {"lastMessageId": last} if last else {}
        return await self._as_listener("GET", headers=headers, params=params, timeout=POLL_TIMEOUT)

    async def acknowledge(self, message: int) -> None:
        await self._as_listener("DELETE", f"/{message}")

    async def acquire(self, requests: list[int]) -> None:
        await self._as_listener("POST", json=requests)

    async def _as_listener(self, method: str, suffix: str = "", **options: Any) -> Reply:
        """Make a call with the session's own token, which is renewed once if it is refused."""
        for last_try in (False, True):
            assert self._grant is not None
            token = self._grant.token
            if method == "POST":
                path = f"{self._path}/acquirejobs"
                reply = await self._service.call(method, path, token=token, allow=(404,), **options)
            else:
                queue = URL(self._grant.queue)
                url = str(queue.with_path(queue.path + suffix, keep_query=True))
                reply = await self._service.send(
                    method, url, token, allow=(400, 401, 404), **options
                )
            if reply.status != 401 or last_try:
                break
            path = f"{self._path}/sessions/{self._grant.id}"
            reply = await self._service.call("PATCH", path, allow=(400, 404))
            if reply.status >= 400:
                break
            renewed = decode(reply, Grant)
            self._grant = renewed.model_copy(update={"queue": renewed.queue or self._grant.queue})
        if raised(reply, "RunnerScaleSetNotFound"):
            raise Vanished(self.scale_set)
        if reply.status >= 400:
            raise Lost(f"the session of {self.scale_set.name} is lost: {reply.summary}")
        return reply
