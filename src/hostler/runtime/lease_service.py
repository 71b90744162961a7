"""Serves the lease calls from the core in this process, for the HTTP API and for `Scaler`."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from cachetools import FIFOCache

from hostler.core import events as e
from hostler.core.engine import Step
from hostler.core.model import records
from hostler.errors import (
    AcquireTimeout,
    HostlerError,
    LeaseNotFound,
    MachineLost,
    MachineNotFound,
    Refused,
    StateError,
)
from hostler.guest.hub import Execution, Progress
from hostler.guest.protocol import ACCESS
from hostler.leasing import streams
from hostler.leasing.pool import usable
from hostler.leasing.values import Capacity, Command, Lease, Stage
from hostler.providers.port import ConnectInfo
from hostler.runtime import ssh_access
from hostler.runtime.service import Runtime

MAX_ENDINGS = 10_000
CONNECT_TIMEOUT = 60.0

Name = tuple[str, str]  # a pool and a key


class LeaseService:
    """Submits each call to the core as an event, and answers from committed state only.

    It keeps its own copy of each lease, updated after every commit, because the core's state may
    already hold changes that a crash would lose. It implements `leasing.port.LeaseBackend`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._leases: dict[Name, Lease] = {}
        self._directories: dict[Name, str] = {}
        self._endings: FIFOCache[Name, tuple[records.Ending, str]] = FIFOCache(MAX_ENDINGS)
        self._changes: dict[Name, asyncio.Event] = {}
        self._closed = False
        for pool in runtime.core.queries.pools():
            for lease in pool.leases_by_key.values():
                self._show(lease)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Follow commits while the block runs. At its end, wake every waiting caller."""
        try:
            with self._runtime.subscribe(self._committed):
                yield
        finally:
            self._closed = True
            for change in self._changes.values():
                change.set()

    async def reserve(self, pool: str, key: str, ttl: float, shape: str = "") -> Lease:
        self._check_open_to_callers(pool)
        return await self._change(e.Reserve(pool, key, ttl, shape))

    async def unreserve(self, pool: str, key: str) -> None:
        await self._runtime.submit(e.Unreserve(pool, key))

    async def acquire(
        self, pool: str, key: str, ttl: float, timeout: float | None, shape: str = ""
    ) -> Lease:
        self._check_open_to_callers(pool)
        return await self._change(e.Acquire(pool, key, ttl, timeout, shape))

    def _check_open_to_callers(self, pool: str) -> None:
        table = self._runtime.setup.config.pools.get(pool)
        if table and table.docker == "runner":
            raise Refused(
                f'pool {pool} has docker = "runner", so a command on its machines would be root on '
                "their host; use a pool with another `docker`"
            )
        if table and table.only_repos:
            raise Refused(f"pool {pool} has `repos`, so it serves only those repositories' jobs")

    async def replace(self, pool: str, key: str, timeout: float | None) -> Lease:
        return await self._change(e.Replace(pool, key, timeout))

    async def read(self, pool: str, key: str, wait: float = 0.0) -> Lease:
        if wait and self._find(pool, key, awaited=True).pending:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while self._is_pending(pool, key):
                        await self._changes.setdefault((pool, key), asyncio.Event()).wait()
        return self._find(pool, key, awaited=bool(wait))

    async def renew(self, pool: str, key: str) -> None:
        await self._runtime.submit(e.Renew(pool, key))

    async def release(self, pool: str, key: str) -> None:
        await self._runtime.submit(e.Release(pool, key))

    async def suspend(self, pool: str, key: str) -> Lease:
        return await self._change_slot(e.Suspend(pool, key))

    async def resume(self, pool: str, key: str) -> Lease:
        return await self._change_slot(e.Resume(pool, key))

    async def capacity(self, pool: str) -> Capacity:
        found = self._runtime.core.queries.find_pool(pool)
        parts = found.parts()
        reserved, waiting = sum(p.reserved for p in parts), sum(p.waiting for p in parts)
        return Capacity(found.available(), found.reservable(), reserved, waiting, found.in_use)

    async def report_health(self, pool: str, machine_id: str, healthy: bool) -> None:
        await self._runtime.submit(e.HealthReported(machine_id, pool, healthy))

    async def connect_info(self, pool: str, key: str) -> ConnectInfo:
        lease, runtime = usable(self._find(pool, key)), self._runtime
        machine = runtime.core.queries.find_machine(lease.machine_id)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                provider = runtime.setup.providers[machine.provider]
                info = await provider.connect_info(machine.as_ref())
                if info is None:
                    raise Refused(f"provider {machine.provider} has no address for {machine.id}")
                if info.protocol != "ssh":
                    return info
                directory = self._directories.get((pool, key), "")
                if usable(self._find(pool, key)).machine_id != machine.id:
                    raise MachineLost(f'key "{key}" has left {machine.id}')
                identity = ssh_access.key_of(machine.id, directory, runtime.store.secret)
                start = partial(self._execute, lease, directory + ACCESS)
                return await ssh_access.admit(info, identity, start, machine.max_uses != 1)
        except TimeoutError:
            raise MachineLost(f"{machine.id} gave no answer in {CONNECT_TIMEOUT:g} s") from None

    async def run(self, pool: str, key: str, command: Command) -> int:
        async with self.start((pool, key), command.words, command.env) as execution:
            return await streams.feeding(_feed(execution, command), _drain(execution, command))

    def start(
        self,
        name: Name,
        words: str | Sequence[str],
        env: Mapping[str, str] | None = None,
        resuming: tuple[str, Progress] | None = None,
    ) -> Execution:
        """Start a command in a lease's slot, or reattach to one with `resuming`."""
        lease, directory = usable(self._find(*name)), self._directories[name]
        table = self._runtime.setup.config.pools.get(lease.pool)
        env = {**(table.secret_env if table and not table.only_repos else {}), **(env or {})}
        return self._execute(lease, directory, words, env, resuming)

    def _execute(self, lease: Lease, directory: str, *command: Any) -> Execution:
        try:
            return self._runtime.hub.execute(lease.machine_id, lease.slot, directory, *command)
        except MachineNotFound as error:
            raise MachineLost(str(error)) from None

    async def _change(self, request: e.LeaseRequest) -> Lease:
        await self._runtime.submit(request)
        return self._find(request.pool, request.key, awaited=True)

    async def _change_slot(self, request: e.LeaseRequest) -> Lease:
        """Like `_change`, but raise `MachineLost` if the refusal is because the machine is gone."""
        try:
            return await self._change(request)
        except Refused:
            lease = self._leases.get((request.pool, request.key))
            if lease is not None and lease.state == "lost":
                usable(lease)
            raise

    def _is_pending(self, pool: str, key: str) -> bool:
        lease = self._leases.get((pool, key))
        return lease is not None and lease.pending and not self._closed

    def _find(self, pool: str, key: str, awaited: bool = False) -> Lease:
        """Return the key's lease, or raise an error that says how its last lease ended."""
        if self._closed:
            raise StateError("hostler has stopped")
        if lease := self._leases.get((pool, key)):
            return lease
        self._runtime.core.queries.find_pool(pool)
        ending, reason = self._endings.get((pool, key), (None, ""))
        kind: type[HostlerError] = LeaseNotFound
        if awaited and ending is records.Ending.TIMED_OUT:
            kind = AcquireTimeout
        raise kind(f'key "{key}" holds nothing in pool {pool}: {reason}'.removesuffix(": "))

    def _committed(self, step: Step) -> None:
        queries = self._runtime.core.queries
        for record in step.records:
            if type(record) is not records.Lease or not record.key:
                continue
            name = record.pool, record.key
            # The key may have a newer lease than this record by now.
            if current := queries.pool(record.pool).leases_by_key.get(record.key):
                self._show(current)
            else:
                self._ended(name, record)
            if change := self._changes.pop(name, None):
                change.set()

    def _show(self, lease: records.Lease) -> None:
        name = lease.pool, lease.key
        self._leases[name], self._directories[name] = _view(lease), lease.directory
        self._endings.pop(name, None)

    def _ended(self, name: Name, lease: records.Lease) -> None:
        """Forget a lease but remember why it ended, for a caller that is between two requests."""
        self._leases.pop(name, None)
        self._directories.pop(name, None)
        ending = lease.ending or lease.outcome
        if ending is not records.Ending.RELEASED:
            self._endings.setdefault(name, (ending, lease.reason))


def _view(lease: records.Lease) -> Lease:
    """Convert the core's lease record to what callers see."""
    stage: Stage = "waiting"
    if lease.ending is not None:
        stage = "lost"
    elif lease.granted:
        stage = "held"
    elif lease.state is records.LeaseState.RESERVED:
        stage = "reserved"
    elif lease.state is records.LeaseState.SUSPENDED:
        stage = "resuming" if lease.waking else "suspended"
    machine = "" if stage in ("reserved", "waiting") else lease.machine
    return Lease(
        lease.id, lease.pool, lease.key, stage, machine, lease.slot, lease.ttl, lease.reason
    )


async def _feed(execution: Execution, command: Command) -> None:
    async for data in command.stdin:
        await execution.write(data)
    execution.close_input()


async def _drain(execution: Execution, command: Command) -> int:
    async for stream, data in execution.output():
        await streams.deliver(command.stdout if stream == "stdout" else command.stderr, data)
    return await execution.wait()
