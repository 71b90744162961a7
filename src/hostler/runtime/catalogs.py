"""Reads what sizes the providers can make, and keeps the core's spec up to date with them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from hostler.config import Setup
from hostler.config.models import PoolConfig
from hostler.core.sizes import Catalog
from hostler.core.spec import Spec
from hostler.errors import HostlerError
from hostler.providers.port import AnyProvider
from hostler.runtime.adapter_calls import fault_of
from hostler.runtime.logs.logger import Logger, describe
from hostler.util.redaction import Redactor
from hostler.util.retries import delays

REFRESH = 3600.0  # spot prices move
FIRST_RETRY, LAST_RETRY = 1.0, 60.0
COMMAND_TIMEOUT = 20.0  # someone is waiting


@dataclass(slots=True)
class _Read:
    catalogs: dict[str, Catalog] = field(default_factory=dict)  # by pool
    error: str = ""


class CatalogReader:
    """Follows the catalogues of the providers that need one. `apply` puts `added_to` into force.

    A read that fails leaves the last catalogue in force.
    """

    def __init__(
        self, setup: Callable[[], Setup], apply: Callable[[], Awaitable[None]], logger: Logger
    ) -> None:
        self._setup = setup
        self._apply = apply
        self._logger = logger
        self._reads: WeakKeyDictionary[AnyProvider, _Read] = WeakKeyDictionary()
        self._changed = asyncio.Event()

    def added_to(self, spec: Spec, setup: Setup) -> Spec:
        """Return the spec with what has been read from the setup's adapters."""
        providers = dict(spec.providers)
        for name, provider in setup.providers.items():
            if read := self._reads.get(provider):
                providers[name] = replace(
                    providers[name], catalogs=dict(read.catalogs), catalog_error=read.error
                )
        return replace(spec, providers=providers)

    def wake(self) -> None:
        """Read afresh, since the config has changed."""
        self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            setup = self._setup()
            needed = [each for each in setup.providers.values() if is_needed(setup, each)]
            tasks = [asyncio.create_task(self._follow(setup, each)) for each in needed]
            try:
                await self._changed.wait()
            finally:
                for task in tasks:
                    task.cancel()

    async def _follow(self, setup: Setup, provider: AnyProvider) -> None:
        pauses = delays(FIRST_RETRY, LAST_RETRY)
        while True:
            read = await self._read(provider)
            self._reads[provider] = read
            known = self._setup().spec.providers.get(provider.name)
            if known and (known.catalogs, known.catalog_error) != (read.catalogs, read.error):
                with suppress(HostlerError):  # hostler is stopping
                    await asyncio.shield(self._apply())
            self._warn(setup, provider, read)
            pauses = pauses if read.error else delays(FIRST_RETRY, LAST_RETRY)
            await asyncio.sleep(next(pauses) if read.error else REFRESH)

    async def _read(self, provider: AnyProvider) -> _Read:
        read = _Read(dict(self._reads.get(provider, _Read()).catalogs))
        for pool in provider.pools:
            try:
                async with asyncio.timeout(provider.traits.timeout):
                    read.catalogs[pool] = await provider.catalog(pool)
            except Exception as error:
                cause = str(error) if fault_of(error) else describe(error)
                read.error = self._logger.redact(cause)
        return read

    def _warn(self, setup: Setup, provider: AnyProvider, read: _Read) -> None:
        name = f"providers.{provider.name}"
        if read.error:
            message = f"{name}: its sizes cannot be read: {read.error}"
            self._logger.warn_once((name, "catalog"), "catalog.failed", message)
        else:
            self._logger.resolved((name, "catalog"))
        for pool, catalog in read.catalogs.items():
            is_budgeted = _needs_price(setup.config.pools[pool])
            if is_budgeted and catalog.default.price is None and not provider.config.has_prices:
                message = f"{name} gives no price, so pools.{pool}.daily_budget counts it as free"
                self._logger.warn_once((name, pool, "price"), "config.warning", message)
            if provider.config.max_cpus is not None and not catalog.default.cpu:
                message = f"{name}.max_cpus does not count pool {pool}'s machines; set their `cpus`"
                self._logger.warn_once((name, pool, "cpus"), "config.warning", message)


def _needs_price(pool: PoolConfig) -> bool:
    return pool.daily_budget is not None and not pool.price


def is_needed(setup: Setup, provider: AnyProvider) -> bool:
    """Whether a shape, a cap or a price depends on the sizes of the provider's machines."""
    config, pools = provider.config, [setup.config.pools[name] for name in provider.pools]
    is_capped = config.max_cpus is not None or config.max_memory is not None
    is_budgeted = any(map(_needs_price, pools))
    needs_prices = config.cpu_price or config.ram_price or (is_budgeted and not config.has_prices)
    wanted = is_capped or needs_prices or any(pool.shapes for pool in pools)
    return wanted and bool(provider.traits.shape_keys)


async def read_once(
    setup: Setup, wanted: Iterable[tuple[str, str]]
) -> tuple[dict[tuple[str, str], Catalog], list[str]]:
    """Read the catalogues of these pairs of a pool and a provider, for a command that then ends.

    Returns them by pair, with a sentence on each that failed. The setup's adapters are closed.
    """
    found: dict[tuple[str, str], Catalog] = {}
    failures: list[str] = []
    redact = Redactor(setup.config.secrets())

    async def read(pool: str, name: str) -> None:
        try:
            async with asyncio.timeout(COMMAND_TIMEOUT):
                found[pool, name] = await setup.providers[name].catalog(pool)
        except Exception as error:  # anybody's code, and the command can do without it
            cause = redact(str(error)) or type(error).__name__
            failures.append(f"cannot read the catalogue of {name} for pool {pool}: {cause}")

    try:
        await asyncio.gather(*(read(*pair) for pair in sorted(wanted)))
    finally:
        for forge in setup.forges.values():
            await forge.close()
        for provider in setup.providers.values():
            await provider.close()
    return found, failures
