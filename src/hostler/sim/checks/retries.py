"""Check invariant 16: which provider is tried next, and what a new config may cost."""

from math import inf

from hostler.core import actions as a
from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.exemptions import Grounds
from hostler.sim.checks.failures import Failures, machine_keys
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import is_current
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueMachine

RETRY_WITHIN = 900.0  # the next machine after a failure is its retry, unless it comes so late
STEADY_FOR = 900.0  # after a re-run, its pool keeps off capacity that can be taken back


class Retries:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        grounds: Grounds,
        waits: Waits,
    ) -> None:
        self.failures = failures
        self.known = known
        self.observed = observed
        self.grounds = grounds
        self.waits = waits
        self.world, self.clock = world, world.clock
        self._failed: dict[str, tuple[float, str]] = {}  # by pool: when, and on which provider
        self._rerun_at: dict[str, float] = {}  # by pool

    def failed(self, machine: TrueMachine) -> None:
        """Note that hostler has given up a machine which has really failed."""
        world, pool = self.world, machine.pool.name
        self.failures.add(("machines", machine.subpool, machine.provider))
        for forge in machine.pool.offers if machine.landings else ():
            self.failures.add(("runners", machine.subpool, forge))
        ordered_away = self.grounds.order(machine, world.controller.spec.pools.get(pool))
        if machine.unanswered_at <= self.observed.ordered_at["pool", pool]:
            return  # it was retried when its create went unanswered
        if machine.pool.calls_home and not (machine.known_ready or machine.doomed or ordered_away):
            self._failed[pool] = self.clock.now, machine.provider

    def leasing(self, name: str, forge: str) -> None:
        """Note a lease, which may be the retry for another pool that fits the same jobs."""
        pools = self.world.controller.spec.pools
        labels = pools[name].offers.get(forge, frozenset()) if name in pools else frozenset()
        for other in [other for other in self._failed if other != name and other in pools]:
            if not labels.isdisjoint(pools[other].offers.get(forge, ())):
                del self._failed[other]

    def rerunning(self, pool: str) -> None:
        self._rerun_at[pool] = self.clock.now

    def creating(self, machine: TrueMachine, create: a.CreateMachine) -> None:
        since = self._rerun_at.get(machine.pool.name)
        recent = since is not None and self.world.controller.may_seem_since(since) < STEADY_FOR
        if recent and since != self.clock.now and not create.steady:
            raise Violation(16, f"{machine.id} may be taken back, just after a re-run", machine.id)

    def ordering(self, machine: TrueMachine) -> None:
        world, pool = self.world, machine.pool
        at, provider = self._failed.pop(pool.name, (-inf, ""))
        if len(pool.sources) < 2:
            return
        failed_at = {
            s.provider: self.failures.ever_at.get((pool.name, s.provider), -inf)
            for s in pool.sources
        }
        seems = world.controller.may_seem_since
        retry = at > self.observed.configured_at and seems(at) < RETRY_WITHIN
        lately = self.clock.now - self.failures.lost <= max(failed_at.values()) + RETRY_WITHIN
        free = [
            name
            for name in failed_at
            if self.failures.last_at(machine_keys(pool.name, name)) == -inf
            if self._has_room(pool, name) and (not retry or failed_at[name] < at)
        ]
        exemption = first_true({
            "shapes have their own providers and failures": self.grounds.room.has_shapes(pool.name)
            or any(self.grounds.room.weighs(source.provider) for source in pool.sources),
            "it may be for the suspended tier": pool.warm.min_suspended,
            "no provider is sure to be free": not free,
            "the pool takes turns, or has lately failed": not retry
            and (pool.strategy != "ordered" or lately),
        })  # fmt: skip
        if not world.coverage.note(Case.CHOICES, exemption):
            return
        if retry and machine.provider == provider:
            message = f"{machine.id} is tried on {provider} again, though {free[0]} is free"
            raise Violation(16, message, machine.id)
        by_price = all(source.price for source in pool.sources)
        names = [s.provider for s in sorted(pool.sources, key=lambda s: s.price * by_price)]
        ahead = names[: names.index(machine.provider)]
        if not retry and (first := next((name for name in ahead if name in free), "")):
            message = f"{machine.id} is made on {machine.provider}, though {first} comes first"
            raise Violation(16, message, machine.id)

    def _has_room(self, pool: PoolSpec, provider: str) -> bool:
        promised = sum(map(self.known.most_waiting, self.grounds.rivals(pool, provider)))
        return self.waits.provider_room(provider, list(self.observed.counted.values())) > promised

    def replacing(self, machine: TrueMachine, pool: PoolSpec) -> None:
        """Check that the last warm machine of an old image waits for a good new one."""
        world = self.world
        if not (pool.warm.rule.min_idle and world.controller.warm_rule(pool).min_idle):
            return
        if machine.leases or machine.was_parked or not machine.known_ready or machine.landings:
            return
        counted = list(self.observed.counted.values())
        others = [m for m in self.observed.staying(pool) if m is not machine and not m.left_for]
        rivals = any(self.grounds.rivals(pool, source.provider) for source in pool.sources)
        before = [m for m in counted if m.decided_at < self.clock.now]
        exemption = first_true({
            "its pool keeps nothing warm now": pool.name in self.observed.paused
            or self.grounds.near_budget(pool),
            "its room may be needed": rivals
            or self.grounds.room.has_shapes(pool.name)
            or any(self.grounds.room.weighs(source.provider) for source in pool.sources)
            or not all(self.waits.has_headroom(pool, s.provider, before) for s in pool.sources),
        })  # fmt: skip
        if not world.coverage.note(Case.FALLBACKS, exemption):
            return
        ready = (m for m in counted if m.known_ready and m.pool.name == pool.name)
        if not any(m in others or is_current(m, pool) for m in ready):
            message = f"{machine.id} is the last warm machine, and no new one has worked yet"
            raise Violation(16, message, machine.id)
