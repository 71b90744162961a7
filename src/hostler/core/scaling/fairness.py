"""Decide which pool is first at a shared cap: a provider's `max_machines`, or a forge's
`max_runners`.

The pool whose job or caller has waited longest is first. There are two exceptions:

- A pool that has had no lease since its job arrived goes ahead, so that another pool's backlog
  cannot shut it out. Say pool A has 100 jobs queued when pool B gets 5. B's first job gets the next
  free machine, and its other four wait behind A's.
- If a pool's machine or runner fails, its wait counts from that failure, so that a broken pool does
  not keep the front.

The forge may give a runner a newer job while an old one stays queued. If the old job's time still
counted, its pool would stay at the front for ever. So a queue keeps its jobs' arrival times in a
list of its own, and each job that starts removes the oldest of them.
"""

from collections.abc import Sequence
from math import inf

from hostler.core.accounting import backoff, budget, capacity, provider_choice
from hostler.core.model.problem_keys import ProblemKind, runner_backoffs
from hostler.core.model.records import Machine, Problem
from hostler.core.model.state import WARM, PoolState, ProviderState, Queue, Rank, State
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
        not pool.leases and max(pool.memory.busy_until, pool.memory.passed_until) < since
        for pool in pools
    )


def _failed_at(state: State, pool: PoolState) -> float:
    starts = (ProblemKind.RUNNER_START(forge, pool.spec.name) for forge in pool.spec.offers)
    machines = (provider_choice.failed_at(state, pool, each.spec.name) for each in pool.capped)
    return max([backoff.failed_at(state, starts), *machines])


def admitting(state: State, pools: Sequence[PoolState], rank: Rank) -> None:
    """Note that one of these pools admits someone of this rank, so it goes ahead only once."""
    if any(pool.shares_a_cap for pool in pools) and _goes_ahead(pools, rank[0]):
        for pool in pools:
            pool.memory.passed_until = rank[0]
            state.remember(pool)


def line_up(state: State, pool: PoolState) -> None:
    """Note at each of the pool's capped providers whether it wants a machine, and its rank."""
    rank = _wants(state, pool) if pool.capped else None
    for provider in pool.capped:
        if rank is not None and capacity.creates_allowed(state, pool, provider.spec.name):
            provider.line[pool] = rank
        else:
            provider.line.pop(pool, None)


def _wants(state: State, pool: PoolState) -> Rank | None:
    """Return the rank with which the pool wants one more machine, if it wants one."""
    if not capacity.pool_room(pool) or not capacity.may_add_machines(state, pool):
        return None
    if pool.waiting and capacity.shortfall(state, pool, 0) > pool.resumable:
        return ADMITTED
    callers = [among(state, [pool], of_caller(pool, 0))] if pool.pending_admission else []
    if ranks := [*pool.oldest.values(), *callers]:
        return min(ranks)
    spares = pool.level.create and (
        warm_target.listens(pool.spec) or pool.supply < pool.level.create
    )
    parked = pool.spec.warm.min_suspended > len(pool.parked)
    return WARM if spares or parked or capacity.machines_owed(pool) else None


def free_capacity(provider: ProviderState) -> int:
    return max(0, (provider.spec.max_machines or 0) - capacity.existing(provider))


def contenders(state: State, provider: ProviderState) -> list[PoolState]:
    """Return the waiting pools that must be planned in this step, so none is served out of turn.

    Only as many are returned as there are machines to be had, so a step stays cheap however many
    pools wait.
    """
    room = free_capacity(provider)
    if provider.unfilled:
        room += len(provider.unfilled) + provider.leaving
    found = list(provider.withheld)
    for pool in sorted(provider.line, key=provider.line.__getitem__) if room else ():
        if not room or provider.line[pool] == WARM:
            break
        if _is_kept_waiting(state, pool):
            found.append(pool)
            room -= 1
    return found


def offer_the_rest(state: State, provider: ProviderState, planned: dict[PoolState, None]) -> None:
    """Replan the other waiting pools if those first in line have left room under the cap."""
    if free_capacity(provider) > provider.promised:
        state.replan_each(p for p in provider.line if p not in planned)


def note_contest(state: State, provider: ProviderState) -> None:
    """Note whether anyone waits at the provider's cap, since warm runners then give way."""
    contested = any(
        rank != WARM and _is_kept_waiting(state, pool) and not capacity.growth(state, pool)
        for pool, rank in provider.line.items()
    )
    if contested != provider.contested:
        provider.contested = contested
        listening = (p for p in provider.pools if p.level.keep and warm_target.listens(p.spec))
        state.replan_each(listening)


def _is_kept_waiting(state: State, pool: PoolState) -> bool:
    """Whether someone waits who could start if the pool had one more machine."""
    if budget.exceeds(state, pool):
        return False
    if pool.pending_admission or (
        pool.waiting and capacity.shortfall(state, pool, 0) > pool.resumable
    ):
        return True
    for forge in (state.forges[name] for name in pool.backlog):
        cap, backoff_keys = forge.spec.max_runners, runner_backoffs(forge.spec.name, pool.spec.name)
        if (cap is None or forge.leases < cap) and backoff.attempts_allowed(state, backoff_keys):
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
    if free_capacity(provider) <= 1 or 2 * len(uncertain) >= cap:
        settled = min(uncertain) + provider.spec.horizon
        soonest = inf if problem.failures > 1 or len(uncertain) > 1 else state.now + FIRST_PAUSE
        backoff.pause(state, problem, min(settled, soonest))
