"""Give each pool, and each shape on its menu, a scale set with its runner group and labels."""

import asyncio
import re
from collections import defaultdict

from hostler.adapters import Installation, PoolView
from hostler.errors import Misconfigured
from hostler.forges.github.auth import Api
from hostler.forges.github.cancellation import finish_despite_cancel
from hostler.forges.github.payloads import folded
from hostler.forges.github.registry import DEFAULT_GROUP, group_name, no_such_group, pool_options
from hostler.forges.github.scale_sets import ScaleSet, ScaleSets
from hostler.forges.github.session import Session
from hostler.forges.github.set_records import SetRecord, SetRecords
from hostler.guest.scripts import digest

MAX_NAME = 64  # of a set for a shape


class PoolSets:
    """Finds or creates each pool's scale set on first use, and caches it."""

    def __init__(
        self, api: Api, sets: ScaleSets, installation: Installation, records: SetRecords
    ) -> None:
        self._api, self._sets, self._installation, self._records = api, sets, installation, records
        self._current: dict[str, ScaleSet] = {}
        self._making: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._drops_labels = False  # as Enterprise Server up to 3.20: a set's name is its label

    def name(self, pool: PoolView) -> str:
        # Without the installation's id: a set left behind with lost state would still draw jobs.
        if not pool.menu_of:
            return pool_options(pool).scale_set or f"{self._installation.name}-{pool.name}"
        shape = re.sub(r"[^\w.-]", "-", pool.labels[0], flags=re.ASCII)
        name = f"{self._installation.name}-{pool.menu_of}-{shape}"
        return name if len(name) <= MAX_NAME else f"{name[: MAX_NAME - 9]}-{digest(name)[:8]}"

    def labels(self, pool: PoolView) -> tuple[str, ...]:
        """Return the set's labels. Its name is one of them, since `runs-on` usually gives that."""
        name = self.name(pool)
        return pool.labels if name.casefold() in folded(pool.labels) else (*pool.labels, name)

    async def of(self, pool: PoolView) -> ScaleSet:
        async with self._making[pool.name]:
            if pool.name not in self._current:
                self._current[pool.name] = await finish_despite_cancel(
                    self._settle_and_record(pool)
                )
            return self._current[pool.name]

    async def _settle_and_record(self, pool: PoolView) -> ScaleSet:
        found = await self._settle(pool)
        await self._record(found, pool.name)
        return found

    def forget(self, pool: PoolView) -> None:
        """Forget a pool's set that has vanished, so that it is created again."""
        self._current.pop(pool.name, None)

    async def group(self, pool: PoolView) -> int:
        if (name := group_name(self._api.config, pool)) is None:
            return DEFAULT_GROUP
        if not (groups := await self._sets.search("runtime/runnergroups/", groupName=name)):
            raise no_such_group(self._api, name)
        return groups[0].id

    async def _settle(self, pool: PoolView) -> ScaleSet:
        group, had = await self.group(pool), await self._recorded(pool)
        # Jobs may be assigned to it, so it is not replaced only to get its name as a label.
        namesake = await self._sets.named(group, self.name(pool))
        if namesake and namesake.has_labels(pool.labels):
            return namesake
        if not self._drops_labels or len(self.labels(pool)) == 1:
            if found := await self._obtain(group, self.name(pool), self.labels(pool), had):
                return found
            self._drops_labels = True
        if len(pool.labels) == 1 and (pool.menu_of or not pool_options(pool).scale_set):
            (label,) = pool.labels
            if found := await self._obtain(group, label, (label,), had):
                return found
        raise Misconfigured(
            "this server gives a scale set no label but its name, as Enterprise Server up to 3.20 "
            f'does; give pool {pool.name} one label and no `scale_set`, or set mode = "webhook"'
        )

    async def _recorded(self, pool: PoolView) -> ScaleSet | None:
        for entry in await self._records.entries():
            if entry.pool == pool.name and entry.is_in(self._api.config):
                return await self._sets.read(entry.id)
        return None

    async def _obtain(
        self, group: int, name: str, labels: tuple[str, ...], had: ScaleSet | None
    ) -> ScaleSet | None:
        """Find, move or create a set with this name and labels. None if the server drops labels."""
        if namesake := await self._sets.named(group, name):
            if namesake.has_labels(labels):
                return namesake
            await self._set_aside(namesake, group)
        if had and had.has_labels(labels) and had.name.casefold() == name.casefold():
            return await self._sets.move(had.id, group, name)
        made = await self._sets.create(group, name, labels)
        if made.has_labels(labels):
            return made
        await self._sets.delete(made.id)
        return None

    async def _set_aside(self, old: ScaleSet, group: int) -> None:
        """Rename a set that has the wrong labels, to free its name. `OldSets` deletes it later.

        Opening its session first proves that nobody else is using it.
        """
        async with Session(self._sets, old, self._installation):
            name = f"{old.name[:40]}-old-{old.id}"
            await self._record(old.model_copy(update={"name": name}), "")
            await self._sets.move(old.id, group, name)

    async def _record(self, found: ScaleSet, pool: str) -> None:
        config, forge = self._api.config, self._records.forge
        await self._records.record(
            SetRecord(config.url, config.scope, found.id, found.name, forge, pool)
        )
