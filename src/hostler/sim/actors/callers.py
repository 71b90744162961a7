"""Simulate programs that use the lease API. Each knows what it was promised, and checks that."""

from collections.abc import Callable
from math import inf

from hostler.core import events as e
from hostler.core.model.records import Ending, Lease, LeaseState
from hostler.errors import HostlerError, LeaseNotFound, NoCapacity
from hostler.sim.actors.context import Context
from hostler.sim.model.invariants import Violation
from hostler.sim.model.shape_facts import keeps
from hostler.sim.model.truth import TrueCaller


class Caller(TrueCaller):
    def __init__(self, world: Context, pool: str, key: str, shape: str) -> None:
        super().__init__(pool, key, shape)
        self.world, self.clock, self.dice = world, world.clock, world.dice
        self.ttl = 90 * world.pace
        self._turns = 0
        self._recorded = self._admission_checked = False

    def arrive(self) -> None:
        self.world.callers[self.key] = self
        if self.dice.chance(0.5):
            self._ask(e.Reserve(self.pool, self.key, self.ttl, self.shape), self._reserved)
        else:
            self._acquire()
        self.clock.after(self.ttl // 3, self._renew)

    def _ask(self, request: e.Event, then: Callable[[], object] | None = None) -> None:
        if self.vanished and not self._recorded:
            self._finish()  # its one request was lost, so there is no lease to expire
        elif not (self.finished or self.vanished):
            self.world.controller.submit(
                request,
                done=then,
                refused=lambda error: self._refused(request, error),
                lost=lambda: self.clock.after(5 * self.world.pace, self._ask, request, then),
            )

    def _refused(self, request: e.Event, error: HostlerError) -> None:
        if self.finished or isinstance(request, e.HealthReported):
            return
        if isinstance(request, e.Renew) and self.admitted_at_step == inf:
            return
        taken_away = isinstance(error, LeaseNotFound | NoCapacity) and self.admitted_at_step < inf
        if taken_away and not (self._withdrawn() or self._lost()):
            kind = type(request).__name__
            raise Violation(5, f"{kind} by admitted {self.key} was refused: {error}", self.key)
        if self.admitted_at_step == inf or isinstance(request, e.Release | e.Renew):
            self._finish()
        else:
            self._release()

    def _withdrawn(self) -> bool:
        """Whether its pool has ever left the config, or refused its shape."""
        observed = self.world.checks.observed
        return self.pool in observed.dropped_pools or not all(
            keeps(spec, spec.pools[self.pool], self.shape) for spec in observed.specs
        )

    def _lost(self) -> bool:
        machine = self.place[0] if self.place else None
        if machine is None:
            return False
        removed_asleep = machine.parked and machine.removed  # in the step of this request
        drained_asleep = machine.was_parked and bool(machine.left_for)
        return machine.dead or machine.forced or removed_asleep or drained_asleep

    def _finish(self) -> None:
        self.finished, self.working, self.waiting_since = True, False, inf
        self.world.callers.pop(self.key, None)

    def _renew(self) -> None:
        if not (self.finished or self.vanished):
            self._ask(e.Renew(self.pool, self.key))
            self.clock.after(self.ttl // 3, self._renew)

    def _pause(self, most: int, then: Callable[..., object], *args: object) -> None:
        if self.dice.injects("caller_vanishes"):
            self.world.trail.note(self.clock.now, f"{self.key} vanishes")
            self.vanished, self.working = True, False
        else:
            self.clock.after(self.dice.between(0, most * self.world.pace), then, *args)

    def _reserved(self) -> None:
        self.admitted_at_step = float(self.world.controller.steps)
        if self.dice.chance(0.2):
            self._pause(20, self._ask, e.Unreserve(self.pool, self.key), self._finish)
        else:
            self._pause(20, self._acquire)

    def _acquire(self) -> None:
        self._ask(e.Acquire(self.pool, self.key, self.ttl, shape=self.shape), self._wait)
        if self.dice.chance(0.1):
            self._pause(10, self._give_up_waiting)

    def _give_up_waiting(self) -> None:
        if self.waiting_since < inf:
            self._release()

    def _wait(self) -> None:
        self.waiting_since, self.landed = self.clock.now + self.world.controller.skew, False

    def _replacing(self) -> None:
        self.avoids, self.place = self.place[0] if self.place else None, None
        self._wait()

    def _resuming(self) -> None:
        self._wait()
        self.landed = True

    def _release(self) -> None:
        self.working = False
        self._ask(e.Release(self.pool, self.key), self._finish)

    def _next_turn(self) -> None:
        if not self.working or self.place is None:
            return
        dice, machine = self.dice, self.place[0]
        self._turns += 1
        if not machine.reachable or dice.injects("bad_health"):
            for _ in range(dice.between(1, 3)):
                self._ask(e.HealthReported(machine.id, self.pool, healthy=False))
        elif dice.chance(0.2):
            self._ask(e.HealthReported(machine.id, self.pool, healthy=True))
        self.working = False
        if self._turns > 2 or dice.chance(0.5):
            self._release()
        elif dice.chance(0.7):
            self._ask(e.Replace(self.pool, self.key), self._replacing)
        else:
            resume = (self._ask, e.Resume(self.pool, self.key), self._resuming)
            self._ask(e.Suspend(self.pool, self.key), lambda: self._pause(60, *resume))

    def sees(self, lease: Lease) -> None:
        """Its lease was committed, which is how a caller learns of a grant or an end."""
        self._recorded = True
        if lease.ending is not None:
            self._ended(lease.ending, lease.live)
            return
        if lease.admitted:
            if self.world.scenario.shaped and not self._admission_checked:
                self._admission_checked = True
                self.admitted_at_step = min(self.admitted_at_step, self.world.controller.steps)
                self.world.checks.sizes.admitting(self)
            self.admitted_at_step = min(self.admitted_at_step, self.world.controller.steps)
        if lease.state is LeaseState.WAITING:
            if self.landed:  # its machine missed a heartbeat, or was lost before the grant
                self.avoids = self.world.machines.get(lease.avoid)
            self.landed = False
        elif lease.granted and self.waiting_since < inf:
            machine = self.world.machines[lease.machine]
            self.world.checks.safety.granted(self, machine, lease.slot, lease.directory)
            self.world.checks.sizes.granted(self, machine)
            self.place, self.waiting_since = (machine, lease.slot), inf
            self.working = not self.vanished
            self._pause(40, self._next_turn)

    def _ended(self, ending: Ending, keeps_place: bool) -> None:
        world = self.world
        pool = world.scenario.spec.pools[self.pool]
        waited = self.clock.now + world.controller.skew - self.waiting_since
        allowed = {
            Ending.RELEASED: False,
            Ending.TIMED_OUT: waited >= pool.acquire_timeout,
            Ending.EXPIRED: self.vanished,
            Ending.LOST: self._lost() or self._withdrawn() or pool.repos,
        }
        if not allowed[ending]:
            raise Violation(5, f"the lease of {self.key} ended as {ending} with no cause", self.key)
        if ending is Ending.LOST and self.working and self.place:
            world.checks.safety.evicting(self.place[0], f"ending the lease of {self.key}")
        if not keeps_place:
            self._finish()
        elif self.waiting_since < inf:
            self.waiting_since = inf
            self._release()
