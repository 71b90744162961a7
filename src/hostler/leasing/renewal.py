"""Renews a caller's leases in the background, for as long as the caller runs."""

import asyncio

from hostler.errors import HostlerError, Refused
from hostler.leasing.port import LeaseBackend
from hostler.leasing.values import Lease

TRIES = 3  # within one time to live


class Renewal:
    def __init__(self, backend: LeaseBackend) -> None:
        self._backend = backend
        self._tasks: dict[tuple[str, str], tuple[str, asyncio.Task[None]]] = {}

    def keep(self, lease: Lease) -> None:
        """Start renewing the lease."""
        self.drop(lease.pool, lease.key)
        self._tasks[lease.pool, lease.key] = lease.id, asyncio.create_task(self._renew(lease))

    def drop(self, pool: str, key: str, only: str | None = None) -> None:
        """Stop renewing the key's lease. With `only`, do so only if the lease has that id."""
        if (kept := self._tasks.get((pool, key))) and only in (None, kept[0]):
            del self._tasks[pool, key]
            kept[1].cancel()

    async def close(self) -> None:
        tasks, self._tasks = [task for _, task in self._tasks.values()], {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _renew(self, lease: Lease) -> None:
        while True:
            await asyncio.sleep(lease.ttl / TRIES)
            try:
                await self._backend.renew(lease.pool, lease.key)
            except Refused:
                del self._tasks[lease.pool, lease.key]  # its next call tells the caller
                return
            except HostlerError:
                pass  # a hostler that restarts gives every lease a whole time to live again
