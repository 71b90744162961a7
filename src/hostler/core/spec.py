"""The config as the core sees it: plain values, with times in seconds, and nothing
of any adapter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Literal, Protocol

from hostler.core.shapes import ShapeRules
from hostler.core.sizes import Catalog, Size

Labels = frozenset[str]
Site = Mapping[str, str]  # where an adapter looks, such as {"region": "eu-west-1"}; never a secret
# The key of a site for a digest of settings, such as a token, that may change without a move.
FINGERPRINT = "fingerprint"

# Longer than the stalest busy flag seen in the field (12 min 15 s).
AGENTLESS_CONFIRMATION = 900.0
MAX_OWN_TIMEOUT = 31 * 86400.0  # GitLab's ceiling for a job's own time-out; GitHub's is 5 days


@dataclass(frozen=True, slots=True)
class Rate:
    """A rate limit, as the refill and the size of a token bucket."""

    per_second: float
    burst: int


@dataclass(frozen=True, slots=True)
class WarmRule:
    """How much spare capacity to keep, in slots."""

    min_idle: int = 0
    idle_time: float = 300.0
    scale_factor: float = 0.0
    scale_factor_limit: int = 0  # 0: none
    remove_first: Literal["oldest", "newest"] = "oldest"
    name: str = "min_idle"  # how a reason refers to it


class Timetable(Protocol):
    """Warm rules that replace a pool's own at certain times."""

    def rule_at(self, wall: float) -> tuple[WarmRule | None, float]:
        """Return the rule in force at this Unix time, if any, and when to ask again."""


@dataclass(frozen=True, slots=True)
class WarmSpec:
    rule: WarmRule = WarmRule()
    timetable: Timetable | None = None
    listening: bool = False  # keep spare slots as listening runners
    min_suspended: int = 0  # in machines
    wait_cost: float = 0.0  # machine-seconds that a second of one job's waiting is worth
    run_weight: float = 0.05  # the part of that which goes to the jobs that their runs wait on
    next_stage: int = 0  # the most spare slots for jobs that wait for others of their run

    @property
    def asks_for_spares(self) -> bool:
        """Whether it can ever ask for a spare slot."""
        return bool(
            self.rule.min_idle or self.rule.scale_factor or self.timetable or self.wait_cost
        )


@dataclass(frozen=True, slots=True)
class ForgeSpec:
    """One scope, such as an organization, on one forge."""

    name: str
    poll: float = 5.0
    quick_poll: float = inf  # while people are at work; see `poll_pace`
    settle: float = 10.0  # the longest that an assignment can be in flight
    sweep_interval: float = 60.0  # between lists of runners
    recheck_after: float = 60.0  # a job that no read has mentioned for so long is read by id
    max_runners: int | None = None
    reruns: int = 0  # how often a job whose machine died is run again
    allow: tuple[str, ...] = ()  # owners or repositories, as patterns in lower case
    deny: tuple[str, ...] = ()
    served_elsewhere: tuple[str, ...] = ()  # patterns of labels
    max_per_owner: int | None = None  # jobs at once
    max_per_repo: int | None = None
    server: str = ""  # forges with the same one give a job the same id
    digest: str = ""  # of its table in the config; see `config_changes`
    # These are the adapter's traits, which `ForgeTraits` describes.
    exit_allowance: float = inf
    notice_allowance: float = 0.0
    deaf_after: float = inf
    may_lose_jobs: bool = False
    advertises: bool = False
    cordon_deletes: bool = False
    closes_when_busy: bool = False

    @property
    def screens_jobs(self) -> bool:
        """Whether a list or a quota can keep one of its jobs from being demand."""
        caps = self.max_per_owner is not None or self.max_per_repo is not None
        return caps or bool(self.allow or self.deny)


@dataclass(frozen=True, slots=True)
class ProviderSpec:
    name: str
    max_machines: int | None = None
    horizon: float = 300.0  # by then a created machine can be read, or there is none
    list_interval: float = 30.0
    can_suspend: bool = False
    billing_period: float = 0.0  # a started period is paid in full
    can_rebuild: bool = False
    create_rate: Rate | None = None
    reads_lag: bool = True
    site: Site = field(default_factory=dict)  # as far as it is known
    moved_from: str = ""  # a value of its recorded site that it may leave despite its machines
    digest: str = ""  # of its table in the config; see `config_changes`
    # Without these two, a provider on one host whose pools have shapes is capped at what that has.
    max_cpus: float | None = None
    max_ram: float | None = None  # in GB
    shape_keys: tuple[str, ...] = ()  # those that it can honour
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)  # by pool, those read so far
    catalog_error: str = ""  # why the last read of one failed


@dataclass(frozen=True, slots=True)
class Source:
    """A provider as one pool uses it."""

    provider: str
    weight: int = 1
    price: float = 0.0  # of one machine for an hour
    template: str = ""  # a digest of what goes into a machine; a change replaces idle ones
    guard: str = ""  # a digest of the part of that which limits what jobs may do
    free: bool = False  # its price is stated as 0, and not left out
    cpu_price: float = 0.0  # for each CPU, on top of `price`
    ram_price: float = 0.0  # and for each GB

    def price_of(self, size: Size | None, shaped: bool = True) -> float:
        """Return what a machine costs: by its provider's API, or else by the config.

        A price in the config wins for a machine with no shape, since it was written for that size.
        """
        if size is None:
            return self.price
        stated = self.cpu_price or self.ram_price or self.free or (self.price and not shaped)
        if size.price is not None and not stated:
            return size.price
        return self.price + self.cpu_price * size.cpu + self.ram_price * size.ram


@dataclass(frozen=True, slots=True)
class PoolSpec:
    name: str
    sources: tuple[Source, ...] = ()
    # By forge, the labels that its runners have. A job fits when its labels are among them.
    offers: Mapping[str, Labels] = field(default_factory=dict)
    max_machines: int = 10
    slots: int = 1
    max_uses: int = 1  # 0: no limit
    calls_home: bool = True
    strategy: Literal["ordered", "spread"] = "ordered"
    warm: WarmSpec = WarmSpec()
    grace: float = 300.0
    idle_confirmation: float = 30.0
    agentless_confirmation: float = AGENTLESS_CONFIRMATION  # the same where no guest reports
    max_job_time: float = 21600.0
    boot_timeout: float = 600.0
    max_age: float = inf
    daily_budget: float = inf
    create_rate: Rate | None = None
    acquire_timeout: float = 900.0
    failure_threshold: int = 3
    heartbeat: bool = False
    reservation_throttling: bool = False
    delete_on_shutdown: bool = False
    keep_failed: float = 0.0  # how long a failed machine is kept for inspection
    max_kept: int = 3
    own_timeouts: bool = False  # a job that its forge still runs may pass `max_job_time`
    fenced: frozenset[str] = frozenset()  # forges where each runner serves one repository
    repos: tuple[str, ...] = ()  # the only ones that those may serve, as patterns in lower case
    dedicates: bool = False  # a machine serves only the repository that first uses it
    digest: str = ""  # of its table in the config; see `config_changes`
    shapes: ShapeRules | None = None
    labels: tuple[str, ...] = ()  # that a caller's shape may begin with
    # For forges that must know each label beforehand: by shape label, then as in `offers`.
    menu_offers: Mapping[str, Mapping[str, Labels]] = field(default_factory=dict)
    grow_on_oom: bool = False
    shares_engine: bool = False  # its jobs' containers are on the engine that makes its machines

    @property
    def lease_time_limit(self) -> float:
        """The longest that a job or a caller may hold one of its slots."""
        return MAX_OWN_TIMEOUT if self.own_timeouts else self.max_job_time

    @property
    def slots_per_machine(self) -> int:
        """How many leases a new machine can hold at once."""
        return min(self.slots, self.max_uses or self.slots)


@dataclass(frozen=True, slots=True)
class Spec:
    forges: Mapping[str, ForgeSpec]
    providers: Mapping[str, ProviderSpec]
    pools: Mapping[str, PoolSpec]
    name: str = ""  # server.name, which a reload does not put into force
    forge_sites: Mapping[str, Site] = field(default_factory=dict)
