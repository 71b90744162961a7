"""Asks each provider for its site: the region or account that it points at.

The core refuses a change of site while machines are live, because those machines would look deleted
and keep costing money.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from hostler.config import Setup
from hostler.core.engine import Core
from hostler.core.events import Event, Reconfigured
from hostler.core.reports import Power
from hostler.core.spec import FINGERPRINT, ProviderSpec, Site, Spec
from hostler.errors import ConfigError, Misconfigured, StateError, Unavailable
from hostler.providers.port import AnyProvider

LOCATE_TIMEOUT = 5.0  # how long a start or a reload waits for a provider
READ_BY_ID = 3  # how many machines to read by id, if the list shows none of ours


class Locator:
    """Reads providers' sites at start and reload, and confirms them before each call."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        submit: Callable[[Event], Awaitable[None]],
        reloading: asyncio.Lock,
    ) -> None:
        self._core = core
        self._setup = setup
        self._submit = submit
        self._reloading = reloading
        self._confirming: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def located(self, setup: Setup) -> Spec:
        """Return the setup's spec, with the site of each provider that answers in time.

        The others are skipped, since an outage must not prevent a start.
        """
        entries = dict(setup.spec.providers)

        async def locate(name: str, provider: AnyProvider) -> None:
            with suppress(Exception):  # `confirm` meets the same error, and it is reported then
                async with asyncio.timeout(LOCATE_TIMEOUT):
                    entry, site = entries[name], await _site_of(provider)
                    # A new fingerprint says nothing until the provider has been read.
                    plain = {key: site[key] for key in site if key != FINGERPRINT}
                    entries[name] = replace(entry, site={**entry.site, **plain})
                    entries[name] = await self._entry(provider, entry, site)

        await asyncio.gather(*(locate(*each) for each in setup.providers.items()))
        return replace(setup.spec, providers=entries)

    async def confirm(self, provider: AnyProvider) -> None:
        """Record the provider's current site. Raise if it points away from its live machines."""
        name, site = provider.name, await _site_of(provider)

        def settled() -> bool:
            replaced = self._setup().providers.get(name) is not provider
            return replaced or self._core.queries.is_site_recorded(name, site)

        if settled():
            return
        async with self._confirming[name]:
            if settled():
                return
            entry = await self._entry(provider, self._setup().spec.providers[name], site)
            async with self._reloading:
                if not settled():
                    await self._record(entry)

    async def _record(self, entry: ProviderSpec) -> None:
        spec = self._core.queries.spec
        providers = {**spec.providers, entry.name: entry}
        try:
            # A new server.name that awaits a restart is no reason to refuse this.
            await self._submit(Reconfigured(replace(spec, providers=providers, name="")))
        except ConfigError as refusal:
            raise Misconfigured(str(refusal)) from None
        except StateError as error:
            raise Unavailable(str(error)) from None

    async def _entry(self, provider: AnyProvider, entry: ProviderSpec, site: Site) -> ProviderSpec:
        """Return the provider's spec at `site`, allowing the move if our machines are there."""
        entry = replace(entry, site={**entry.site, **site})
        left = self._core.queries.site_differences(provider.name, entry.site)
        if left and entry.moved_from not in left.values() and await self._is_same(provider, left):
            return replace(entry, moved_from=next(iter(left.values())))
        return entry

    async def _is_same(self, provider: AnyProvider, left: Site) -> bool:
        """Whether the provider still shows one of our machines, so only its address has changed."""
        machines = {m.id: m for m in self._core.queries.machines_at_stake(provider.name, left)}
        if not machines:
            return False
        found = [seen for seen in await provider.list() if seen.id in machines]
        for machine in [] if found else list(machines.values())[-READ_BY_ID:]:
            found += filter(None, [await provider.get(machine.as_ref())])
        may_be_a_copy = set(left) != {FINGERPRINT}  # in which nothing runs
        return any(
            machines[seen.id].ref in ("", seen.ref)
            and not (may_be_a_copy and seen.power is Power.STOPPED)
            for seen in found
        )


async def _site_of(provider: AnyProvider) -> Site:
    return {key: value for key, value in (await provider.locate()).items() if value}
