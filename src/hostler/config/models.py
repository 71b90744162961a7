"""The models of a pool's tables, and `Config`: the whole file once it is valid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
)

from hostler.config.caches import CacheConfig
from hostler.config.machine_profile import MachineProfileConfig
from hostler.config.notify import NotifyConfig
from hostler.config.server import ServerConfig
from hostler.config.shapes import ShapesConfig
from hostler.config.values import (
    Count,
    CronPeriod,
    PerSecond,
    PositiveCount,
    ZoneName,
)
from hostler.core.spec import AGENTLESS_CONFIRMATION, MAX_OWN_TIMEOUT, PoolSpec, WarmRule
from hostler.forges.port import AnyForge, ForgeConfig
from hostler.guest.machine_profile import MachineProfile
from hostler.providers.port import AnyProvider, ProviderConfig, ProviderTraits
from hostler.settings import Duration, Repos, Secret, Settings, Words, as_environment, split_commas
from hostler.store import locations

_POOL = PoolSpec("")  # the core's defaults are the config's
_RULE = WarmRule()
MAX_AGE = 86400.0  # so that warm and reused machines get their image's patches


class RuleConfig(Settings):
    min_idle: Count = _RULE.min_idle
    """How many free slots to keep ready. The caps still apply."""
    idle_time: Duration = _RULE.idle_time
    """How long a machine beyond the warm target stays idle before hostler deletes it."""
    scale_factor: float = Field(default=_RULE.scale_factor, ge=0, le=100)
    """How many free slots to keep for each slot that is in use."""
    scale_factor_limit: Count = _RULE.scale_factor_limit
    """The most free slots that `scale_factor` may ask for. 0 means no limit."""
    remove_first: Literal["oldest", "newest"] = _RULE.remove_first
    """Which idle machine is deleted first: `"oldest"` or `"newest"`."""


class ScheduleConfig(RuleConfig):
    periods: tuple[CronPeriod, ...] = Field(default=("* * * * *",), max_length=100)
    """Cron expressions. The entry applies during every minute that one of them matches."""
    timezone: ZoneName = Field(default="local", validate_default=True)
    """The time zone of `periods`, such as `"Europe/Berlin"` or `"UTC"`. `"local"` is the host's."""

    @field_validator("periods")
    @classmethod
    def _not_empty(cls, periods: tuple[str, ...]) -> tuple[str, ...]:
        if not periods:
            raise ValueError('is empty; give a period, such as "* 8-17 * * mon-fri"')
        return periods


class WarmConfig(RuleConfig):
    listening: bool = False
    """Keep each free slot as a registered runner that listens for a job, and not only as a booted
    machine."""
    min_suspended: Count = 0
    """How many machines to keep booted and then suspended. Every provider of the pool must be able
    to suspend."""
    next_stage: Count = 0
    """The most slots to keep ready for jobs that wait for others of their run, while
    those run. `hostler init` sets it for Gitea's jobs on Docker."""
    wait_cost: float = Field(default=0.0, ge=0, le=10_000)
    """How many seconds of machine time you would pay to save one job a second of waiting. Above 0,
    the pool forecasts its jobs and boots machines ahead of them."""
    run_weight: float = Field(default=_POOL.warm.run_weight, ge=0, le=1)
    """How far the forecast favours the jobs that their run is waiting on. With 0 every job counts
    alike, which is cheapest for the mean wait. With 1 every run does, for each run's longest
    wait."""
    schedule: tuple[ScheduleConfig, ...] = Field(default=(), max_length=100)
    """Up to 100 entries that replace the warm rule at certain times."""


class SourceConfig(Settings):
    provider: str
    """The name of a provider."""
    weight: PositiveCount = 1
    """The provider's part of the new machines under `strategy = "spread"`."""


def _sources(value: Any) -> Any:
    items = split_commas(value)
    if not isinstance(items, list):
        return items
    return [{"provider": item} if isinstance(item, str) else item for item in items]


class PoolConfig(MachineProfileConfig):
    labels: Words = ()
    """The labels that the pool's runners offer; on GitLab, their tags. A job fits the pool if all
    of its labels are among these."""
    forges: Words = ()
    """The names of the forges whose jobs the pool serves. A pool with none serves only the lease
    API."""
    providers: Annotated[tuple[SourceConfig, ...], BeforeValidator(_sources)] = ()
    """The names of the providers that make the pool's machines. To give one a weight, write
    `{ provider = "box", weight = 2 }`. Default: the only provider in the config."""
    strategy: Literal["ordered", "spread"] = _POOL.strategy
    """How a provider is chosen for a new machine. `"ordered"` takes the first that has capacity, or
    the cheapest if every provider has a `price`. `"spread"` takes them in turn, by weight."""
    image: str | None = Field(default=None, min_length=1)
    """The image that machines are made from, as the provider names it. It is an error if no
    provider of the pool uses images, as with `local`. Default: the provider's."""
    bake: bool = False
    """Keep a baked image of the pool's machines, with their tools and runner in place. hostler
    bakes a new one when the pool's settings change, and every week."""
    size: str | None = Field(default=None, min_length=1)
    """The instance type, flavor or named size of the machines. It is an error if no provider of the
    pool uses sizes, as with `docker` and `local`. Default: the provider's."""
    cache: str = ""
    """The name of the `[caches.NAME]` table in which the pool's jobs keep what they cache."""
    shapes: ShapesConfig | None = None
    """The table that says which machines a job may ask for, with a label such as
    `linux/cpu=8/ram=32`."""
    grow_on_oom: bool = False
    """Run a job that has failed for lack of memory again, on a machine with twice as much, within
    `shapes.ram`. Later runs of it start with that."""
    max_machines: Count = _POOL.max_machines
    """The most machines that the pool may have, including those being created or deleted, and those
    of every shape. 0 stops new machines."""
    slots: int = Field(default=_POOL.slots, ge=1, le=1000)
    """How many jobs or leases one machine runs at once."""
    max_uses: Count | None = None
    """How many jobs or leases one machine serves before it is deleted. 0 means no limit. Default:
    the value of `slots`."""
    share_machines: bool = False
    """Let jobs of different repositories and forges use the same machine. Without it, a reused
    machine serves only the repository that first used it, and a pool with several forges cannot
    reuse machines."""
    repos: Repos | None = None
    """The only repositories whose jobs can run in this pool, such as `["acme/deploy"]`. Default:
    every repository."""
    secrets: dict[str, Secret] = Field(default_factory=dict, repr=False)
    """Secret environment variables for this pool's jobs, such as
    `{ DEPLOY_KEY = "file:deploy.key" }`."""
    max_job_time: Duration | None = Field(default=None, gt=0)
    """hostler ends a job or a lease that runs for longer than this. Without it, the forge ends a
    job at the job's own time-out, and a lease lasts while its caller renews it, both for at most 31
    days. Default: the job's own time-out."""
    grace: Duration = _POOL.grace
    """How long a new runner may listen for a job before hostler may retire it."""
    idle_confirmation: Duration | None = None
    """How long the forge must show a runner as idle, in every reading, before hostler retires it.
    Default: `"30s"`; `"15m"` in an agentless pool."""
    boot_timeout: Duration = Field(default=_POOL.boot_timeout, gt=0)
    """A machine that is not ready within this time is deleted and replaced."""
    max_age: Duration = MAX_AGE
    """An older machine has expired: it takes no new work and is replaced. 0 means no limit, but an
    agentless machine always expires after about an hour. Keep it at least twice `grace`. Otherwise
    machines may expire before hostler notices that the forge is holding a queued job back, and
    hostler keeps making new ones for that job."""
    price: float | None = Field(default=None, ge=0)
    """What one of the pool's machines costs for an hour, in place of its provider's `price`.
    Default: the provider's."""
    daily_budget: float | None = Field(default=None, ge=0)
    """The most that the pool may spend in a UTC day, counted from its machines' prices. It stops
    keeping warm machines at 80%, and stops creating machines at 100%. Default: no limit."""
    create_rate: PerSecond | None = None
    """The most machines to create each second, or a rate such as `"30/min"`. Default: no limit."""
    create_burst: PositiveCount | None = None
    """How many machines may be created at once before `create_rate` applies. Default: the value of
    `max_machines`."""
    acquire_timeout: Duration = Field(default=_POOL.acquire_timeout, gt=0)
    """Lease API: how long a caller waits for a slot."""
    failure_threshold: PositiveCount = _POOL.failure_threshold
    """Lease API: a machine gets no further lease after callers have reported this many health
    failures in a row."""
    heartbeat: bool = _POOL.heartbeat
    """Lease API: ping a machine, and wait for its answer, before a caller gets it."""
    reservation_throttling: bool = _POOL.reservation_throttling
    """Lease API: let open reservations hold only half of the unused capacity, so that they cannot
    tie up every idle machine."""
    delete_on_shutdown: bool = _POOL.delete_on_shutdown
    """Delete the pool's machines when hostler stops, except those that have a job or a lease."""
    keep_failed: Duration = _POOL.keep_failed
    """How long to keep a failed machine, or that of a failed job, so that you can inspect it."""
    max_kept: PositiveCount = _POOL.max_kept
    """The most failed machines to keep at once."""
    warm: WarmConfig = Field(default_factory=WarmConfig)
    """The table that says how much spare capacity to keep. Default: none."""
    # The loader replaces each table by that adapter's `PoolOptions`.
    forge: dict[str, Any] = Field(default_factory=dict)
    """The pool's options for each forge, in `[pools.NAME.forge.FORGE]`."""
    provider: dict[str, Any] = Field(default_factory=dict)
    """The pool's options for each provider, in `[pools.NAME.provider.PROVIDER]`."""

    @field_validator("repos")
    @classmethod
    def _not_empty(cls, repos: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if repos == ():
            raise ValueError("is empty; name a repository, or leave it out to serve them all")
        return repos

    @field_validator("secrets")
    @classmethod
    def _variables(cls, secrets: dict[str, SecretStr]) -> dict[str, SecretStr]:
        as_environment({name: value.get_secret_value() for name, value in secrets.items()})
        return secrets

    def machine_profile(self, traits: ProviderTraits) -> MachineProfile:
        windows = 3 * max(
            self.idle_confirmation or 0, AGENTLESS_CONFIRMATION
        )  # to retire its runner
        return replace(
            super().machine_profile(traits),
            max_job_time=self.lease_time_limit,
            boot_timeout=self.boot_timeout,
            max_idle=self.one_job_max_age + windows,
        )

    @property
    def one_job_max_age(self) -> float:
        """The `max_age` of agentless machines, which halt by themselves somewhat later."""
        return min(self.max_age or inf, max(3600.0, self.boot_timeout + 2 * self.grace))

    @property
    def lease_time_limit(self) -> float:
        return self.max_job_time or MAX_OWN_TIMEOUT

    @property
    def only_repos(self) -> tuple[str, ...]:
        """The repositories that the pool is limited to; empty if it serves them all."""
        return () if self.repos is None or "*" in self.repos else self.repos

    @property
    def secret_env(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.secrets.items()}

    @property
    def menu_labels(self) -> tuple[str, ...]:
        """The labels of the menu's shapes. They begin with the pool's first label."""
        menu = self.shapes.menu if self.shapes and self.labels else ()
        return tuple(dict.fromkeys(f"{self.labels[0]}/{entry}" for entry in menu))

    @property
    def provider_names(self) -> tuple[str, ...]:
        return tuple(source.provider for source in self.providers)

    @property
    def uses(self) -> int:
        """How many leases one machine may serve; 0 is no limit."""
        return self.slots if self.max_uses is None else self.max_uses

    @property
    def slots_per_machine(self) -> int:
        return PoolSpec("", slots=self.slots, max_uses=self.uses).slots_per_machine


@dataclass(frozen=True, slots=True)
class Config:
    source: str  # how messages name the file
    server: ServerConfig
    forges: Mapping[str, ForgeConfig]
    providers: Mapping[str, ProviderConfig]
    pools: Mapping[str, PoolConfig]
    forge_types: Mapping[str, type[AnyForge]] = field(repr=False)
    provider_types: Mapping[str, type[AnyProvider]] = field(repr=False)
    warnings: tuple[str, ...] = ()
    base_dir: Path = Path()  # from which relative paths start
    caches: Mapping[str, CacheConfig] = field(default_factory=dict)
    # By pool and provider, where its machines reach its cache. Absent if they cannot.
    cache_urls: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # The pairs of a pool and a forge whose runners are given that cache.
    cache_users: frozenset[tuple[str, str]] = frozenset()
    teams: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each one's patterns
    notify: Mapping[str, NotifyConfig] = field(default_factory=dict)
    variables: tuple[str, ...] = ()  # of the environment, from which its secrets were read

    def callback_url(self, provider: str) -> str | None:
        """Return the URL at which this provider's machines reach hostler, or None if agentless."""
        own = self.providers[provider].url
        return self.server.url if own is None else own or None

    def cache_url(self, pool: str, forge: str, provider: str) -> str:
        """Return where such a runner reaches its pool's cache, or "" if it is given none."""
        is_user = (pool, forge) in self.cache_users
        return self.cache_urls.get((pool, provider), "") if is_user else ""

    def secrets(self) -> tuple[str, ...]:
        """Return every secret value, longest first, so redacting one leaves no part of another."""
        tables = self.server, self.forges, self.providers, self.pools, self.caches, self.notify
        found = set(_secrets(tables))
        found.update(secret for pool in self.pools.values() for secret in pool.network.secrets)
        found.update(locations.passwords(self.server.state))
        return tuple(sorted(found, key=lambda secret: (-len(secret), secret)))


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _secrets(item)
