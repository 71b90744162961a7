"""A summary of the state, for `status` and the metrics.

Its field names are those of the API's JSON.
"""

from collections import Counter
from dataclasses import dataclass

from hostler.core.accounting import capacity
from hostler.core.model.records import MachineState, Problem, RunnerState
from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.queries import counts
from hostler.core.reports import JobState
from hostler.core.scaling import blockers


@dataclass(frozen=True, slots=True)
class PoolOverview:
    name: str
    mode: str
    max_machines: int
    existing: int  # machines
    machines: dict[str, int]  # by state
    queued: int  # callers, and jobs that fit it and have not started; one may fit several pools
    waiting: int  # leases with no slot yet
    reserved: int
    busy: int  # slots with a job or a caller
    listening: int  # runners
    supply: int  # free slots, ready or on their way
    idle: int  # ready machines with no lease
    headroom: int  # leases that it could open now
    warm_target: int
    warm_reason: str
    unserved: int  # jobs and callers with no machine on the way
    obstacle: str  # what keeps the pool from serving them, if anything does


@dataclass(frozen=True, slots=True)
class ForgeOverview:
    name: str
    queued: int
    unfit: int  # queued jobs that no pool fits
    held: int  # queued jobs that our runners were not given
    barred: int  # queued jobs that a list, or an owner's or repository's cap, keeps back
    running: int
    runners: int


@dataclass(frozen=True, slots=True)
class Overview:
    pools: list[PoolOverview]
    forges: list[ForgeOverview]
    problems: list[Problem]


def overview(state: State) -> Overview:
    listening = Counter(r.pool for r in state.runners.values() if r.state is RunnerState.LISTENING)
    queued, busy = counts.queued(state), counts.busy(state)
    kept_back = Counter({name: len(jobs) for name, jobs in counts.kept_back(state).items()})
    return Overview(
        [
            _pool(state, pool, queued[name], listening[name], busy[name], kept_back[name])
            for name, pool in state.pools.items()
            if pool.configured or (name and pool.machines)
        ],
        [_forge(forge) for forge in state.forges.values()],
        list(state.problems.values()),
    )


def _pool(
    state: State, pool: PoolState, queued: int, listening: int, busy: int, kept_back: int
) -> PoolOverview:
    states = Counter(machine.state for machine in pool.machines.values())
    return PoolOverview(
        name=pool.spec.name,
        mode=pool.mode.value,
        max_machines=pool.spec.max_machines,
        existing=capacity.existing(pool),
        machines={s.value: states[s] for s in MachineState if s is not MachineState.GONE},
        queued=queued,
        waiting=len(pool.waiting) + len(pool.pending_admission),
        reserved=pool.reserved,
        busy=busy,
        listening=listening,
        supply=pool.supply,
        idle=len(pool.idle),
        headroom=0 if pool.paused else max(0, capacity.headroom(state, pool)),
        warm_target=pool.level.create,
        warm_reason=pool.level.reason,
        unserved=blockers.unserved(state, pool) + kept_back,
        obstacle=blockers.sentence(blockers.of_pool(state, pool)),
    )


def _forge(forge: ForgeState) -> ForgeOverview:
    jobs = [job for job in forge.jobs.values() if not job.duplicate_of]
    return ForgeOverview(
        name=forge.spec.name,
        queued=sum(map(counts.is_queued, jobs)),
        unfit=sum(len(queue.jobs) for queue in forge.queues.values() if not queue.fits),
        held=sum(job.held_until is not None for job in forge.unassigned.values()),
        barred=sum(bool(job.refusal) for job in jobs),
        running=sum(job.state is JobState.RUNNING for job in jobs),
        runners=len(forge.runners),
    )
