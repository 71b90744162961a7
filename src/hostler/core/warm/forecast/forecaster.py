"""One pool's forecast: the announced jobs and the background together, as a number
of spare slots.
"""

from dataclasses import replace
from math import ceil, inf
from statistics import median
from typing import Any, NamedTuple, Protocol

from hostler.core.model.state import WarmLevel
from hostler.core.warm.forecast import odds, run_shares
from hostler.core.warm.forecast.background import Background
from hostler.core.warm.forecast.odds import Chances, Prices
from hostler.core.warm.forecast.stages import Outlook

FIRST_LEADS = {"boot": 60.0, "resume": 20.0}  # until one has been timed
LEADS_KEPT = 15
MIN_LEAD = 1.0
STEPS_A_LEAD = 12
MIN_STEP = 0.25
DELETE_TIME = 10.0


class Announcer(Protocol):
    """Whatever announces jobs: a run under way, its blocked jobs, or a workflow's schedule."""

    def outlook(self, pool: str, lead: float, now: float) -> Outlook:
        """Return what it may still queue for the pool."""

    def jobs_so_far(self, pool: str) -> int:
        """Count the jobs that its run has had in the pool."""

    def reason(self, often: str, jobs: str) -> str:
        """Say that it will queue those jobs, "usually" or "sometimes"."""


Near = dict[Announcer, list[Chances]]  # those that may queue jobs within the horizons


class CostParameters(NamedTuple):
    """What waiting and spare slots cost in this pool."""

    wait_cost: float  # in seconds of one idle slot
    run_weight: float
    most: int  # slots
    most_a_run: int  # that the forges' limits let one run use
    linger: float  # how long an unwanted spare takes to go
    billing_period: float
    suspended: int  # slots in that tier


class Forecaster:
    def __init__(self, pool: str, costs: CostParameters, now: float) -> None:
        self.pool, self.costs = pool, costs
        self.background = Background(now)
        self.run_sizes = run_shares.RunSizes()
        self.timings: dict[str, list[float]] = {kind: [] for kind in FIRST_LEADS}
        self.leads = dict(FIRST_LEADS)
        self.watching: dict[Announcer, None] = {}  # those that may yet queue a job for it
        self.due = self._explained_at = -inf
        self._explained_by: Announcer | None = None
        self._level = WarmLevel()

    @property
    def step(self) -> float:
        """The shortest time between two forecasts."""
        return max(MIN_STEP, ceil(self.leads["boot"]) / STEPS_A_LEAD)

    def time(self, kind: str, *seconds: float) -> None:
        """Record boot or resume times. The median of the recent ones is the lead."""
        timings = self.timings[kind] = [*self.timings[kind], *seconds][-LEADS_KEPT:]
        if timings:
            self.leads[kind] = max(MIN_LEAD, float(f"{median(timings):.2g}"))

    def dump(self) -> dict[str, Any]:
        sizes = [self.run_sizes.jobs, self.run_sizes.runs_a_job]
        return {"timings": self.timings.copy(), "run_sizes": sizes, **self.background.dump()}

    def load(self, dumped: dict[str, Any]) -> None:
        self.background.load(dumped)
        self.run_sizes = run_shares.RunSizes(*dumped.get("run_sizes", ()))
        for kind, seconds in dumped["timings"].items():
            self.time(kind, *seconds)

    def look_again(self, at: float) -> None:
        """Forecast again by the first step after `at`. One forecast then serves many runs."""
        if at < self.due:
            self.due = min(self.due, ceil(at / self.step - 1e-3) * self.step)

    def level(self, now: float) -> WarmLevel:
        """Return the warm level. It stays the same until its `wake_at`, or until `due` moves."""
        if now >= self.due:
            self.due = inf
            self._level = self._decide(now)
        if self._level.wake_at != self.due:
            self._level = replace(self._level, wake_at=self.due)
        return self._level

    def _decide(self, now: float) -> WarmLevel:
        create, keep, near = self._levels(now, self.leads["boot"])
        if tier := self.costs.suspended:
            # The suspended tier stands in for as many spares, and is woken just in time.
            to_wake, awake, _ = self._levels(now, self.leads["resume"])
            create, keep = max(to_wake, create - tier), max(awake, keep - tier)
        reason = self._level.reason
        if not keep:
            reason = "no job is likely enough to come soon"
        elif (
            create != self._level.create
            or now >= self._explained_at + self.leads["boot"]
            or not self._level.keep
            or (self._explained_by is not None and self._explained_by not in near)
        ):
            reason, self._explained_at = self._reason(near, now), now
        return WarmLevel(create, keep, 0.0, False, self.due, reason)

    def _levels(self, now: float, lead: float) -> tuple[int, int, Near]:
        """Return the spares to create and to keep for this lead, and the runs that count."""
        costs, step, period = self.costs, self.step, self.costs.billing_period
        prices = Prices(
            costs.wait_cost, lead, lead + DELETE_TIME + costs.linger, period,
            self.background.jobs_within(now, period) if period else 0.0,
        )  # fmt: skip
        dearest = prices._replace(wait=prices.wait * self.run_sizes.weight(1.0, costs.run_weight))
        unannounced, shares, due = self.background.expected(now, dearest, step)
        tails, near = [], {}
        for run in list(self.watching):
            outlook = run.outlook(self.pool, lead, now)
            if now >= outlook.good_until:
                outlook.refresh(now, prices, step)
            if outlook.good_until == inf and lead >= self.leads["boot"]:
                del self.watching[run]
            elif outlook.chances:
                near[run] = outlook.chances
            due = min(due, outlook.good_until)
        self.look_again(max(due, now + step / 2))
        if costs.most_a_run < costs.most:
            near = {run: [odds.up_to(costs.most_a_run, c) for c in near[run]] for run in near}
        for i, tail in enumerate(unannounced):
            announced = [chances[i] for chances in near.values() if len(chances[i]) > 1]
            tails.append(odds.total(tail, announced, costs.most, prices.negligible))
        in_waves = run_shares.of_waves(
            (chances[-1], run.jobs_so_far(self.pool)) for run, chances in near.items()
        )
        count = max(map(len, tails))
        shares = run_shares.of_spares(tails[1], unannounced[1], shares, in_waves, count)
        weights = [self.run_sizes.weight(share, costs.run_weight) for share in shares]
        return *odds.levels(tails, prices, weights), near

    def _reason(self, near: Near, now: float) -> str:
        """Say in words what the spares are mainly for."""
        lead, self._explained_by = self.leads["boot"], None
        expected = {run: odds.mean(chances[-1]) for run, chances in near.items()}
        unannounced = self.background.jobs_within(now, odds.HORIZONS[-1] * lead)
        if sum(expected.values()) <= unannounced:
            hourly = unannounced * 3600 / (odds.HORIZONS[-1] * lead)
            rate = f"about {hourly:.{0 if hourly >= 10 else 1}f} jobs an hour"
            if self.background.is_elevated(now):
                return f"after the latest jobs, {rate} are likely"
            return f"{rate} usually come at this time"
        run = self._explained_by = max(expected, key=expected.__getitem__)
        chances = {count: chance for count, chance in near[run][-1].items() if count}
        count = max(chances, key=lambda count: count * chances[count])
        often = "usually" if sum(chances.values()) >= 0.5 else "sometimes"
        reason = run.reason(often, f"{count} job{'s' * (count > 1)}")
        if others := sum(jobs >= 0.5 for other, jobs in expected.items() if other is not run):
            reason += f", and {others} more run{'s' * (others > 1)} may too"
        return reason
