"""The true grounds on which a machine or runner may go, each with the time that it must take.

A ground is *checked* if the world shows it exactly. It is an *exemption* if the world can only say
that it may hold. Either must hold at the moment of the decision.
"""

from math import inf
from typing import NamedTuple

from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import is_current
from hostler.sim.checks.shape_room import ShapeRoom
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.view import WorldView
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.truth import TrueJob, TrueMachine, TrueRunner

SILENCE_LIMIT = 60.0
WARM_SHARE = 0.8  # of a budget


class Ground(NamedTuple):
    name: str
    checked: bool = True
    failure: bool = False  # so a backoff may follow


NEW_IMAGE = Ground("its image has changed")
PASSED_BY = Ground("it was not given a queued job for long enough")


class Grounds:
    def __init__(
        self,
        world: WorldView,
        known: JobKnowledge,
        observed: Observations,
        spending: Spending,
        room: ShapeRoom,
    ) -> None:
        self.room = room
        self.known = known
        self.observed = observed
        self.spending = spending
        self.world, self.clock = world, world.clock

    def _lasted(self, since: float, limit: float) -> bool:
        return since < inf and self.world.controller.may_seem_since(since) >= limit

    def of_machine(self, machine: TrueMachine) -> Ground | None:
        pool = self.world.controller.spec.pools.get(machine.pool.name)
        found = self.failure(machine) or self.order(machine, pool)
        return found or (self._need(machine, pool) if pool else None)

    def failure(self, machine: TrueMachine) -> Ground | None:
        now, runner = self.clock.now, machine.boot_runner
        if machine.rebuilt_from and not (machine.answered or machine.known_ready):
            if machine.call_failed or self.world.controller.started_at >= machine.decided_at:
                return Ground("its rebuild has failed, or its answer was lost")
            if machine.exists and machine.powered_at == inf:
                return None
        if machine.dead and (machine.shown or machine.call_failed):
            return Ground("it has stopped", failure=True)
        if machine.doomed or machine.known_bad:
            return Ground("it was reported as bad or doomed", failure=True)
        late = (
            runner.shown_online_at >= now - 30 * self.world.pace
            if runner
            else not machine.known_ready
        )
        if late and self._lasted(machine.decided_at, machine.pool.boot_timeout):
            return Ground("it has missed boot_timeout", failure=True)
        if machine.health_failures >= machine.pool.failure_threshold:
            return Ground("it is at its failure threshold", failure=True)
        if machine.cut_off and self._lasted(machine.cut_off_at, SILENCE_LIMIT):
            return Ground("its guest has been silent for long enough", failure=True)
        if any(now <= each.failed_until for each in machine.failed_runners):
            return Ground("a runner on it came to a bad end", failure=True)
        if machine.cut_off and (machine.tenants or machine.was_parked or machine.runners):
            return Ground("its guest is cut off with work to do", False, True)
        for fault, until in machine.faults.items():
            if now <= until:
                return Ground(fault, False, True)
        return None

    def order(self, machine: TrueMachine, pool: PoolSpec | None) -> Ground | None:
        """Return the ground that the operator or the config gives for removing a machine."""
        world, then = self.world, machine.pool
        stopping = world.controller.stopping and then.delete_on_shutdown
        if pool is None or machine.removed or stopping or pool.name in self.observed.drained:
            return Ground("an operator has removed it")
        if self._lasted(machine.decided_at, pool.max_age):
            return Ground("it has reached max_age")
        if (then.slots, then.max_uses) != (pool.slots, pool.max_uses):
            return Ground("its pool's slots or uses have changed")
        if not facts.keeps(world.controller.spec, pool, machine.shape):
            return Ground("its shape is no longer allowed")
        if machine.shape and machine.provider not in facts.makers(
            world.controller.spec, pool, facts.subpool(machine.shape).wanted
        ):
            return Ground("its provider may no longer make its shape")
        if not is_current(machine, pool):
            return NEW_IMAGE
        return None

    def _need(self, machine: TrueMachine, pool: PoolSpec) -> Ground | None:
        """Return a ground if the machine's capacity or cost may be needed for something else."""
        staying = self.observed.staying(pool)
        if len(staying) > pool.max_machines:
            return Ground("its pool is over its cap")
        cap = self.world.controller.spec.providers[machine.provider].max_machines
        there = (m for m in self.observed.counted.values() if m.provider == machine.provider)
        if cap is not None and sum(not m.dismissed for m in there) > cap:
            return Ground("its provider is over its cap")
        parked = sum(each.was_parked or each.parked for each in staying if not each.leases)
        if machine.was_parked and not machine.leases and parked > pool.warm.min_suspended:
            return Ground("the suspended tier has more than it needs")
        if machine.rebuilt_from and not machine.leases and self._is_paid_no_longer(machine):
            return Ground("it is rebuilt, and its paid period ends or hostler stops")
        if self.near_budget(pool):
            return Ground("its pool may be near its budget", False)
        if self._gives_way(machine, pool):
            return Ground("another pool may need its room", False)
        if self._serves_another(machine, pool):
            return Ground("another repository may need its room", False)
        return self._other_shapes(machine, pool) if self.world.scenario.shaped else None

    def _other_shapes(self, machine: TrueMachine, pool: PoolSpec) -> Ground | None:
        """Return a ground if its CPUs, its memory or its shape's place may be needed."""
        room = self.room
        if room.weighs(machine.provider) and room.may_fill_provider(machine.provider, pool):
            return Ground("its provider may be short of CPUs or memory", False)
        others = set(room.waiting(pool)) - {facts.subpool(machine.shape).labels}
        if room.has_shapes(pool.name) and (others or (pool.grow_on_oom and room.waiting(pool))):
            if room.may_fill_pool(pool) or room.may_fill_provider(machine.provider, pool):
                return Ground("another shape may need its room", False)
            if machine.shape and room.may_lack_a_place(pool):
                return Ground("another shape may need its place", False)
        return None

    def _is_paid_no_longer(self, machine: TrueMachine) -> bool:
        controller = self.world.controller
        period = controller.spec.providers[machine.provider].billing_period
        age = self.clock.now + controller.skew - machine.paid_since
        return controller.stopping or age % period >= period * 0.9 - 1e-3

    def near_budget(self, pool: PoolSpec) -> bool:
        limit = pool.daily_budget * WARM_SHARE
        return limit < inf and self.spending.at_most(pool) >= limit

    def rivals(self, pool: PoolSpec, provider: str) -> list[PoolSpec]:
        """Return the other pools under that provider's cap."""
        spec = self.world.controller.spec
        if spec.providers[provider].max_machines is None:
            return []
        return [
            other
            for other in spec.pools.values()
            if other is not pool and any(source.provider == provider for source in other.sources)
        ]

    def _gives_way(self, machine: TrueMachine, pool: PoolSpec) -> bool:
        """Whether other pools want more machines under the cap than are free or being freed."""
        world = self.world
        cap = world.controller.spec.providers[machine.provider].max_machines
        wanted = sum(map(self._most_wanted, self.rivals(pool, machine.provider)))
        if cap is None or not wanted:
            return False
        there = [m for m in self.observed.counted.values() if m.provider == machine.provider]
        leaving = sum(m.dismissed and not m.call_failed for m in there)
        return wanted + self._most_wanted(pool) > cap - len(there) + leaving

    def _serves_another(self, machine: TrueMachine, pool: PoolSpec) -> bool:
        """Whether a dedicated machine holds room under a cap while another tenant waits."""
        if not (pool.dedicates and machine.landings):
            return False
        world = self.world
        counted = self.observed.counted.values()
        full = sum(m.pool.name == pool.name for m in counted) >= pool.max_machines
        if not full and world.controller.spec.providers[machine.provider].max_machines is None:
            return False
        tenants = {f"{job.repo} on {job.forge}" for job in self.known.waiting_for(pool)}
        if any(c.pool == pool.name and c.needs_a_slot for c in world.callers.values()):
            tenants.add("callers")
        return bool(tenants - {machine.tenant})

    def _most_wanted(self, pool: PoolSpec) -> int:
        """Return the most machines that the pool could want to add."""
        slots = self.known.most_waiting(pool)
        room = pool.max_machines - len(self.observed.staying(pool))
        return max(
            0,
            min(
                room,
                slots if pool.dedicates or pool.shapes else -(-slots // pool.slots_per_machine),
            ),
        )

    def of_runner(self, runner: TrueRunner, machine: TrueMachine) -> Ground | None:
        world, now = self.world, self.clock.now
        pool = world.controller.spec.pools.get(runner.pool.name)
        if pool is None or not self._is_offered(runner, pool):
            return Ground("its pool's labels have changed")
        if machine.left_for:
            return Ground("its machine is going, for a true cause")
        if not runner.registered or (runner.job and runner.job.state is not JobState.RUNNING):
            return Ground("the forge has deleted it, or ended its job")
        if machine.known_lost or (machine.pool.calls_home and not machine.reachable):
            return Ground("its guest is out of touch")
        if job := world.forges[runner.forge].jobs.get(runner.handle):
            if job.state is not JobState.QUEUED:
                return Ground("its one job is no longer queued")
            if job.misled_at >= runner.registered_at and job.told_at >= now - 30 * world.pace:
                return Ground("a false report says that its one job is over", False)
        if now <= machine.unsure_until:
            return Ground("the provider has put its machine in doubt", False)
        return PASSED_BY if self.passed_by(runner) is not None else None

    def _is_offered(self, runner: TrueRunner, pool: PoolSpec) -> bool:
        spec = self.world.controller.spec
        if not runner.shape:
            return pool.offers.get(runner.forge) == runner.labels
        allowed = facts.keeps(spec, pool, runner.shape)
        return allowed and facts.fits(spec, pool, runner.forge, runner.labels)

    def passed_by(self, runner: TrueRunner) -> list[TrueJob] | None:
        """Return the queued jobs beside which the runner has listened for long enough.

        The list is empty if only a count has stood for so long. With neither, return None.
        """
        world, spec = self.world, self.world.forges[runner.forge].spec
        limit = min(spec.deaf_after, max(runner.pool.grace, 3 * spec.settle))
        if not self._lasted(runner.launched_at, limit):
            return None
        if self._lasted(self.known.counted_since(runner.forge, runner.labels), limit):
            return []
        shown_since = self.clock.now - world.controller.may_seem_since(runner.launched_at) + limit
        return [
            job
            for job in self.known.seem_queued[runner.forge]
            if job.labels <= runner.labels and job.last_told_at >= shown_since
            if self._lasted(job.first_told_at, limit)
        ] or None
