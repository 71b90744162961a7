"""The forecast's interface to the core: what it is told, what it answers, and what of
it is stored.
"""

from collections.abc import Iterable
from math import inf

from hostler.core import fences
from hostler.core.accounting import subpools
from hostler.core.model.records import Job, Machine, MachineState
from hostler.core.model.state import PoolState, State, WarmLevel
from hostler.core.reports import JobState
from hostler.core.shapes import subpool_name
from hostler.core.spec import ForgeSpec, PoolSpec, Spec
from hostler.core.warm import announced, shape_demand
from hostler.core.warm.forecast import runs
from hostler.core.warm.forecast.background import TOGETHER
from hostler.core.warm.forecast.forecaster import Announcer, CostParameters, Forecaster
from hostler.core.warm.forecast.runs import Run, Runs

MAX_SPARES = 1000
SAVE_EVERY = 600.0  # while jobs come
SAVE_AT_LEAST_EVERY = 6 * 3600.0
FIRST_READS = 30.0  # a job found running so soon after a start may be hours old


class ForecastState:
    """The forecasters of all pools, and the runs that they share. Each config gets a new one."""

    def __init__(self, state: State, old: "ForecastState | None") -> None:
        self.spec = spec = state.spec
        self.pools: dict[str, Forecaster] = {}
        self.saved_at: dict[str, float] = {}
        self.naming: dict[str, None] = {}  # forges whose counts come with the jobs' names
        self.by_forge: dict[str, list[Forecaster]] = {forge: [] for forge in spec.forges}
        self._shaped = [pool for pool in spec.pools.values() if pool.shapes]
        for name, pool in state.pools.items():
            if pool.spec.warm.wait_cost and (
                not pool.shape or shape_demand.is_followed(state, pool)
            ):
                self.add(state, pool.spec, old.pools.get(name) if old else None)
        # The plainest pool that fits a job is the one that matching prefers.
        self._offers = {
            forge: sorted(
                ((pool.spec.offers[forge], pool.spec) for pool in state.forges[forge].declared),
                key=lambda offer: (len(offer[0]), offer[1].name not in self.pools),
            )
            for forge in spec.forges
        }
        memos = (memo for key, memo in state.memos.items() if key.startswith(runs.MEMO))
        self.runs = Runs(memos if self.pools else (), self.pool_for)
        self.runs.tidy(state.now)
        announcers: list[tuple[str, Announcer]] = [(r.forge, r) for r in self.runs.open.values()]
        announcers += [(key[0], each) for key, each in self.runs.recurrences.items()]
        for live, job in announced.blocked_runs(state) if self.pools else ():
            if (run := self.runs.find(job)) and (new_jobs := self.runs.note_blocked(run, live)):
                state.save(run.memo)
                announcers.append((run.forge, new_jobs))
        for forge, announcer in announcers:
            for forecaster in self.by_forge.get(forge, ()):
                forecaster.watching[announcer] = None

    def add(self, state: State, pool: PoolSpec, old: Forecaster | None = None) -> Forecaster:
        forecaster = self.pools[pool.name] = _forecaster(state, pool, old)
        for forge in pool.offers:
            self.by_forge[forge].append(forecaster)
        return forecaster

    def pool_for(self, forge: str, repo: str, labels: Iterable[str]) -> str:
        """Return the pool that would get such a job, if it has a forecast."""

        def serves(pool: PoolSpec) -> bool:
            return not repo or fences.serves(pool, forge, repo)

        for offer, pool in self._offers.get(forge, ()):
            if offer.issuperset(labels) and serves(pool):
                return pool.name if pool.name in self.pools else ""
        shaped = (pool.name for pool in self._shaped if serves(pool))
        names = (subpool_name(pool, subpools.key_of(frozenset(labels))) for pool in shaped)
        return next((name for name in names if name in self.pools), "")


def _forecaster(state: State, pool: PoolSpec, old: Forecaster | None) -> Forecaster:
    forecaster = Forecaster(pool.name, _cost_parameters(state.spec, pool), state.now)
    if old is not None:
        forecaster.load(old.dump())
    elif memo := state.memos.get(f"forecast/{pool.name}"):
        forecaster.load(memo.value)
    return forecaster


def _cost_parameters(spec: Spec, pool: PoolSpec) -> CostParameters:
    providers = [spec.providers[source.provider] for source in pool.sources]
    slots, linger = pool.slots_per_machine, 0.0
    if pool.offers and (pool.warm.listening or not pool.calls_home):  # a runner must be retired
        linger = max(pool.grace, pool.idle_confirmation)
        linger += 0.0 if pool.calls_home else pool.agentless_confirmation
    suspends = any(provider.can_suspend for provider in providers)
    most = min(MAX_SPARES, pool.max_machines * slots)
    of_runs = (_most_at_once(spec.forges[forge], most) for forge in pool.offers)
    return CostParameters(
        wait_cost=pool.warm.wait_cost * slots,
        run_weight=pool.warm.run_weight,
        most=most,
        most_a_run=max(of_runs, default=most),
        linger=linger,
        billing_period=max((provider.billing_period for provider in providers), default=0.0),
        suspended=pool.warm.min_suspended * slots * suspends,
    )


def _most_at_once(forge: ForgeSpec, most: int) -> int:
    """Return how many jobs of one run may have a runner at once."""
    caps = most, forge.max_runners, forge.max_per_owner, forge.max_per_repo
    return min(cap for cap in caps if cap is not None)


def _forecast(state: State) -> ForecastState:
    forecast: ForecastState | None = state.forecast
    if forecast is None or forecast.spec is not state.spec:
        forecast = state.forecast = ForecastState(state, forecast)
    return forecast


def _forecaster_of(state: State, pool: PoolState) -> Forecaster | None:
    """Return a pool's forecaster. A subpool has one while its shape is among the recent ones."""
    forecast = _forecast(state)
    if pool.shape and not shape_demand.is_followed(state, pool):
        forget(state, pool)
        return None
    return forecast.pools.get(pool.spec.name) or forecast.add(state, pool.spec)


def forget(state: State, subpool: PoolState) -> None:
    """Drop a subpool's forecaster, with what it has learned."""
    forecast, name = _forecast(state), subpool.spec.name
    if forecaster := forecast.pools.pop(name, None):
        forecast.saved_at.pop(name, None)
        for forge in subpool.spec.offers:
            forecast.by_forge[forge].remove(forecaster)
    state.forget(f"forecast/{name}")


def level(state: State, pool: PoolState) -> WarmLevel | None:
    """Return the forecast's warm level for a pool, and store what it has learned now and then."""
    forecast, name, now = _forecast(state), pool.spec.name, state.now
    if (forecaster := _forecaster_of(state, pool)) is None:
        return None
    forecaster.background.offset = state.wall_offset
    answer = forecaster.level(now)
    saved_at = forecast.saved_at.get(name, -inf)
    events = forecaster.background.arrived >= saved_at
    gap = 0.0 if state.stopping else SAVE_EVERY if events else SAVE_AT_LEAST_EVERY
    if now > saved_at + gap:
        forecast.saved_at[name] = now
        memo = state.memo(f"forecast/{name}", None)
        memo.value = forecaster.dump()
        state.save(memo)
    return answer


def job_moved(state: State, job: Job) -> None:
    """Learn from a job that is blocked, has been queued, has started or has ended."""
    forecast = _forecast(state)
    if not forecast.by_forge.get(job.forge) or (job.refusal and job.blocked_by is None):
        return
    if job.duplicate_of:
        return
    if job.counted:
        forecast.naming[job.forge] = None
    elif job.anonymous and job.forge in forecast.naming:
        return
    if job.state is JobState.QUEUED:
        for pool in job.queue.fits[:1] if job.queue else ():
            if pool.shape and pool.spec.warm.wait_cost:
                _forecaster_of(state, pool)
        _job_came(state, forecast, job)
    elif job.state is JobState.RUNNING:
        # It was queued and taken between two reads.
        if job.queued_at is None and state.now > state.started_at + FIRST_READS:
            _job_came(state, forecast, job)
        run = forecast.runs.find(job) if job.run else None
        if run is not None and forecast.runs.start(run, job, state.now):
            _run_moved(state, forecast, run)
    elif job.state is JobState.DONE:
        _job_ended(state, forecast, job)
    if job.run and (run := forecast.runs.find(job)):
        _hints_came(state, forecast, run, job)


def _hints_came(state: State, forecast: ForecastState, run: Run, job: Job) -> None:
    """Take what the forge tells of later jobs: the run's blocked ones, and its schedule."""
    history, live = forecast.runs, announced.run_of(state, job)
    if live and live.blocked and (new_jobs := history.note_blocked(run, live)):
        state.save(run.memo)
        _watch(state, forecast, run, new_jobs, steps=0)
    if job.scheduled and "scheduled" not in run.memo.value:
        history.mark_scheduled(run, job)
        state.save(run.memo)
        _watch(state, forecast, run, history.recurrences[run.series], steps=1)


def _job_came(state: State, forecast: ForecastState, job: Job) -> None:
    history, now = forecast.runs, state.now
    history.tidy(now)
    for dropped in history.make_room():
        state.forget(dropped.memo.id)
    run = None
    if job.run:
        run = history.find(job) or history.begin(job)
        if run.waits_for(job):
            return
        if len(run.entries) < runs.MAX_RUN_SIZE:
            history.queue(run, job, now)
            _run_moved(state, forecast, run)
            recurrence = history.recurrences.get(run.series)
            if recurrence and recurrence.is_expected:
                _watch(state, forecast, run, recurrence, steps=1)
    if forecaster := forecast.pools.get(forecast.pool_for(job.forge, job.repo, job.labels)):
        forecaster.run_sizes.count(run is None or run.jobs_so_far(forecaster.pool) == 1)
        cause = _cause(run, forecaster, now) if run else None
        if cause is None:
            _unannounced(state, forecaster, run)
        else:
            forecaster.background.bursts.count(now, cause, run)


def _cause(run: Run, forecaster: Forecaster, now: float) -> float | None:
    """Return since when the job that the run has just queued was to be expected, if it was.

    A run's jobs may come over some seconds. They are still one arrival of the background.
    """
    lead, arrived = forecaster.leads["boot"], run.unannounced_at.get(forecaster.pool, -inf)
    if now < arrived + lead:
        return arrived
    if run.on_schedule and now < run.began + lead:
        return -inf
    is_followed = len(run.entries) < runs.MAX_RUN_SIZE
    return run.began if run.familiar and is_followed and now - run.began >= TOGETHER else None


def _job_ended(state: State, forecast: ForecastState, job: Job) -> None:
    run = forecast.runs.find(job) if job.run else None
    if run is not None and run.waits_for(job):
        forecast.runs.end(run, job, state.now)
        _run_moved(state, forecast, run)


def _run_moved(state: State, forecast: ForecastState, run: Run) -> None:
    state.memos[run.memo.id] = run.memo
    state.save(run.memo)
    stage = run.stages[-1]
    if state.now in (stage.began, stage.started):
        _watch(state, forecast, run, run, steps=0 if stage.began == state.now else 1)


def _watch(state: State, forecast: ForecastState, run: Run, news: Announcer, steps: int) -> None:
    """Have the pools of the run's forge look at what it announces."""
    for forecaster in forecast.by_forge[run.forge]:
        forecaster.watching[news] = None
        _look(state, forecaster, steps)


def _unannounced(state: State, forecaster: Forecaster, run: Run | None) -> None:
    """Count an arrival that no run had announced."""
    if run is not None:
        run.unannounced_at[forecaster.pool] = state.now
    forecaster.background.offset = state.wall_offset
    forecaster.background.arrive(state.now, forecaster.leads["boot"], run)
    _look(state, forecaster, steps=0)


def _look(state: State, forecaster: Forecaster, steps: int) -> None:
    """Have the pool's forecast worked out again, now or within so many of its steps."""
    if steps:
        forecaster.look_again(state.now + steps * forecaster.step)
    else:
        forecaster.due = -inf
    state.replan(state.pools[forecaster.pool])


def caller_came(state: State, pool: PoolState) -> None:
    """Count a caller's request as an arrival."""
    if pool.spec.warm.wait_cost and (forecaster := _forecaster_of(state, pool)):
        forecaster.run_sizes.count(is_first_of_its_run=True)
        _unannounced(state, forecaster, None)


def machine_ready(state: State, machine: Machine) -> None:
    """Learn how long a boot or a resume takes."""
    forecaster = _forecast(state).pools.get(machine.subpool)
    resumed = machine.state is MachineState.RESUMING
    began = machine.since if resumed else machine.created_at
    if forecaster is not None and began >= state.started_at:  # or our downtime would count
        forecaster.time("resume" if resumed else "boot", state.now - began)
