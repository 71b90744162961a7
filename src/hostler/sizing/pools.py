"""Read what the pools allow and what their machines cost, from the config and the providers."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from hostler.config import Config, assemble
from hostler.config.adapter_checks import trial_installation
from hostler.core.sizes import Catalog
from hostler.core.spec import Spec
from hostler.util.redaction import Redactor

CATALOG_TIMEOUT = 20.0


@dataclass(slots=True)
class Pools:
    """Without a config it is empty, and every pool counts as one with no shapes."""

    spec: Spec | None = None
    catalogs: dict[tuple[str, str], Catalog] = field(default_factory=dict)  # by pool and provider
    fixed: frozenset[str] = frozenset()  # providers that cannot make a machine to size
    notes: list[str] = field(default_factory=list)


async def read(config: Config, used: Iterable[tuple[str, str]]) -> Pools:
    """Return the config's pools, with the catalogues of these pairs of a pool and a provider."""
    setup = assemble(config, trial_installation(config))
    keys = {name: set(provider.traits.shape_keys) for name, provider in setup.providers.items()}
    fixed = frozenset(name for name in keys if not {"cpu", "ram"} <= keys[name])
    pools, redact = Pools(setup.spec, fixed=fixed), Redactor(config.secrets())

    async def read_catalog(pool: str, name: str) -> None:
        provider = setup.providers.get(name)
        if provider is None or pool not in provider.pools or name in fixed:
            return
        try:
            async with asyncio.timeout(CATALOG_TIMEOUT):
                pools.catalogs[pool, name] = await provider.catalog(pool)
        except Exception as error:  # anybody's code, and the advice can do without it
            cause = redact(str(error)) or type(error).__name__
            pools.notes.append(f"cannot read the catalogue of {name} for pool {pool}: {cause}")

    try:
        await asyncio.gather(*(read_catalog(*pair) for pair in sorted(used)))
    finally:
        for forge in setup.forges.values():
            await forge.close()
        for provider in setup.providers.values():
            await provider.close()
    return pools
