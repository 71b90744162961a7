"""A summary of the state, for `status` and the metrics.

Its field names are those of the API's JSON.
"""

from collections import Counter
from dataclasses import dataclass

from hostler.core.accounting import capacity
from hostler.core.model.records import MachineState, Problem, RunnerState
from hostler.core.model.state import ForgeState, PoolState, State
from hostler.core.queries import counts, levels
from hostler.core.queries.forges import ForgeQueries
from hostler.core.reports import JobState
from hostler.core.scaling import blockers


@dataclass(frozen=True, slots=True)
class ShapeOverview:
    shape: str  # its runners' labels, and "+ram=GB" if `grow_on_oom` has raised its memory
    existing: int
    busy: int
    supply: int
    warm_target: int
    unserved: int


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
    idle_slots: int  # free on a ready machine, or with a runner that listens: the dashboard's idle
    spare: int  # `supply`, and runners that no job wants: what `warm_target` is a target for
    headroom: int  # leases that it could open now
    warm_target: int
    warm_reason: str
    unserved: int  # jobs and callers with no machine on the way
    obstacle: str  # what keeps the pool from serving them, if anything does
    shapes: list[ShapeOverview]  # those in use, which the counts above include


@dataclass(frozen=True, slots=True)
class ForgeOverview:
    name: str
    queued: int
    unfit: int  # queued jobs that no pool fits, and no other runner is known to serve
    elsewhere: int  # those that no pool fits, and other runners serve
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
    by_pool = levels.levels(state, 0)
    kept_back = Counter({name: len(jobs) for name, jobs in counts.kept_back(state).items()})
    return Overview(
        [
            _pool(state, pool, by_pool[name], listening[name], kept_back[name])
            for name, pool in state.pools.items()
            if not pool.shape
            and (pool.configured or (name and any(p.machines for p in pool.with_subpools)))
        ],
        [_forge(state, forge) for forge in state.forges.values()],
        list(state.problems.values()),
    )


def _pool(
    state: State, pool: PoolState, level: levels.Levels, listening: int, kept_back: int
) -> PoolOverview:
    parts = pool.with_subpools
    states = Counter(machine.state for part in parts for machine in part.machines.values())
    found = (blocker for part in parts for blocker in blockers.of_pool(state, part))
    return PoolOverview(
        name=pool.spec.name,
        mode=pool.mode.value,
        max_machines=pool.spec.max_machines,
        existing=sum(map(capacity.existing, parts)),
        machines={s.value: states[s] for s in MachineState if s is not MachineState.GONE},
        queued=level.queued,
        waiting=sum(len(part.waiting) + len(part.pending_admission) for part in parts),
        reserved=sum(part.reserved for part in parts),
        busy=level.busy,
        listening=listening,
        supply=sum(part.supply for part in parts),
        idle=sum(len(part.idle) for part in parts),
        idle_slots=level.idle,
        spare=sum(part.supply for part in parts) + _spare_runners(state, pool),
        headroom=0 if pool.paused else max(0, capacity.headroom(state, pool)),
        warm_target=sum(part.level.create for part in parts),
        warm_reason=next((p for p in parts if p.level.create), pool).level.reason,
        unserved=sum(blockers.unserved(state, part) for part in parts) + kept_back,
        obstacle=blockers.sentence(list(found)),
        shapes=[_shape(state, subpool) for subpool in pool.subpools.values()],
    )


def _spare_runners(state: State, pool: PoolState) -> int:
    supplies = (each for forge in state.forges.values() for each in forge.runner_supply.values())
    return sum(len(supply.spare) for supply in supplies if supply.pool.root is pool)


def _shape(state: State, subpool: PoolState) -> ShapeOverview:
    counted = capacity.existing(subpool), subpool.in_use, subpool.supply, subpool.level.create
    return ShapeOverview(subpool.shape, *counted, blockers.unserved(state, subpool))


def _forge(state: State, forge: ForgeState) -> ForgeOverview:
    queries = ForgeQueries(state, forge)
    unfit = sum(waiting for _, waiting in queries.unfit())
    jobs = [job for job in forge.jobs.values() if not job.duplicate_of]
    return ForgeOverview(
        name=forge.spec.name,
        queued=sum(map(counts.is_queued, jobs)),
        unfit=unfit,
        elsewhere=sum(waiting for _, waiting in queries.without_pool()) - unfit,
        held=sum(job.held_until is not None for job in forge.unassigned.values()),
        barred=sum(bool(job.refusal) for job in jobs),
        running=sum(job.state is JobState.RUNNING for job in jobs),
        runners=len(forge.runners),
    )
