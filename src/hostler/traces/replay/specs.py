"""The pools and timings that a trace is replayed against. All jobs come from one forge."""

import asyncio
from dataclasses import dataclass, replace
from math import inf

from hostler.config import Config, Setup, assemble
from hostler.config.adapter_checks import trial_installation
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import ForgeSpec, Labels, PoolSpec, ProviderSpec, Source, Spec, WarmSpec
from hostler.errors import ConfigError
from hostler.runtime import catalogs
from hostler.traces.trace_file import TraceJob

FORGE = "trace"
DEFAULT_POOL = "default"
UNCAPPED = 1_000_000
RARELY = 1e10
_LARGEST = Size(cpu=inf, ram=inf, disk=inf, gpu=UNCAPPED)
ANY_SIZE = Catalog(limits=(_LARGEST._replace(arch="x64"), _LARGEST._replace(arch="arm64")))


@dataclass(frozen=True, slots=True)
class Timing:
    """How long things take in a replay, in seconds, and how its trace is played."""

    boot: float = 60.0
    poll: float = 0.0  # 0: every change is seen at once
    start: float = 0.0  # for a runner, on a machine that is ready
    resume: float = 20.0
    delete: float = 10.0
    closed_loop: bool = False  # queue a job when its parents end, and not at the trace's time
    blocked_jobs: bool = False  # the forge shows a run's later jobs from the run's start
    every_week: bool = False  # play even those that `quiet_weeks` would skip


@dataclass(frozen=True, slots=True)
class Fleet:
    spec: Spec
    takes_all: bool = False  # whatever a job's labels
    notes: tuple[str, ...] = ()  # on what had to be assumed

    def labels(self, job: TraceJob) -> Labels:
        return frozenset(() if self.takes_all else map(str.lower, job.labels))

    def first_choices(self, labels: Labels) -> list[str]:
        """Return the pools that get such a job while they have room: the plainest that fit."""
        offers = {name: pool.offers[FORGE] for name, pool in self.spec.pools.items()}
        sizes = {name: len(offer) for name, offer in offers.items() if labels <= offer}
        return [name for name, size in sizes.items() if size == min(sizes.values())]

    def warmed(self, warm: WarmSpec, pool: str) -> "Fleet":
        pools = {**self.spec.pools, pool: replace(self.spec.pools[pool], warm=warm)}
        return replace(self, spec=replace(self.spec, pools=pools))

    def cap(self, pool: str) -> tuple[int, str]:
        """Return how many jobs the pool can run at once, and the setting that says so."""
        spec = self.spec.pools[pool]
        machines = {f"pools.{pool}.max_machines = {spec.max_machines}": spec.max_machines}
        own = {s.provider: self.spec.providers[s.provider].max_machines for s in spec.sources}
        if None not in own.values():
            keys = " and ".join(f"providers.{name}.max_machines = {n}" for name, n in own.items())
            machines[keys] = sum(filter(None, own.values()))
        caps = {key: count * spec.slots_per_machine for key, count in machines.items()}
        if (runners := self.spec.forges[FORGE].max_runners) is not None:
            caps[f"the forge's max_runners = {runners}"] = runners
        key = min(caps, key=caps.__getitem__)
        return caps[key], f"--max-machines {spec.max_machines}" if self.takes_all else key

    def check(self, timing: Timing) -> None:
        for name, pool in self.spec.pools.items():
            if max(timing.boot + timing.start, timing.resume) >= pool.boot_timeout:
                raise ConfigError(f"pools.{name}.boot_timeout: no machine would be ready within it")

    def timed(self, timing: Timing) -> Spec:
        """Return the spec for a replay. Nothing is ever lost there, so needless polls are off."""
        agentless = not all(pool.calls_home for pool in self.spec.pools.values())
        forge = replace(self.spec.forges[FORGE], poll=timing.poll or RARELY)
        forge = forge if agentless else replace(forge, sweep_interval=RARELY)
        providers = {n: replace(p, list_interval=RARELY) for n, p in self.spec.providers.items()}
        return Spec({FORGE: forge}, providers, self.spec.pools)


def one_pool(max_machines: int = UNCAPPED, price: float = 0.0, name: str = DEFAULT_POOL) -> Fleet:
    pool = PoolSpec(
        name,
        (Source(FORGE, price=price),),
        {FORGE: frozenset()},
        max_machines,
        max_job_time=inf,
        boot_timeout=inf,
    )
    spec = Spec({FORGE: ForgeSpec(FORGE)}, {FORGE: ProviderSpec(FORGE)}, {pool.name: pool})
    return Fleet(spec, takes_all=True)


def from_config(config: Config) -> Fleet:
    """Return the config's pools that serve a forge, each with its labels from all its forges."""
    setup = assemble(config, trial_installation(config))
    spec, pools = setup.spec, {}
    for name, pool in spec.pools.items():
        if pool.offers:
            labels = frozenset(label.lower() for offer in pool.offers.values() for label in offer)
            pools[name] = replace(pool, offers={FORGE: labels}, menu_offers={})
    if not pools:
        raise ConfigError(f"{config.source}: no pool serves a forge, so none would get a job")
    forges = list(spec.forges.values())
    caps = [forge.max_runners for forge in forges if forge.max_runners is not None]
    forge = ForgeSpec(
        FORGE,
        settle=max(forge.settle for forge in forges),
        max_runners=sum(caps) if len(caps) == len(forges) else None,
    )
    providers, notes = _with_catalogs(setup)
    return Fleet(Spec({FORGE: forge}, providers, pools), notes=notes)


def _with_catalogs(setup: Setup) -> tuple[dict[str, ProviderSpec], tuple[str, ...]]:
    """Return the providers with their sizes and prices, where a replay depends on those."""
    needed = {
        n: each.pools for n, each in setup.providers.items() if catalogs.is_needed(setup, each)
    }
    wanted = [(pool, name) for name, pools in needed.items() for pool in pools]
    found, failures = asyncio.run(catalogs.read_once(setup, wanted)) if wanted else ({}, [])
    providers = dict(setup.spec.providers)
    for name, pools in needed.items():
        read = {pool: found.get((pool, name), ANY_SIZE) for pool in pools}
        providers[name] = replace(providers[name], catalogs=read)
    assumed = "it is taken to make any size, at the config's prices"
    return providers, tuple(f"{failure}; {assumed}" for failure in failures)
