"""`Pool`: the lease calls that a program makes, the same for `Scaler` and `Client`."""

import asyncio
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from hostler.errors import Forbidden, HostlerError, LeaseNotFound, LeaseSuspended, MachineLost
from hostler.leasing.port import LeaseBackend
from hostler.leasing.renewal import Renewal
from hostler.leasing.values import (
    MIN_TTL,
    Capacity,
    Command,
    Lease,
    Sink,
    Slot,
    checked_command,
    checked_key,
    checked_seconds,
    checked_shape,
)
from hostler.providers.port import ConnectInfo

HOLD = 25.0  # seconds that each request waits; under the idle limit of usual proxies


class Pool:
    """Leases slots from one pool. The caller names each lease by a key of its own choice.

    A call that is refused changes nothing.
    """

    def __init__(self, name: str, backend: LeaseBackend, renewal: Renewal, ttl: float) -> None:
        self.name = name
        self._backend = backend
        self._renewal = renewal
        self._ttl = ttl

    async def reserve(self, key: str, *, shape: str = "") -> None:
        """Reserve capacity without starting a machine. Raises `NoCapacity` rather than wait."""
        request = self._backend.reserve(
            self.name, checked_key(key), self._ttl, checked_shape(shape)
        )
        await self._obtain(key, request)

    async def unreserve(self, key: str) -> None:
        await self._backend.unreserve(self.name, checked_key(key))
        self._renewal.drop(self.name, key)

    async def acquire(self, key: str, timeout: float | None = None, *, shape: str = "") -> Slot:
        """Wait for a slot, using the key's reservation if it has one.

        After `timeout`, by default the pool's `acquire_timeout`, this raises `AcquireTimeout`. The
        key then holds nothing, as it does if the call is cancelled. `shape` is a label such as
        "linux/cpu=8/ram=32", with or without its base. One that the pool does not allow raises
        `Refused`.
        """
        request = self._backend.acquire(
            self.name, checked_key(key), self._ttl, _checked(timeout), checked_shape(shape)
        )
        return _slot(await self._obtain(key, request))

    async def replace(self, key: str, timeout: float | None = None) -> Slot:
        """Give up the slot and wait for one on another machine, keeping the queue position."""
        request = self._backend.replace(self.name, checked_key(key), _checked(timeout))
        return _slot(await self._obtain(key, request))

    async def get(self, key: str) -> Slot:
        """Return the key's slot, and renew its lease from here on, whoever acquired it."""
        lease = await self._backend.read(self.name, checked_key(key))
        if lease.machine_id:
            with suppress(Forbidden):  # a token that may only read
                # At once: its last caller may be long gone, and this one may not stay either.
                await self._backend.renew(self.name, key)
                self._renewal.keep(lease)
        return _slot(usable(lease))

    async def release(self, key: str) -> None:
        """Give up whatever the key has: a slot, a wait or a reservation."""
        try:
            await self._backend.release(self.name, checked_key(key))
        finally:
            self._renewal.drop(self.name, key)  # if the call failed, the lease expires

    async def suspend(self, key: str) -> None:
        """Keep the slot and its files. Its machine is suspended once nothing else runs there."""
        await self._backend.suspend(self.name, checked_key(key))

    async def resume(self, key: str) -> Slot:
        lease = await self._backend.resume(self.name, checked_key(key))
        self._renewal.keep(lease)
        return _slot(usable(await self._settled(lease)))

    async def capacity(self) -> Capacity:
        return await self._backend.capacity(self.name)

    async def health_failure(self, machine_id: str) -> None:
        """Report a failure. After `failure_threshold` in a row, the machine gets no new lease."""
        await self._backend.report_health(self.name, machine_id, False)

    async def health_success(self, machine_id: str) -> None:
        await self._backend.report_health(self.name, machine_id, True)

    async def connect_info(self, key: str) -> ConnectInfo:
        """Return how to reach the key's machine directly."""
        return await self._backend.connect_info(self.name, checked_key(key))

    async def run(
        self,
        key: str,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bytes | AsyncIterable[bytes] = b"",
        stdout: Sink = len,
        stderr: Sink = len,
    ) -> int:
        """Run a shell script or an argument list in the slot, and return its exit code.

        `stdout` and `stderr` are called with each piece of output. Cancelling ends the command.
        """
        pieces = _once(stdin) if isinstance(stdin, bytes) else stdin
        whole = checked_command(Command(command, env or {}, pieces, stdout, stderr))
        return await self._backend.run(self.name, checked_key(key), whole)

    @asynccontextmanager
    async def lease(
        self, key: str | None = None, timeout: float | None = None, *, shape: str = ""
    ) -> AsyncIterator[Slot]:
        """Acquire a slot, and release it however the block ends."""
        key = secrets.token_hex(8) if key is None else key
        slot = await self.acquire(key, timeout, shape=shape)
        try:
            yield slot
        finally:
            with suppress(HostlerError):  # it expires then, and the block's own outcome stands
                await asyncio.shield(self.release(key))

    async def _obtain(self, key: str, request: Awaitable[Lease]) -> Lease:
        """Make a request and wait for its lease. If cancelled, release what the request got."""
        asking = asyncio.ensure_future(request)
        try:
            lease = await asyncio.shield(asking)
            self._renewal.keep(lease)
            return await self._settled(lease)
        except asyncio.CancelledError:
            await asyncio.shield(self._abandon(key, asking))
            raise
        except HostlerError:
            if asking.exception() is None:  # else the key may be somebody's, and stays
                self._renewal.drop(self.name, key, asking.result().id)
            raise

    async def _abandon(self, key: str, asking: Awaitable[Lease]) -> None:
        with suppress(HostlerError):
            await asking
            await self.release(key)

    async def _settled(self, lease: Lease) -> Lease:
        """Wait until the lease is no longer pending."""
        ours = lease.id
        while lease.pending:
            lease = await self._backend.read(self.name, lease.key, HOLD)
            if lease.id != ours:
                raise LeaseNotFound(f'key "{lease.key}" was released, and is in use again')
        return lease


class Pools:
    """The base of `Scaler` and `Client`: hands out `Pool` objects, and renews their leases."""

    def __init__(self, backend: LeaseBackend, ttl: float) -> None:
        self._backend = backend
        self._ttl = checked_seconds("ttl", ttl, MIN_TTL)
        self._renewal = Renewal(backend)

    def pool(self, name: str) -> Pool:
        """Return the named pool. An unknown name raises `PoolNotFound` at the pool's first call."""
        return Pool(name, self._backend, self._renewal, self._ttl)


def usable(lease: Lease) -> Lease:
    """Return the lease if its slot can be used now. Otherwise raise an error that says why not."""
    if lease.state == "lost":
        raise MachineLost(f'the machine of key "{lease.key}" is gone: {lease.reason}')
    if lease.state in ("suspended", "resuming"):
        raise LeaseSuspended(f'the slot of key "{lease.key}" is suspended; resume it first')
    if lease.state != "held":
        raise LeaseNotFound(f'key "{lease.key}" holds no slot in pool {lease.pool} yet')
    return lease


def _slot(lease: Lease) -> Slot:
    return Slot(lease.pool, lease.key, lease.machine_id, lease.slot)


def _checked(timeout: float | None) -> float | None:
    return None if timeout is None else checked_seconds("timeout", timeout)


async def _once(data: bytes) -> AsyncIterator[bytes]:
    if data:
        yield data
