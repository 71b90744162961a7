"""Read what the pools allow and what their machines cost, from the config and the providers."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hostler.config import Config, assemble
from hostler.config.adapter_checks import trial_installation
from hostler.core.sizes import Catalog
from hostler.core.spec import Spec
from hostler.runtime import catalogs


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
    sized = {n: each.pools for n, each in setup.providers.items() if n not in fixed}
    wanted = [(pool, name) for pool, name in used if pool in sized.get(name, ())]
    found, failures = await catalogs.read_once(setup, wanted)
    return Pools(setup.spec, found, fixed, failures)
