"""Delete the scale sets that no pool uses any more, once their runners are gone."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count

from hostler.adapters import Installation, Resource
from hostler.core.events import DemandCounted, JobsHinted
from hostler.errors import AdapterError, Misconfigured
from hostler.forges.github.auth import Api
from hostler.forges.github.listener import Listener, together
from hostler.forges.github.scale_sets import ScaleSet, ScaleSets
from hostler.forges.github.service import Service
from hostler.forges.github.session import Session, Taken, Vanished
from hostler.forges.github.set_records import SetRecord, SetRecords
from hostler.forges.port import Emit

PAUSE = 5.0  # between checks of the records, and of a set that still has runners
RENEW_EVERY = 120  # checks
# The labels of an old set's jobs. They fit no pool, so no runner is started for them.
LABELS = frozenset({"(old scale set)"})


class _Empty(Exception):
    """The set has no runner left."""


def _left(entry: SetRecord, why: object) -> str:
    return (
        f"scale set {entry.name} is left in {entry.scope} at {entry.url}, and may draw jobs "
        f"({why}); remove it with `hostler scalesets delete`"
    )


class OldSets:
    """Drains and deletes this forge's unused scale sets, in a background task."""

    def __init__(
        self, api: Api, sets: ScaleSets, installation: Installation, records: SetRecords
    ) -> None:
        self._api, self._sets, self._installation, self._records = api, sets, installation, records
        self._task: asyncio.Task[None] | None = None

    def start(self, pools: Collection[str], emit: Emit) -> asyncio.Task[None]:
        """Start the task, unless it runs already. The sets of `pools` are kept."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._watch(pools, emit))
        return self._task

    async def stop(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    async def _watch(self, pools: Collection[str], emit: Emit) -> None:
        draining: dict[SetRecord, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            for look in count():
                if not look % RENEW_EVERY:
                    await self._records.renew()
                await asyncio.sleep(PAUSE)  # first, so that a renamed pool can claim its set
                draining = {entry: task for entry, task in draining.items() if not task.done()}
                for entry in await self._records.entries():
                    in_use = entry.pool in pools and entry.is_in(self._api.config)
                    if not in_use and entry not in draining:
                        draining[entry] = tasks.create_task(self._retire(entry, emit))

    async def delete_all(self) -> list[str]:
        """Delete every set of this forge that has no runners.

        Return a sentence for each that stays.
        """
        await self.stop()
        left = []
        for entry in await self._records.entries():
            try:
                if not await self._delete(entry):
                    left.append(_left(entry, "it still has runners"))
            except AdapterError as error:
                left.append(_left(entry, error))
        return left

    async def resources(self) -> list[Resource]:
        entries = await self._records.entries()
        return [Resource("scale set", each.name, partial(self._delete, each)) for each in entries]

    async def _delete(self, entry: SetRecord) -> bool:
        """Delete the set and its record. Return False, and keep both, if it has runners."""
        with suppress(Vanished, Taken):  # in the second case it has become somebody else's
            async with self._session(entry) as (sets, session):
                if await session.has_runners():
                    return False
                await sets.delete(entry.id)
        await self._records.forget(entry)
        return True

    async def _retire(self, entry: SetRecord, emit: Emit) -> None:
        try:
            async with self._session(entry) as (sets, session):
                await self._drain(entry, session, emit)
                if entry not in await self._records.entries():
                    return  # another forge has taken it over
                await sets.delete(entry.id)
        except Vanished:
            pass
        except AdapterError as error:
            # Only a scope that the forge has left is given up, once GitHub refuses us there.
            if entry.is_in(self._api.config) or not isinstance(error, Misconfigured):
                await asyncio.sleep(max(12 * PAUSE, getattr(error, "retry_after", 0)))
                return
            logging.getLogger("hostler").warning(_left(entry, error), extra={"kind": "set.left"})
        await self._records.forget(entry)

    async def _drain(self, entry: SetRecord, session: Session, emit: Emit) -> None:
        """Advertise no capacity, and pass on running jobs' events, until no runner is left."""

        warned = False

        async def pass_on(update: JobsHinted | DemandCounted) -> None:
            nonlocal warned
            if isinstance(update, DemandCounted) and any(update.waiting.values()) and not warned:
                warned = True
                message = (
                    f"jobs wait in the scale set {entry.name}, which no pool has any more;"
                    " GitHub takes them back after some minutes"
                )
                logging.getLogger("hostler").warning(message, extra={"kind": "set.left"})
            if isinstance(update, DemandCounted) and (jobs := [j for j in update.jobs if j.runner]):
                await emit(replace(update, waiting={}, jobs=tuple(jobs)))

        async def await_last_runner() -> None:
            while await session.has_runners():
                await asyncio.sleep(PAUSE)
            await asyncio.sleep(PAUSE)  # for the last job's final event
            raise _Empty

        listener = Listener(self._records.forge, self._api.config.url, LABELS, self._api.clock)
        with suppress(_Empty):
            await together([partial(listener.listen, session, pass_on), await_last_runner])

    @asynccontextmanager
    async def _session(self, entry: SetRecord) -> AsyncIterator[tuple[ScaleSets, Session]]:
        """Open the set's one session, which proves that nobody else is using the set."""
        async with self._sets_of(entry) as sets:
            session = Session(sets, ScaleSet(id=entry.id, name=entry.name), self._installation)
            async with session:
                yield sets, session

    @asynccontextmanager
    async def _sets_of(self, entry: SetRecord) -> AsyncIterator[ScaleSets]:
        """Yield a client for the set's scope.

        A former scope is tried with the present credentials.
        """
        config = self._api.config
        if entry.is_in(config):
            yield self._sets
            return
        if entry.url != config.url:
            raise Misconfigured("the forge now has another `url`")
        earlier = config.model_copy(update={"scope": entry.scope, "installation_id": None})
        api = Api(earlier, self._api.clock)
        service = Service(api)
        try:
            yield ScaleSets(service)
        finally:
            await api.close()
            await service.close()
