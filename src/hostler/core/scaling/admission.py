"""Open leases for the jobs and callers that have none, within each pool's headroom.

Forges, queues and callers take turns. Where pools share a cap, `fairness.py` gives the
order instead, and whoever finds no room asks `yielding.py` for it before anyone later is served.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count

from hostler.core.accounting import (
    backoff,
    capacity,
    indexes,
    mutations,
    provider_choice,
    runner_headroom,
)
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import CALLERS, NEVER, LeaseState, tenant_name
from hostler.core.model.state import ForgeState, PoolState, Queue, SharedCap, State, Target
from hostler.core.model.structures import Rank
from hostler.core.scaling import fairness
from hostler.core.scaling.bipartite import Matching
from hostler.core.scaling.dedication import DedicatedCapacity
from hostler.core.scaling.yielding import FreedCapacity


def open_for_runner(state: State, forge: ForgeState, target: Target, reason: Message) -> None:
    """Open one lease for a runner of this forge."""
    name, (pool, repo) = forge.spec.name, target
    mutations.open_lease(state, pool, LeaseState.WAITING, reason, forge=name, repo=repo)
    capacity.promise(state, pool)
    if state.problems:
        backoff.spend(state, runner_headroom.backoffs(name, target))


def open_in_turn(
    state: State,
    matchings: Sequence[Matching],
    pools: list[PoolState],
    caps: list[SharedCap],
    call: Callable[[ForgeState, PoolState], Matching],
) -> None:
    """Serve the unmatched jobs and the waiting callers one at a time, in order of rank.

    `call` matches one more pool, whose turn at a forge's `max_runners` has come.
    """
    planned = dict.fromkeys(pools)

    def is_planned(pool: PoolState) -> bool:
        offered = (each for each in matchings if each.forge.spec.name in pool.spec.offers)
        return pool in planned or any(pool in matching.pools for matching in offered)

    freed, dedicated = FreedCapacity(state, caps, is_planned), DedicatedCapacity(state)
    asking = planned | freed.released  # or a hold for a caller would be lost
    for pool in asking:
        if pool.capped and (pool.waiting or pool.reserved):
            if freed.released:  # the room that they held is first of all for admitted leases
                capacity.promise(state, pool)
            freed.find_for_admitted(pool)
    line: list[tuple[Rank, int, _Requester]] = []
    numbers = count()

    def enter(requester: _Requester) -> None:
        if requester.waiting():
            heappush(line, (requester.rank(), next(numbers), requester))

    def enter_jobs(matching: Matching) -> Matching:
        for queue in matching.unmatched:
            # Most shapes in a long line are, and it would be work in vain to ask for them.
            only = queue.fits[0] if len(queue.fits) == 1 else None
            if not (only and only.shape and freed.is_shut_out(only)):
                enter(_Jobs(state, freed, dedicated, matching.forge, matching, queue))
        return matching

    for matching in matchings:
        if matching.forge.runner_cap_line and matching.forge.runners_left:
            enter(_Line(state, freed, dedicated, matching, lambda *turn: enter_jobs(call(*turn))))
        enter_jobs(matching)
    for pool in asking:
        if pool.pending_admission:
            enter(_Callers(state, freed, dedicated, pool))
    while line:
        rank, number, requester = heappop(line)
        # Its pool may have had a lease meanwhile, and then no longer goes ahead.
        if requester.rank() > rank or (requester.serve() and requester.waiting()):
            heappush(line, (requester.rank(), number, requester))
    if caps:
        freed.finish()


@dataclass(slots=True)
class _Requester(ABC):
    """One queue's jobs, one pool's callers or one forge's line, who are served one at a time."""

    state: State
    freed: FreedCapacity
    dedicated: DedicatedCapacity

    @abstractmethod
    def waiting(self) -> int:
        """Return how many have neither a lease nor capacity that is being freed for them."""

    @abstractmethod
    def rank(self) -> Rank:
        """Return the rank of the next of those. The lowest rank is served first."""

    @abstractmethod
    def serve(self) -> bool:
        """Open a lease for the next, or free capacity for it. Return False if neither works."""


@dataclass(slots=True)
class _Line(_Requester):
    """The pools at a forge's `max_runners` that are not matched yet. Serving one lets it ask."""

    matching: Matching
    call: Callable[[ForgeState, PoolState], Matching]
    matched: dict[PoolState, None] = field(init=False)
    rest: Iterator[PoolState] = field(init=False)
    first: PoolState | None = field(init=False)

    def __post_init__(self) -> None:
        self.matched = dict(self.matching.pools)
        self.rest = (
            pool for pool in self.matching.forge.runner_cap_line if pool not in self.matched
        )
        self.first = next(self.rest, None)

    def waiting(self) -> int:
        return self.first is not None

    def rank(self) -> Rank:
        assert self.first
        return self.matching.forge.runner_cap_line[self.first]

    def serve(self) -> bool:
        forge = self.matching.forge
        if not (self.first and forge.runners_left):
            return False
        self.matched |= self.call(forge, self.first).pools
        self.first = next(self.rest, None)
        return True


@dataclass(slots=True)
class _Callers(_Requester):
    pool: PoolState
    placed: int = 0

    def waiting(self) -> int:
        return len(self.pool.pending_admission) - self.placed

    def rank(self) -> Rank:
        if not self.pool.shares_a_cap:
            return NEVER, self.pool.turn
        rank, first = fairness.of_caller(self.pool, self.placed), not self.freed.has_any(self.pool)
        return fairness.among(self.state, [self.pool], rank, first=first)

    def serve(self) -> bool:
        state, pool = self.state, self.pool
        if not self.placed:
            free = 0 if pool.paused else capacity.headroom_for(state, pool, CALLERS, at_once=False)
            if self.freed.withhold(pool, CALLERS, free) > 0:
                self._admit()
                return True
            if pool.dedicated:
                self.dedicated.make_room(pool, CALLERS, len(pool.pending_admission))
        found = bool(pool.capped) and self.freed.find(pool, CALLERS)
        self.placed += found
        return found

    def _admit(self) -> None:
        state, pool = self.state, self.pool
        if pool.shares_a_cap:
            fairness.admitting(state, [pool], fairness.of_caller(pool, 0))
        lease = pool.pending_admission.at(0)
        lease.admitted, pool.turn = True, state.ids.serial()
        state.save(lease)
        indexes.index_lease(state, lease)
        capacity.promise(state, pool)


@dataclass(slots=True)
class _Jobs(_Requester):
    forge: ForgeState
    matching: Matching
    queue: Queue
    placed: int = 0

    def waiting(self) -> int:
        return self.matching.unmatched.get(self.queue, 0) - self.placed

    def _next(self) -> Rank:
        return fairness.of_job(self.queue, len(self.queue.jobs) - self.waiting())

    def rank(self) -> Rank:
        if not self.queue.shares_a_cap:
            return NEVER, self.queue.turn
        first = not any(self.freed.has_any(pool) for pool, _ in self.matching.targets(self.queue))
        return fairness.among(self.state, self.queue.fits, self._next(), first=first)

    def serve(self) -> bool:
        if not self.forge.runners_left:
            return False
        if not self.placed:
            if self._open():
                return True
            for pool, tenant in self._askable():
                if pool.spec.dedicates and self.dedicated.make_room(pool, tenant, self.waiting()):
                    break
        found = any(p.capped and self.freed.find(p, tenant) for p, tenant in self._askable())
        self.placed += found
        return found

    def _askable(self) -> list[tuple[PoolState, str]]:
        """Return the pools that could start one more of its runners, each with the tenant."""
        return [
            (pool, tenant_name(self.forge.spec.name, repo))
            for pool, repo in self.matching.targets(self.queue)
            if runner_headroom.startable(self.state, self.forge, (pool, repo)) > self.placed
        ]

    def _room(self, target: Target) -> int:
        pool, repo = target
        free = runner_headroom.room(self.state, self.forge, target)
        return self.freed.withhold(pool, tenant_name(self.forge.spec.name, repo), free)

    def _open(self) -> bool:
        """Open a lease in the best pool that has room, and return whether there was one."""
        state, queue = self.state, self.queue
        failed = _failures(state, self.matching.targets(queue)) if len(queue.fits) > 1 else {}
        position = len(queue.jobs) - self.waiting()

        def preference(target: Target) -> tuple[float, ...]:
            return failed.get(target[0], NEVER), *_preference(self.forge, target)

        def choices(each: Queue) -> Sequence[Target]:
            targets = self.matching.targets(each)
            return sorted(targets, key=preference) if len(targets) > 1 else targets

        target = self.matching.push(queue, choices, self._room, 1)
        if target is None:
            return False
        if failed and target[0] is not (last := max(failed, key=failed.__getitem__)):
            backoff.retried(state, last)
        if queue.shares_a_cap:
            fairness.admitting(state, queue.fits, fairness.of_job(queue, position))
        queue.turn, labels = state.ids.serial(), queue.jobs.at(position).labels
        whose = f" in {queue.repo}" if queue.repo else ""
        reason = Reason.JOBS_QUEUED(
            count=queue.by_labels[labels],
            forge=self.forge.spec.name,
            where=whose,
            labels=", ".join(sorted(labels)),
        )
        open_for_runner(state, self.forge, target, reason)
        return True


def _preference(forge: ForgeState, target: Target) -> tuple[float, ...]:
    """Rank a pool for a new lease.

    Capacity that would only go to waste comes first, then the pool with the fewest labels, then one
    with a free slot, then for a shape the cheapest, then the least loaded.
    """
    name, (pool, repo) = forge.spec.name, target
    if pool.dedicated and capacity.lacking(pool, tenant_name(name, repo)) < 0:
        return False, len(pool.spec.offers[name]), False, 0.0, 0.0
    spare = capacity.spare(pool)
    load = (capacity.existing(pool) - spare) / max(1, pool.spec.max_machines)
    price = min(source.price for source in pool.spec.sources) if pool.shape else 0.0
    return spare <= pool.level.keep, len(pool.spec.offers[name]), spare <= 0, price, load


def _failures(state: State, targets: Sequence[Target]) -> dict[PoolState, float]:
    """Return the pools that a retry should avoid, each with the time of its failure."""
    owing = (pool for pool, _ in targets if pool.memory.retries)
    return {
        pool: at for pool in owing if (at := provider_choice.exhausted_at(state, pool)) != NEVER
    }
