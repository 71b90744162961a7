"""Decide which pool is first at a shared cap: a provider's, a forge's `max_runners`, or the
`max_machines` that a pool's shapes share.

The pool whose job or caller has waited longest is first. There are two exceptions:

- A pool that has had no lease since its job arrived goes ahead, so that another pool's backlog
  cannot shut it out. Say pool A has 100 jobs queued when pool B gets 5. B's first job gets the next
  free machine, and its other four wait behind A's. A shape goes ahead only if it is on a menu,
  since any job can name a new one.
- If a pool's machine or runner fails, its wait counts from that failure, so that a broken pool does
  not keep the front.

The forge may give a runner a newer job while an old one stays queued. If the old job's time still
counted, its pool would stay at the front for ever. So a queue keeps its jobs' arrival times in a
list of its own, and each job that starts removes the oldest of them.
"""

from collections.abc import Sequence
from math import inf

from hostler.core.accounting import backoff, budget, capacity, caps, provider_choice, removal
from hostler.core.model.loads import NO_LIMIT, Load
from hostler.core.model.problem_keys import ProblemKind, runner_backoffs
from hostler.core.model.records import Machine, Problem
from hostler.core.model.state import WARM, ForgeState, PoolState, Queue, SharedCap, State
from hostler.core.model.structures import Rank
from hostler.core.shapes import MENU
from hostler.core.warm import warm_target

ADMITTED: Rank = (-inf, 0)  # a lease that already has room under the pool's own cap
FIRST_PAUSE = 60.0  # before a create with an unknown outcome is retried, if it fills the cap


def of_job(queue: Queue, position: int) -> Rank:
    return queue.times[position], queue.jobs.sequences[position]


def of_caller(pool: PoolState, position: int) -> Rank:
    lease = pool.pending_admission.at(position)
    return lease.created_at, lease.sequence


def among(state: State, pools: Sequence[PoolState], rank: Rank, *, first: bool = True) -> Rank:
    """Return the rank, after the two exceptions, of someone whom any of these pools could serve.

    `first` is false once capacity is being freed for one of them.
    """
    since, sequence = rank
    if first and _goes_ahead(pools, since):
        since = max(pool.memory.passed_until for pool in pools)
    if state.problems:
        since = max(since, min(_failed_at(state, pool) for pool in pools))
    return since, sequence


def _goes_ahead(pools: Sequence[PoolState], since: float) -> bool:
    """Whether none of these pools has had a lease, or gone ahead, since that time."""
    return all(
        not pool.leases
        and (not pool.shape or pool.shape.endswith(MENU))
        and max(pool.memory.busy_until, pool.memory.passed_until) < since
        for pool in pools
    )


def _failed_at(state: State, pool: PoolState) -> float:
    starts = (ProblemKind.RUNNER_START(forge, pool.spec.name) for forge in pool.spec.offers)
    capped = (s.provider for s in pool.spec.sources if caps.over(state, pool, s.provider))
    machines = (provider_choice.failed_at(state, pool, provider) for provider in capped)
    return max([backoff.failed_at(state, starts), *machines])


def admitting(state: State, pools: Sequence[PoolState], rank: Rank) -> None:
    """Note that one of these pools admits someone of this rank, so it goes ahead only once."""
    if _goes_ahead(pools, rank[0]):
        for pool in pools:
            pool.memory.passed_until = rank[0]
            state.remember(pool)


def line_up(state: State, pool: PoolState) -> None:
    """Note at each of the pool's shared caps whether it wants a machine, and its rank."""
    rank = _wants(state, pool) if pool.capped else None
    for cap, need in pool.capped.items():
        providers = [cap.provider] if cap.provider else [s.provider for s in pool.spec.sources]
        if rank is not None and any(_may_create(state, pool, name) for name in providers):
            if cap.weighs and pool not in cap.line:
                cap.least = Load(*map(min, cap.least if cap.line else NO_LIMIT, need))
            cap.line.put(pool, rank)
        else:
            cap.line.discard(pool)


def _may_create(state: State, pool: PoolState, provider: str) -> bool:
    return provider not in pool.unread and capacity.creates_allowed(state, pool, provider) > 0


def _wants(state: State, pool: PoolState) -> Rank | None:
    """Return the rank with which the pool wants one more machine, if it wants one."""
    if not capacity.own_room(pool) or not capacity.may_add_machines(state, pool):
        return None
    if pool.waiting and capacity.shortfall(state, pool, 0) > pool.resumable:
        return ADMITTED
    callers = [among(state, [pool], of_caller(pool, 0))] if pool.pending_admission else []
    jobs = (rank for name, rank in pool.oldest.items() if not _waits_at(state.forges[name], pool))
    if ranks := [*jobs, *callers]:
        return min(ranks)
    spares = pool.level.create and (
        warm_target.listens(pool.spec) or pool.supply < pool.level.create
    )
    parked = pool.spec.warm.min_suspended > len(pool.parked)
    return WARM if spares or parked or capacity.machines_owed(pool) else None


def _waits_at(forge: ForgeState, pool: PoolState) -> bool:
    """Whether the pool is in line at the forge's `max_runners`, where its turn must come first."""
    return not forge.runners_left and pool in forge.runner_cap_line


def contenders(state: State, cap: SharedCap, changed: bool) -> list[PoolState]:
    """Return the waiting pools that must be planned in this step, so none is served out of turn.

    Only as many are returned as there are machines to be had, so a step stays cheap however many
    pools wait. Where holds are kept, they keep the order until the room has `changed`.
    """
    if cap.keeps_holds and not (changed or cap.withheld or removal.may_yield(state, cap)):
        return []
    found, room = [*cap.withheld, *cap.holds], _obtainable(state, cap)
    if not (room.machines > 0 or cap.weighs) or _follows_providers(state, cap):
        return found
    of_pools: dict[SharedCap, float] = {}  # the machines to be had under the pools' own caps
    for pool in cap.line.before(WARM):
        own = pool.cap if cap.provider else None
        if own and own not in of_pools:
            of_pools[own] = _obtainable(state, own).machines
        if (own and of_pools[own] <= 0) or not _is_kept_waiting(state, pool):
            continue
        found.append(pool)
        if room.fits(pool.capped[cap]) <= 0:
            if caps.is_out_of_reach(state, cap, pool):
                continue
            break  # it will hold what comes free
        room = room.minus(pool.capped[cap])
        if own:
            of_pools[own] -= 1
        if room.machines <= 0 and not cap.weighs:
            break
    return found


def _obtainable(state: State, cap: SharedCap) -> Load:
    """Return the room that is free, with what unneeded machines may give up."""
    room = Load(*(max(0, amount) for amount in caps.free(cap)))
    if removal.may_yield(state, cap):
        room = room.plus(cap.leaving)
        for machine in cap.unfilled.values() if cap.weighs else ():
            room = room.plus(caps.weight(cap, machine.size))
        room = room.plus(Load(0 if cap.weighs else len(cap.unfilled)))
    return room


def _follows_providers(state: State, cap: SharedCap) -> bool:
    """Whether it is a pool's cap, and all who wait at it are also in line at a provider's."""
    sources = cap.pool.spec.sources if cap.pool else ()
    return bool(sources) and all(state.providers[source.provider].cap for source in sources)


def offer_the_rest(state: State, cap: SharedCap, planned: dict[PoolState, None]) -> None:
    """Replan the other waiting pools if those first in line have left room under the cap."""
    spare = caps.spare(cap)
    if spare.machines <= 0 or (cap.weighs and cap.line and spare.fits(cap.least) <= 0):
        return
    rest = [] if _follows_providers(state, cap) else [p for p in cap.line if p not in planned]
    if cap.keeps_holds:
        own_caps = {pool.cap for pool in rest}
        full = {own for own in own_caps if own and caps.spare(own).machines <= 0}
        rest = [p for p in rest if p.cap not in full and spare.fits(p.capped[cap]) > 0]
    state.replan_each(rest)


def note_contest(state: State, cap: SharedCap) -> None:
    """Note whether anyone waits at the cap, since warm runners then give way."""
    if cap.keeps_holds:
        contested = bool(cap.holds)
    else:
        contested = any(
            _is_kept_waiting(state, pool) and not capacity.growth(state, pool)
            for pool in cap.line.before(WARM)
        )
    if contested != cap.contested:
        cap.contested = contested
        pools = caps.pools_under(state, cap)
        state.replan_each(p for p in pools if p.level.keep and warm_target.listens(p.spec))


def _is_kept_waiting(state: State, pool: PoolState) -> bool:
    """Whether someone waits who could start if the pool had one more machine."""
    if budget.exceeds(state, pool):
        return False
    if pool.pending_admission or (
        pool.waiting and capacity.shortfall(state, pool, 0) > pool.resumable
    ):
        return True
    for forge in (state.forges[name] for name in pool.backlog):
        backoff_keys = runner_backoffs(forge.spec.name, pool.spec.name)
        if forge.runners_left and backoff.attempts_allowed(state, backoff_keys):
            return True
    return False


def leave_room(state: State, machine: Machine, problem: Problem) -> None:
    """Pause a pool whose creates have unknown outcomes, before they fill a cap that it shares.

    Each of them counts until the provider's horizon, and none may be given up before.
    """
    provider = state.providers[machine.provider]
    cap = provider.spec.max_machines
    if cap is None or len(provider.pools) < 2:
        return
    uncertain = [other.uncertain_since for other in provider.machines.values() if other.uncertain]
    if cap - capacity.existing(provider) <= 1 or 2 * len(uncertain) >= cap:
        settled = min(uncertain) + provider.spec.horizon
        soonest = inf if problem.failures > 1 or len(uncertain) > 1 else state.now + FIRST_PAUSE
        backoff.pause(state, problem, min(settled, soonest))
