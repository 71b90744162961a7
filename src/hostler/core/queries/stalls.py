"""Count those who wait beside free headroom with nothing on the way.

In a sound hostler, nobody does.

This is a check on the planner, so it counts afresh from the records and the config. It uses none of
the planner's queues, matching or capacity sums, which would agree with any mistake of theirs. Only
which subpool serves a shape, whether that has a place, and whether room is held for a large
machine, are taken on trust.
"""

from collections import Counter
from collections.abc import Sequence

from hostler.core import fences
from hostler.core.accounting import budget, routing
from hostler.core.model.loads import PARTS
from hostler.core.model.problem_keys import ProblemKind, machine_backoffs, runner_backoffs
from hostler.core.model.records import LeaseState, MachineState, RunnerState
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.reports import JobState, Power
from hostler.core.shapes import pool_name
from hostler.core.sizes import Size
from hostler.core.spec import PoolSpec

_LISTENS_SOON = (RunnerState.REGISTERING, RunnerState.STARTING, RunnerState.LISTENING)
_READY_SOON = (MachineState.CREATING, MachineState.BOOTING, MachineState.RESUMING)
_CALLERS = ""  # in place of a forge's name; also what any forge may draw on

Requester = tuple[str, frozenset[str]]  # a forge, and the pools that fit some of its jobs


class _Recount:
    """Demand and supply, counted from the records alone."""

    def __init__(self, state: State, now: float) -> None:
        self.state = state
        self.held_back = {problem.id for problem in state.problems.values() if problem.until > now}
        self.waiting: Counter[Requester] = Counter()
        self.coming: Counter[tuple[str, str]] = Counter()  # by forge and pool
        self.free: Counter[str] = Counter()  # slots that could be taken now, by pool
        self.in_pool: Counter[str] = Counter()
        self.on_provider: Counter[str] = Counter()
        self.in_all_shapes: Counter[str] = Counter()  # machines, by the config's pool
        self.sizes: dict[str, list[Size]] = {}  # of machines, by provider
        self.unanswered: Counter[str] = Counter()  # creates, by pool
        self.of_forge: Counter[str] = Counter()
        self.reserved: Counter[str] = Counter()
        self._count_jobs(now)
        self._count_machines(self._count_leases())
        for runner in state.runners.values():
            if runner.state in _LISTENS_SOON and not runner.was_busy:
                self.coming[runner.forge, runner.subpool] += 1

    def _count_jobs(self, now: float) -> None:
        for name, forge in self.state.forges.items():
            if forge.stale_until > now:
                continue
            wanted = Counter(
                (job.labels, job.repo, job.tried_in, job.queue)
                for job in forge.jobs.values()
                if job.state is JobState.QUEUED
                and not (job.counted or job.refusal or job.held_until or job.duplicate_of)
                and ProblemKind.REGISTER_IN_REPO(name, job.repo) not in self.held_back
            )
            pools = [pool for pool in self.state.spec.pools.values() if name in pool.offers]
            for (labels, repo, tried_in, queue), jobs in wanted.items():
                if queue and routing.is_deferred(forge, queue):
                    continue
                fits = [
                    p for p in pools if labels <= p.offers[name] and fences.serves(p, name, repo)
                ]
                if queue and any(pool.shape for pool, _ in queue.takers):
                    fits = [pool.spec for pool in queue.fits]
                    jobs *= queue.takers == queue.targets  # or runners elsewhere may take them
                self.waiting[name, frozenset(p.name for p in fits) - set(tried_in)] += jobs
            for claim in forge.claims.values():  # the forge is slow to show these as running
                self.coming[name, claim.pool] += 1

    def _count_leases(self) -> Counter[str]:
        taken: Counter[str] = Counter()
        for lease in self.state.leases.values():
            self.of_forge[lease.forge] += 1
            if lease.state is LeaseState.RESERVED or lease.ending is not None:
                self.reserved[lease.subpool] += 1
            elif lease.state is not LeaseState.WAITING:
                taken[lease.machine] += 1
            elif not lease.forge:
                self.waiting[_CALLERS, frozenset([lease.subpool])] += 1
        return taken

    def _count_machines(self, taken: Counter[str]) -> None:
        pools = {name: pool.spec for name, pool in self.state.pools.items() if pool.configured}
        given_up = {lease.avoid for lease in self.state.leases.values()}  # by callers that wait
        for machine in self.state.machines.values():
            self.in_pool[machine.subpool] += 1
            self.in_all_shapes[machine.pool] += 1
            self.on_provider[machine.provider] += 1
            self.sizes.setdefault(machine.provider, []).append(machine.size or Size())
            self.unanswered[machine.subpool] += machine.confirmed_at is None
            ready = machine.state is MachineState.READY
            if not (ready or machine.state in _READY_SOON) or machine.subpool not in pools:
                continue
            if machine.silent or machine.uncertain or (machine.denied_at and not machine.connected):
                continue
            if machine.fallback and not self.state.pool_of(machine).falls_back:
                continue
            if machine.power not in (None, Power.STARTING, Power.RUNNING):
                continue
            if machine.health_failures >= pools[machine.subpool].failure_threshold:
                continue
            slots = machine.slots - taken[machine.id]
            slots = min(slots, machine.max_uses - machine.uses) if machine.max_uses else slots
            if ready and machine.connected:
                is_open = not (machine.dedicated_to or machine.id in given_up)
                self.free[machine.subpool] += slots if is_open else 0
            else:
                self.coming[_CALLERS, machine.subpool] += slots

    def has_headroom(self, forge: str, name: str) -> bool:
        state, pool = self.state, self.state.pools[name].spec
        if state.pools[name].paused or not state.pools[name].configured:
            return False
        if forge:
            cap = state.spec.forges[forge].max_runners
            if cap is not None and self.of_forge[forge] >= cap:
                return False
            if self.held_back & set(runner_backoffs(forge, name)):
                return False
        withheld = any(state.pools[name] in each.withheld for each in state.pools[name].capped)
        free = 0 if withheld else self.free[name]
        return free + self._growth(pool) * pool.slots_per_machine > self.reserved[name]

    def _growth(self, pool: PoolSpec) -> int:
        state, name = self.state, pool.name
        if ProblemKind.CREATE_RATE(name) in self.held_back or budget.exceeds(
            state, state.pools[name]
        ):
            return 0
        own = state.pools[name]
        if any(other is not own for cap in own.capped for other in cap.holds):
            return 0
        taken = self.in_all_shapes[own.root.spec.name] + self._owed(own, own.root.with_subpools)
        room, offered = max(0, pool.max_machines - taken), 0
        for provider in (state.providers[source.provider] for source in pool.sources):
            there = provider.spec.name
            if self.held_back.isdisjoint(machine_backoffs(name, there)) and there not in own.unread:
                cap = provider.spec.max_machines
                others = bool(self.unanswered[name]) + self._owed(own, provider.pools)
                free = room if cap is None else max(0, cap - self.on_provider[there] - others)
                if provider.cap and provider.cap.weighs:
                    leaves_one = cap is not None and self.unanswered[name]
                    free = min(free, not leaves_one and self._has_resources(own, provider))
                offered += free
        return min(room, offered)

    def _has_resources(self, pool: PoolState, provider: ProviderState) -> bool:
        """Whether the provider's CPUs and memory certainly allow the pool one more machine."""
        cap, name = provider.cap, provider.spec.name
        if cap is None or any(other is not pool and other.promises for other in provider.pools):
            return False
        sizes = [*self.sizes.get(name, ()), *pool.sizes.get(name, ())[:1]]
        cpus, ram = sum(size.cpu for size in sizes), sum(size.ram for size in sizes)
        return cpus * PARTS <= cap.limit.cpus and ram * PARTS <= cap.limit.ram

    def _owed(self, pool: PoolState, sharers: Sequence[PoolState]) -> int:
        """Return the room under a shared cap that other pools may have a right to."""
        others = (sharer.spec.name for sharer in sharers if sharer is not pool)
        return sum(self.reserved[n] + self.waiting[_CALLERS, frozenset([n])] for n in others)


def stalled(state: State, now: float) -> Counter[str]:
    """Count, by pool with headroom, the jobs and callers that have nothing on the way."""
    found: Counter[str] = Counter()
    if state.stopping:
        return found
    recount = _Recount(state, now)
    roomy = {
        (forge, pools): room
        for forge, pools in list(recount.waiting)
        if (room := [pool for pool in pools if recount.has_headroom(forge, pool)])
    }
    draws_on = {
        (forge, pools): {(owner, pool) for pool in pools for owner in (forge, _CALLERS)}
        for forge, pools in roomy
    }
    for requester, room in roomy.items():
        # Whoever can draw on nothing else competes for the same runners and machines.
        rivals = sum(
            recount.waiting[other] for other in roomy if draws_on[other] <= draws_on[requester]
        )
        short = rivals - sum(recount.coming[source] for source in draws_on[requester])
        for pool in room if short > 0 else ():
            found[pool_name(pool)] = max(
                found[pool_name(pool)], min(short, recount.waiting[requester])
            )
    return found
