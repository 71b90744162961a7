"""Draw a scenario from a seed: its forges, providers, pools, workload and faults."""

from dataclasses import dataclass, field, replace
from math import inf

from hostler.core.reports import Origin
from hostler.core.sizes import Catalog
from hostler.core.spec import (
    ForgeSpec,
    Labels,
    PoolSpec,
    ProviderSpec,
    Rate,
    Source,
    Spec,
    WarmRule,
    WarmSpec,
)
from hostler.sim.model.faults import FAULTS, Dice
from hostler.sim.model.forge_profiles import PROFILES, ForgeProfile

PREFIX = "hostler-abc123"  # of the installation's ids
MIN_JOBS = 50
MAX_FAULT_RATE = 0.8  # however far faults are scaled, so that something gets through
OFFERS = (("linux",), ("linux",), ("linux", "big"), ("linux", "gpu"), ("arm",))
FOREIGN_LABELS = frozenset({"hosted"})
REPOS = ("acme/app", "acme/app", "acme/lib", "Beta/Site")
BAD_IMAGE = "!"  # ends the template of machines that never boot
SHUT_OUT = "mallory/miner"  # by every allow list and every deny list


@dataclass(frozen=True, slots=True)
class Shifts:
    """A timetable whose rule is in force for every other `length` of the wall clock."""

    rule: WarmRule
    length: float

    def rule_at(self, wall: float) -> tuple[WarmRule | None, float]:
        shift = wall // self.length
        return (self.rule if shift % 2 else None), (shift + 1) * self.length


@dataclass(frozen=True, slots=True)
class Work:
    """A job that recurs under one name, and fails on a machine with too little memory."""

    name: str
    run: str
    origin: Origin
    ram: float


@dataclass(frozen=True, slots=True)
class Arrival:
    at: float
    forge: str
    labels: Labels
    duration: float
    repo: str
    work: Work | None = None
    then: tuple["Arrival", ...] = ()  # the jobs of its run that wait for it


@dataclass(frozen=True, slots=True)
class Scenario:
    spec: Spec
    profiles: dict[str, ForgeProfile]
    jobs: list[Arrival]
    callers: list[tuple[int, str]] = field(default_factory=list)  # when, and in which pool
    faults: dict[str, float] = field(default_factory=dict)
    calm_at: float = 0.0  # when the faults stop
    # Most worlds are quick, which keeps polls few. At a pace of 10, times are near the defaults.
    pace: int = 1
    midnight_at: float = 43200.0  # when budgets start afresh
    shaped: bool = False
    staged: bool = False
    caller_shapes: dict[int, str] = field(default_factory=dict)  # labels, by position in `callers`

    def catalog(self, provider: str) -> Catalog | None:
        """Return what a provider really makes, whether or not hostler has read that."""
        return next(iter(self.spec.providers[provider].catalogs.values()), None)


def draw(dice: Dice, faults: float) -> Scenario:
    """Return a scenario. `faults` multiplies the chance of each fault."""
    pace = dice.pick((1, 1, 1, 3, 10))
    profiles = {f"f{n}": dice.pick(PROFILES) for n in range(dice.pick((1, 1, 2)))}
    forges = {name: _forge(dice, name, profiles[name], pace) for name in profiles}
    providers = {f"p{n}": _provider(dice, f"p{n}", pace) for n in range(dice.pick((1, 1, 2)))}
    spec = Spec(forges, providers, {})
    names = ("red", "green", "blue")[: dice.pick((1, 1, 2, 2, 3))]
    spec = replace(spec, pools={name: _pool(dice, name, spec, profiles, pace) for name in names})
    span = dice.pick((150, 300, 500)) * pace
    callers = [
        (dice.between(0, span // 2), pool.name)
        for pool in spec.pools.values()
        if pool.calls_home and dice.chance(0.3)
        for _ in range(dice.between(4, 14))
    ]
    # Leaving most faults out of each world lets the rest reach deeper.
    share = dice.pick((0.0, 0.1, 0.2, 0.3, 0.3, 0.5, 0.5, 0.7, 1.0))
    rates = {
        fault: min(MAX_FAULT_RATE, faults * rate * dice.pick((0.5, 1, 1, 2)))
        for fault, rate in FAULTS.items()
        if dice.chance(share)
    }
    jobs = _workload(dice, spec, profiles, span, pace)
    calm_at = span + dice.pick((30, 100, 250)) * pace
    midnight_at = dice.between(1, 2 * calm_at)
    drawn = Scenario(
        spec, profiles, jobs, callers, rates if faults else {}, calm_at, pace, midnight_at
    )
    return crowded(drawn, dice.between(2, 6)) if len(names) > 1 and dice.chance(0.15) else drawn


def crowded(scenario: Scenario, cap: int) -> Scenario:
    """Return the scenario with all its pools on one provider, whose cap is all that limits them."""
    spec = scenario.spec
    name = next(iter(spec.providers))
    pools = {
        n: replace(p, sources=(replace(p.sources[0], provider=name),), max_machines=20)
        for n, p in spec.pools.items()
    }
    providers = {name: replace(spec.providers[name], max_machines=cap)}
    return replace(scenario, spec=Spec(spec.forges, providers, pools))


def _forge(dice: Dice, name: str, profile: ForgeProfile, pace: int) -> ForgeSpec:
    screens = profile.webhooks != "counts" and dice.chance(0.2)  # a count names no repository
    return ForgeSpec(
        name,
        poll=dice.pick((10, 20, 30)) * pace,
        settle=dice.pick((3, 10)) * pace,
        sweep_interval=dice.pick((60, 120)) * pace,
        recheck_after=dice.pick((30, 60)) * pace,
        max_runners=dice.between(4, 12) if dice.chance(0.1) else None,
        reruns=dice.pick((0, 0, 1)),
        allow=("acme", "beta/*") if screens and dice.chance(0.3) else (),
        deny=("mallory",) if screens and dice.chance(0.4) else (),
        max_per_owner=dice.between(3, 8) if screens and dice.chance(0.5) else None,
        max_per_repo=dice.between(2, 6) if screens and dice.chance(0.5) else None,
        exit_allowance=dice.pick((inf, 1)) if profile.cordon == "label" else inf,
        notice_allowance=0 if profile.cordon == "label" else 10 * pace,
        deaf_after=dice.pick((inf, 12 * pace)) if profile.reuses_ids else inf,
        may_lose_jobs=profile.loses_jobs,
        advertises=profile.advertises,
        cordon_deletes=profile.cordon == "deregister",
        closes_when_busy=profile.cordon == "pause",
    )


def _provider(dice: Dice, name: str, pace: int) -> ProviderSpec:
    spec = ProviderSpec(
        name,
        max_machines=dice.between(4, 16) if dice.chance(0.3) else None,
        horizon=dice.pick((20, 60)) * pace,
        list_interval=dice.pick((20, 45)) * pace,
        can_suspend=dice.chance(0.4),
        billing_period=dice.pick((0, 0, 0, 60)) * pace,
        create_rate=_rate(dice, pace),
    )
    # The quickest ones are like a container engine, which reads its own writes.
    lags = spec.horizon + spec.list_interval > 40 * pace
    return replace(spec, reads_lag=lags, can_rebuild=lags and bool(spec.billing_period))


def _rate(dice: Dice, pace: int) -> Rate | None:
    return Rate(dice.pick((0.3, 1.0)) / pace, dice.between(1, 5)) if dice.chance(0.08) else None


def _pool(
    dice: Dice, name: str, spec: Spec, profiles: dict[str, ForgeProfile], pace: int
) -> PoolSpec:
    calls_home = dice.chance(0.7)
    labels = frozenset(dice.pick(OFFERS))
    forges = [forge for forge in spec.forges if dice.chance(0.8)] or [dice.pick(list(spec.forges))]
    providers = [p for p in spec.providers if dice.chance(0.6)] or [dice.pick(list(spec.providers))]
    return PoolSpec(
        name,
        sources=tuple(
            Source(p, dice.between(1, 3), dice.pick((0.0, 1.0)), "t0") for p in providers
        ),
        # A scale set's jobs are its own pool's alone.
        offers={
            f: frozenset({name}) if profiles[f].webhooks == "counts" else labels for f in forges
        },
        max_machines=dice.pick((2, 4, 8, 12, 20, 40)),
        slots=dice.pick((1, 1, 2, 4)) if calls_home else 1,
        max_uses=dice.pick((1, 1, 3, 8, 0)) if calls_home else 1,
        calls_home=calls_home,
        strategy="spread" if dice.chance(0.3) else "ordered",
        warm=_warm(dice, calls_home, pace),
        grace=dice.pick((15, 30)) * pace,
        idle_confirmation=dice.pick((5, 15)) * pace,
        agentless_confirmation=dice.pick((40, 90)) * pace,
        max_job_time=dice.pick((300, 500)) * pace,
        boot_timeout=dice.pick((45, 90)) * pace,
        max_age=150 * pace if dice.chance(0.1) else inf,
        create_rate=_rate(dice, pace),
        acquire_timeout=dice.pick((60, 300)) * pace,
        failure_threshold=dice.between(1, 3),
        heartbeat=dice.chance(0.3),
        reservation_throttling=dice.chance(0.3),
        daily_budget=dice.pick((100, 500)) * pace / 3600 if dice.chance(0.1) else inf,
        delete_on_shutdown=dice.chance(0.3),
        keep_failed=dice.pick((30, 200)) * pace if dice.chance(0.2) else 0.0,
        max_kept=dice.between(1, 3),
    )


def _warm(dice: Dice, calls_home: bool, pace: int) -> WarmSpec:
    rule = WarmRule(
        min_idle=dice.pick((0, 0, 0, 1, 3)),
        idle_time=dice.pick((0, 10, 40)) * pace,
        scale_factor=0.5 if dice.chance(0.1) else 0.0,
        scale_factor_limit=dice.pick((0, 3)),
        remove_first="newest" if dice.chance(0.3) else "oldest",
    )
    shift = replace(rule, min_idle=dice.between(0, 5), name="shift")
    return WarmSpec(
        rule,
        Shifts(shift, dice.pick((40, 100)) * pace) if dice.chance(0.25) else None,
        listening=calls_home and dice.chance(0.25),
        min_suspended=dice.between(1, 2) if calls_home and dice.chance(0.15) else 0,
        wait_cost=dice.pick((1.0, 20.0)) if dice.chance(0.06) else 0.0,
    )


def _workload(
    dice: Dice, spec: Spec, profiles: dict[str, ForgeProfile], span: int, pace: int
) -> list[Arrival]:
    """Return bursts and single jobs that some pool fits, and a few that none does."""
    asks = [
        (forge, labels)
        for pool in spec.pools.values()
        for forge, offer in pool.offers.items()
        for labels in (offer, *(frozenset({label}) for label in sorted(offer)))
    ]
    largest = dice.pick((4, 12, 30))
    jobs: list[Arrival] = []
    while len(jobs) < MIN_JOBS:
        at, (forge, labels) = dice.between(0, span), dice.pick(asks)
        usual, repo = dice.pick((2, 10, 30, 100 if dice.chance(0.4) else 20)), dice.pick(REPOS)
        for _ in range(min(dice.between(1, largest), MIN_JOBS - len(jobs))):
            jobs.append(Arrival(at, forge, labels, usual * dice.pick((1, 1, 2)) * pace, repo))
    jobs += [
        Arrival(dice.between(0, span), forge, FOREIGN_LABELS, pace, REPOS[0])
        for forge in spec.forges
        if profiles[forge].webhooks != "counts" and dice.chance(0.3)
    ]
    jobs += [
        replace(job, at=dice.between(0, span), repo=SHUT_OUT)
        for job in jobs[::12]
        if shut_out(spec.forges[job.forge], SHUT_OUT)
    ]
    return jobs


def shut_out(forge: ForgeSpec, repo: str) -> bool:
    return repo == SHUT_OUT and bool(forge.allow or forge.deny)


def changed(dice: Dice, spec: Spec, first: Spec) -> Spec:
    """The config after one edit by an operator."""
    pools, providers = dict(spec.pools), dict(spec.providers)
    name = dice.pick(list(first.pools))
    pool = pools.get(name)
    edit = dice.pick(("cap", "cap", "warm", "warm", "image", "size", "labels", "drop", "provider"))
    if pool is None:
        pools[name] = first.pools[name]
    elif edit == "cap":
        pools[name] = replace(pool, max_machines=dice.between(0, 10))
    elif edit == "warm":
        rule = replace(pool.warm.rule, min_idle=dice.pick((0, 0, 1, 4)))
        pools[name] = replace(pool, warm=replace(pool.warm, rule=rule))
    elif edit == "image":
        sources = tuple(replace(s, template=s.template + "'") for s in pool.sources)
        pools[name] = replace(pool, sources=sources)
    elif edit == "size" and pool.calls_home:
        pools[name] = replace(pool, slots=dice.between(1, 3), max_uses=dice.between(0, 3))
    elif edit == "labels":
        offers = {f: frozenset({"other"}) for f in pool.offers if dice.chance(0.7)}
        pools[name] = replace(pool, offers=offers, menu_offers={})
    elif edit == "drop":
        del pools[name]
    else:
        provider = providers[pool.sources[0].provider]
        providers[provider.name] = replace(provider, max_machines=dice.between(1, 12))
    return Spec(spec.forges, providers, pools)


def with_bad_image(spec: Spec, name: str) -> Spec:
    pool = spec.pools[name]
    sources = tuple(replace(s, template=s.template + BAD_IMAGE) for s in pool.sources)
    return replace(spec, pools={**spec.pools, name: replace(pool, sources=sources)})


def funded(spec: Spec) -> Spec:
    """The config with no budget, so that no job has to wait for tomorrow."""
    pools = {name: replace(pool, daily_budget=inf) for name, pool in spec.pools.items()}
    return replace(spec, pools=pools)


def cooled(spec: Spec) -> Spec:
    """The config with nothing kept warm, so that everything must go."""
    pools = {}
    for name, pool in spec.pools.items():
        rule = WarmRule(idle_time=pool.warm.rule.idle_time)
        pools[name] = replace(pool, warm=WarmSpec(rule, listening=pool.warm.listening))
    return replace(spec, pools=pools)
