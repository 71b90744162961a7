"""Finds what an installation has made, by asking its forges and providers. It changes nothing."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from hostler.adapters import Installation, Resource
from hostler.baking import build
from hostler.caching import home
from hostler.config import Config, assemble
from hostler.config.caches import CacheConfig
from hostler.core.reports import JobState, MachineRef, Presence, RunnerRef
from hostler.errors import AdapterError
from hostler.forges.port import AnyForge
from hostler.providers.port import AnyProvider
from hostler.teardown import webhooks
from hostler.trials.machine import checking_name

T = TypeVar("T")

TIMEOUT = 120.0  # of one list
UNREAD = "unread"  # the kind of an item that stands for a list that failed
# In the order of their removal. Any other kind comes after these.
FIRST = ("runner", "machine", "image")


@dataclass(frozen=True, slots=True)
class Item:
    kind: str
    place: str  # its table in the config
    name: str
    # Returns False while it is still there. None if it is not this installation's to remove.
    delete: Callable[[], Awaitable[bool]] | None = field(default=None, compare=False)
    note: str = field(default="", compare=False)
    # Of a runner. It asks the forge afresh, since a list may show a runner at work as idle.
    has_job: Callable[[], Awaitable[bool]] | None = field(default=None, compare=False)


@asynccontextmanager
async def taken(config: Config, us: Installation) -> AsyncIterator[list[Item]]:
    """Yield the items in the order in which to delete them, which works until the block ends."""
    async with AsyncExitStack() as stack:
        setup, inventory = assemble(config, us), _Inventory(config, us)
        for forge in setup.forges.values():
            stack.push_async_callback(forge.close)
            await inventory.of_forge(forge)
        for name, provider in setup.providers.items():
            stack.push_async_callback(provider.close)
            others = build.baking_as(us), replace(us, name=checking_name(us.name))
            baking, checking = [
                await stack.enter_async_context(build.adapter(config, name, each))
                for each in others
            ]
            await inventory.of_provider(provider, baking, checking)
        for name, cache in config.caches.items():
            await inventory.of_cache(name, cache)
        rank = {kind: number for number, kind in enumerate(FIRST)}
        yield sorted(dict.fromkeys(inventory.items), key=lambda i: rank.get(i.kind, len(FIRST)))


class _Inventory:
    def __init__(self, config: Config, us: Installation) -> None:
        self.items: list[Item] = []
        self._config = config
        self._prefixes = tuple(f"{each.prefix}-" for each in (us, build.baking_as(us)))

    async def of_forge(self, forge: AnyForge) -> None:
        place = f"forges.{forge.name}"

        async def deregister(runner: RunnerRef) -> bool:
            await forge.deregister(runner)
            return True

        async def has_job(runner: RunnerRef) -> bool:
            presence, job = await forge.runner(runner)
            runs = job is not None and job.state is JobState.RUNNING
            return runs or presence in (Presence.BUSY, Presence.UNDELIVERED)

        for seen in await self._list(place, "runners", forge.runners):
            if seen.name.startswith(self._prefixes):
                runner = RunnerRef(seen.name, ref=seen.ref, repo=seen.repo)
                delete, ask = partial(deregister, runner), partial(has_job, runner)
                note = "it may have a job"
                with suppress(AdapterError, OSError):
                    note = "it has a job" if await ask() else ""
                self.items.append(Item("runner", place, seen.name, delete, note, ask))
        self._add(place, await self._list(place, "scale sets", forge.resources))
        if forge.config.webhook_secret and not forge.cannot_install_webhook(forge.config.scope):
            for hook in await self._list(place, "webhooks", forge.webhooks):
                shown = replace(hook, name=re.sub(r"(?<=//)[^/]*@|\?.*", "", hook.name))
                if webhooks.is_ours(self._config, forge.name, hook.name):
                    self._add(place, [shown])
                elif webhooks.is_a_hostlers(hook.name, forge.name):
                    doubt = f"it may be another hostler's; if not, set {place}.webhook_url to it"
                    self._add(place, [shown], doubt)

    async def of_provider(
        self, provider: AnyProvider, baking: AnyProvider, checking: AnyProvider
    ) -> None:
        place, before = f"providers.{provider.name}", len(self.items)
        stray = "another installation with this server.name made it"
        for adapter in (provider, baking):
            for seen in await self._list(place, "machines", adapter.list):
                delete = partial(adapter.delete, MachineRef(seen.id, ref=seen.ref))
                is_ours = seen.id.startswith(self._prefixes)
                self._add(place, [Resource("machine", seen.id, delete)], "" if is_ours else stray)
        is_shared = not all(item.delete for item in self.items[before:])
        if baking.traits.saves_images:
            for image in await self._list(place, "images", baking.list_images):
                found = Resource("image", image.name, partial(baking.delete_image, image))
                self._add(place, [found], "" if image.name.startswith(self._prefixes) else stray)
        for adapter in (provider, baking, checking):
            shared = await self._list(place, "other resources", adapter.resources)
            self._add(place, shared, "other machines here may need it" if is_shared else "")

    async def of_cache(self, name: str, cache: CacheConfig) -> None:
        async def erase() -> bool:
            await asyncio.to_thread(home.erase, cache.settings())
            return True

        async def look() -> list[Resource]:
            exists = cache.external or await asyncio.to_thread(home.was_used, cache.settings())
            return [Resource("cache", cache.bucket or str(cache.path), erase)] if exists else []

        place = f"caches.{name}"
        remedy = "stop `hostler cache serve` on its host, and delete its entries there"
        self._add(place, await self._list(place, "entries", look), remedy if cache.external else "")

    def _add(self, place: str, found: Sequence[Resource], why_it_stays: str = "") -> None:
        for each in found:
            delete = None if why_it_stays else each.delete
            self.items.append(Item(each.kind, place, each.name, delete, why_it_stays))

    async def _list(
        self, place: str, what: str, ask: Callable[[], Awaitable[Sequence[T]]]
    ) -> Sequence[T]:
        try:
            async with asyncio.timeout(TIMEOUT):
                return await ask()
        except (AdapterError, OSError) as error:
            self.items.append(Item(UNREAD, place, what, note=str(error) or "no answer"))
            return ()
