"""The tables of the config file, and the whole of it once it is valid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
)

from hostler.config.machine_profile import OutfitConfig
from hostler.config.server import ServerConfig
from hostler.config.values import (
    Count,
    CronPeriod,
    PerSecond,
    PositiveCount,
    ZoneName,
)
from hostler.core.spec import BLIND_CONFIRMATION, LONGEST_JOB, PoolSpec, WarmRule
from hostler.forges.port import AnyForge, ForgeConfig
from hostler.guest.machine_profile import Outfit
from hostler.providers.port import AnyProvider, ProviderConfig, ProviderTraits
from hostler.settings import Duration, Repos, Secret, Settings, Words, as_environment, split_commas
from hostler.store import locations

_POOL = PoolSpec("")  # the core's defaults are the config's
_RULE = WarmRule()
MAX_AGE = 86400.0  # so that warm and reused machines get their image's patches


class RuleConfig(Settings):
    min_idle: Count = _RULE.min_idle
    idle_time: Duration = _RULE.idle_time
    scale_factor: float = Field(default=_RULE.scale_factor, ge=0, le=100)
    scale_factor_limit: Count = _RULE.scale_factor_limit
    remove_first: Literal["oldest", "newest"] = _RULE.remove_first


class ScheduleConfig(RuleConfig):
    periods: tuple[CronPeriod, ...] = Field(default=("* * * * *",), max_length=100)
    timezone: ZoneName = Field(default="local", validate_default=True)

    @field_validator("periods")
    @classmethod
    def _not_empty(cls, periods: tuple[str, ...]) -> tuple[str, ...]:
        if not periods:
            raise ValueError('is empty; give a period, such as "* 8-17 * * mon-fri"')
        return periods


class WarmConfig(RuleConfig):
    listening: bool = False
    min_suspended: Count = 0
    wait_cost: float = Field(default=0.0, ge=0, le=10_000)
    schedule: tuple[ScheduleConfig, ...] = Field(default=(), max_length=100)


class SourceConfig(Settings):
    provider: str
    weight: PositiveCount = 1


def _sources(value: Any) -> Any:
    items = split_commas(value)
    if not isinstance(items, list):
        return items
    return [{"provider": item} if isinstance(item, str) else item for item in items]


class PoolConfig(OutfitConfig):
    labels: Words = ()
    forges: Words = ()
    providers: Annotated[tuple[SourceConfig, ...], BeforeValidator(_sources)] = ()
    strategy: Literal["ordered", "spread"] = _POOL.strategy
    image: str | None = Field(default=None, min_length=1)
    size: str | None = Field(default=None, min_length=1)
    max_machines: Count = _POOL.max_machines
    slots: int = Field(default=_POOL.slots, ge=1, le=1000)
    max_uses: Count | None = None  # None: as many as `slots`
    share_machines: bool = False
    repos: Repos | None = None  # None: every repository
    secrets: dict[str, Secret] = Field(default_factory=dict, repr=False)
    max_job_time: Duration | None = Field(default=None, gt=0)  # None: each job's own time-out
    grace: Duration = _POOL.grace
    idle_confirmation: Duration | None = None  # None: by whether its machines call home
    boot_timeout: Duration = Field(default=_POOL.boot_timeout, gt=0)
    max_age: Duration = MAX_AGE  # 0: none
    daily_budget: float | None = Field(default=None, ge=0)
    create_rate: PerSecond | None = None
    create_burst: PositiveCount | None = None
    acquire_timeout: Duration = Field(default=_POOL.acquire_timeout, gt=0)
    failure_threshold: PositiveCount = _POOL.failure_threshold
    heartbeat: bool = _POOL.heartbeat
    reservation_throttling: bool = _POOL.reservation_throttling
    delete_on_shutdown: bool = _POOL.delete_on_shutdown
    keep_failed: Duration = _POOL.keep_failed
    max_kept: PositiveCount = _POOL.max_kept
    warm: WarmConfig = Field(default_factory=WarmConfig)
    # By adapter name; the loader replaces each table by that adapter's `PoolOptions`.
    forge: dict[str, Any] = Field(default_factory=dict)
    provider: dict[str, Any] = Field(default_factory=dict)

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

    def outfit(self, traits: ProviderTraits) -> Outfit:
        windows = 3 * max(self.idle_confirmation or 0, BLIND_CONFIRMATION)  # to retire its runner
        return replace(
            super().outfit(traits),
            max_job_time=self.longest_job,
            boot_timeout=self.boot_timeout,
            max_idle=self.one_job_max_age + windows,
        )

    @property
    def one_job_max_age(self) -> float:
        """`max_age` for machines that cannot call home. They halt by themselves later."""
        return min(self.max_age or inf, max(3600.0, self.boot_timeout + 2 * self.grace))

    @property
    def longest_job(self) -> float:
        return self.max_job_time or LONGEST_JOB

    @property
    def only_repos(self) -> tuple[str, ...]:
        """Empty if it serves every repository."""
        return () if self.repos is None or "*" in self.repos else self.repos

    @property
    def secret_env(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.secrets.items()}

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

    def home_url(self, provider: str) -> str | None:
        """Where this provider's machines call home, if they can."""
        own = self.providers[provider].url
        return self.server.url if own is None else own or None

    def secrets(self) -> tuple[str, ...]:
        """Every secret value, the longest first, so that striking one leaves no part of another."""
        found = set(_secrets([self.server, self.forges, self.providers, self.pools]))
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
