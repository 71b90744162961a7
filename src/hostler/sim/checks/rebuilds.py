"""Check rebuilds: which server is rebuilt, and that an unneeded one starts no new paid period."""

from math import inf

from hostler.core.model.records import Lease
from hostler.core.reports import Power, Sighting
from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, is_current, room
from hostler.sim.checks.view import WorldView
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueMachine


class Rebuilds:
    def __init__(self, world: WorldView, failures: Failures, observed: Observations) -> None:
        self.failures = failures
        self.observed = observed
        self.world, self.clock = world, world.clock
        self._unplaced: dict[str, str] = {}  # the pool of each lease that has no machine
        self._wanted_at: dict[str, float] = {}  # by pool, when it last had such a lease

    def lease_saved(self, lease: Lease) -> None:
        self._wanted_at[lease.pool] = self.clock.now
        if lease.live and not lease.machine:
            self._unplaced[lease.id] = lease.pool
        else:
            self._unplaced.pop(lease.id, None)

    def handing_over(self, old: TrueMachine, new: TrueMachine) -> None:
        """Check the decision to rebuild. From then on the server is the new machine's to delete."""
        self.world.coverage.check(Case.REBUILDS)
        if old.leases or room(old, old.landings) > 0:
            raise Violation(2, f"{old.id} is rebuilt before it is used up", old.id, new.id)
        if old.subpool != new.subpool or not is_current(old, new.pool) or old.removed:
            raise Violation(4, f"{new.id} gets the server of {old.id}, which must go", new.id)
        new.rebuilt_from, new.ref, new.paid_since = old, old.ref, old.paid_since
        new.exists, new.readable_at, old.exists = old.exists, self.clock.now, False
        old.rebuilt_as = new
        if old.size:
            new.size, new.size_told, new.price = old.size, old.size_told, old.price
        if new.exists:
            new.shown.append((self.clock.now, Sighting(new.id, Power.RUNNING, new.ref)))

    def audit(self, pool: PoolSpec) -> None:
        controller = self.world.controller
        for machine in self.observed.staying(pool):
            if machine.rebuilt_from is None or machine.landings or machine.left_for:
                continue
            period = controller.spec.providers[machine.provider].billing_period
            age = self.clock.now + controller.skew - machine.paid_since
            last_chance = self.clock.now - age % period - period / 10
            if machine.decided_at >= last_chance:  # it is still in the period of its rebuild
                self.world.coverage.check(Case.PERIODS)
                continue
            refused = (self.failures.last_at((("register", name),)) > -inf for name in pool.offers)
            exemption = first_true({
                "its pool keeps spares": asks_for_spares(pool.warm) or pool.warm.min_suspended,
                "a lease may have wanted it": pool.name in self._unplaced.values()
                or self._wanted_at.get(pool.name, -inf) >= last_chance - 1,
                "hostler was down, or had another config": self.observed.configured_at
                >= last_chance - 1,
                "jobs wait for a registration": any(refused),
                "it may be unwell": machine.known_lost or machine.unsure_until > -inf,
            })  # fmt: skip
            if self.world.coverage.note(Case.PERIODS, exemption):
                message = f"{machine.id} is rebuilt and unneeded, and has begun a new paid period"
                raise Violation(6, message, machine.id)
