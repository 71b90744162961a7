"""Makes the lease calls over HTTP, and retries them through a restart of hostler."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import fields
from math import inf
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
from yarl import URL

from hostler import errors
from hostler.leasing.refusals import error_of
from hostler.leasing.remote_command import RemoteCommand
from hostler.leasing.values import MAX_HOLD, RESTART_TIMEOUT, Capacity, Command, Lease
from hostler.providers.port import ConnectInfo
from hostler.util.retries import delays

T = TypeVar("T", Capacity, ConnectInfo, Lease)

TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=MAX_HOLD + 20)
SILENCE = aiohttp.ClientWSTimeout(ws_receive=65, ws_close=10)  # hostler pings every 20 s
FIRST_RETRY, LAST_RETRY = 0.05, 1.0
REATTACH_EVERY = 0.5
PROXY_FAULTS = (502, 503, 504)


class _Unanswered(Exception):
    """hostler gave no answer, and may or may not have received the request."""


class _Throttled(_Unanswered):
    """hostler's rate limiter refused the request, so it had no effect."""


class RemoteLeaseService:
    """A `LeaseBackend` that calls a running hostler."""

    def __init__(
        self,
        url: str,
        token: str,
        patience: float | None,
        ttl: float,
        ssl: SSLContext | None,
        restart_patience: float | None,
    ) -> None:
        self._url, self._ssl = url, ssl
        self._headers = {"Authorization": f"Bearer {token}"}
        self._patience = patience or 0.0
        self._patience_once_reached = ttl if patience is None else patience
        self._wait_patience = restart_patience or 0.0
        self._restart_patience = RESTART_TIMEOUT if restart_patience is None else restart_patience
        self._session: aiohttp.ClientSession | None = None
        self._closed = False

    async def reserve(self, pool: str, key: str, ttl: float, shape: str = "") -> Lease:
        return await self._change(
            pool, key, "reserve", errors.LeaseConflict, ttl=ttl, **_shaped(shape)
        )

    async def unreserve(self, pool: str, key: str) -> None:
        await self._call("POST", (pool, "leases", key, "unreserve"), repeat=errors.LeaseNotFound)

    async def acquire(
        self, pool: str, key: str, ttl: float, timeout: float | None, shape: str = ""
    ) -> Lease:
        conflict = errors.LeaseConflict
        return await self._change(
            pool, key, "acquire", conflict, ttl=ttl, timeout=timeout, **_shaped(shape)
        )

    async def replace(self, pool: str, key: str, timeout: float | None) -> Lease:
        return await self._change(pool, key, "replace", errors.LeaseNotFound, timeout=timeout)

    async def read(self, pool: str, key: str, wait: float = 0.0) -> Lease:
        path, patience = (pool, "leases", key), self._wait_patience if wait else 0.0
        return _made(Lease, await self._call("GET", path, f"?wait={wait:g}", patience=patience))

    async def renew(self, pool: str, key: str) -> None:
        await self._call("POST", (pool, "leases", key, "renew"))

    async def release(self, pool: str, key: str) -> None:
        await self._call("DELETE", (pool, "leases", key), repeat=errors.LeaseNotFound)

    async def suspend(self, pool: str, key: str) -> Lease:
        return await self._change(pool, key, "suspend", errors.LeaseSuspended)

    async def resume(self, pool: str, key: str) -> Lease:
        return await self._change(pool, key, "resume", errors.LeaseConflict)

    async def capacity(self, pool: str) -> Capacity:
        return _made(Capacity, await self._call("GET", (pool, "capacity")))

    async def report_health(self, pool: str, machine_id: str, healthy: bool) -> None:
        if not machine_id:
            raise errors.MachineNotFound('no machine ""')
        path = (pool, "machines", machine_id, "health")
        await self._call("POST", path, body={"healthy": healthy})

    async def connect_info(self, pool: str, key: str) -> ConnectInfo:
        return _made(ConnectInfo, await self._call("POST", (pool, "leases", key, "connect")))

    async def run(self, pool: str, key: str, command: Command) -> int:
        """Run a command, and reattach to it whenever the connection breaks."""
        await self.read(pool, key)  # waits out a restart, and a refused upgrade would say no more
        remote, give_up_at = RemoteCommand(command), inf
        try:
            while True:
                answers = remote.answers
                try:
                    return await self._attach(pool, key, remote)
                except (aiohttp.ClientError, errors.StateError, _Unanswered) as error:
                    if remote.answers > answers or give_up_at == inf:
                        give_up_at = time.monotonic() + self._restart_patience
                    if time.monotonic() >= give_up_at:
                        message = f"the connection to {self._url} broke: {error}"
                        raise errors.MachineLost(message) from None
                await asyncio.sleep(REATTACH_EVERY)
        finally:
            await remote.close()

    async def _attach(self, pool: str, key: str, remote: RemoteCommand) -> int:
        url = self._address((pool, "leases", key, "run"), remote.query)
        try:
            async with self._http().ws_connect(url, timeout=SILENCE) as socket:
                return await remote.attach(socket)
        except aiohttp.WSServerHandshakeError as error:
            if error.status in (*PROXY_FAULTS, 429):
                raise _Unanswered(f"status {error.status}") from None
            if error.status in (401, 403):
                raise errors.Forbidden("this token may not run commands") from None
            message = f"{self._url} answered {error.status}; a proxy must pass WebSockets"
            raise errors.Unavailable(message) from None

    async def close(self) -> None:
        self._closed = True
        if self._session is not None:
            await self._session.close()
            self._session = None

    def _http(self) -> aiohttp.ClientSession:
        if self._closed:
            raise errors.Refused("this client is closed")
        if self._session is None:
            # Each caller that waits holds a connection.
            connector = aiohttp.TCPConnector(limit=0, ssl=self._ssl or True)
            self._session = aiohttp.ClientSession(
                connector=connector, headers=self._headers, timeout=TIMEOUT
            )
        return self._session

    def _address(self, path: tuple[str, ...], query: str = "") -> URL:
        if not path[0]:
            raise errors.PoolNotFound('no pool ""')
        steps = "/".join(quote(step, safe="", errors="replace") for step in path)
        return URL(f"{self._url}/api/v1/pools/{steps}{query}", encoded=True)

    async def _change(
        self,
        pool: str,
        key: str,
        verb: str,
        repeat: type[errors.Refused],
        **body: float | str | None,
    ) -> Lease:
        reply = await self._call("POST", (pool, "leases", key, verb), body=body, repeat=repeat)
        return await self.read(pool, key) if reply is None else _made(Lease, reply)

    async def _call(
        self,
        method: str,
        path: tuple[str, ...],
        query: str = "",
        body: object = None,
        repeat: type[errors.Refused] | None = None,
        patience: float = 0.0,
    ) -> Any:
        """Send a request, retrying while hostler does not answer.

        `repeat` is the error that hostler gives for a request that it has already carried out.
        After an attempt that may have arrived, that error counts as success, and the result is
        None.
        """
        url, pauses = self._address(path, query), delays(FIRST_RETRY, LAST_RETRY)
        give_up_at, may_have_arrived = None, False
        while True:
            try:
                return await self._send(method, url, body)
            except errors.Refused as refusal:
                if may_have_arrived and repeat and isinstance(refusal, repeat):
                    return None
                raise
            except (aiohttp.ClientError, _Unanswered) as error:
                may_have_arrived |= not isinstance(error, aiohttp.ClientConnectorError | _Throttled)
                give_up_at = give_up_at or time.monotonic() + max(patience, self._patience)
                if time.monotonic() >= give_up_at:
                    raise errors.Unavailable(f"no answer from {self._url}: {error}") from None
            await asyncio.sleep(next(pauses))

    async def _send(self, method: str, url: URL, body: object) -> Any:
        async with self._http().request(method, url, json=body, allow_redirects=False) as reply:
            status, data = reply.status, await reply.read()
        answer = None
        with suppress(ValueError):
            answer = json.loads(data)
        word = answer.get("error") if isinstance(answer, dict) else None
        if status == 204 or (status == 200 and isinstance(answer, dict)):
            self._patience = self._patience_once_reached
            return answer
        if status == 429:
            raise _Throttled(f"status {status}")
        if answer and word and word != "stopping":
            raise error_of(str(word), str(answer.get("message")))
        if status in PROXY_FAULTS:
            raise _Unanswered(f"status {status}")
        raise errors.Unavailable(f"what answers on {self._url} is not hostler (status {status})")


def _shaped(shape: str) -> dict[str, str]:
    return {"shape": shape} if shape else {}


def _made(kind: type[T], answer: Any) -> T:
    """Build `kind` from a JSON answer, ignoring any field that a later hostler has added."""
    try:
        return kind(**{field.name: answer[field.name] for field in fields(kind)})
    except (KeyError, TypeError):
        raise errors.Unavailable("the answer is not one of hostler's") from None
