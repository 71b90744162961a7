"""Check invariants 6, 7 and 14: what is removed and on what evidence, and what is wrongly kept."""

from math import ceil, inf

from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec, WarmRule
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.exemptions import NEW_IMAGE, Ground, Grounds
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import is_current, keeps_runners_warm, room
from hostler.sim.checks.retries import Retries
from hostler.sim.checks.stages import Stages
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueJob, TrueMachine, TrueRunner


def _has_worked(machine: TrueMachine) -> bool:
    """Whether hostler has been told that each runner on it got a job, so its end is no failure."""
    runners = [*machine.runners.values(), *filter(None, [machine.boot_runner])]
    known = all(runner.known_used or runner.shown_busy for runner in runners)
    return bool(runners) and known and machine.landings == machine.uses


def _by_shape(machines: list[TrueMachine]) -> list[list[TrueMachine]]:
    shapes = dict.fromkeys(machine.shape for machine in machines)
    return [[machine for machine in machines if machine.shape == shape] for shape in shapes]


class Removals:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        grounds: Grounds,
        waits: Waits,
        retries: Retries,
        stages: Stages,
    ) -> None:
        self.stages = stages
        self.failures = failures
        self.known = known
        self.observed = observed
        self.grounds = grounds
        self.waits = waits
        self.retries = retries
        self.world, self.clock = world, world.clock
        self._surplus_since: dict[str, float] = {}

    def leaving(self, machine: TrueMachine) -> None:
        """Check the decision to drain or delete a machine, which is never taken back."""
        world, grounds = self.world, self.grounds
        pool = world.controller.spec.pools.get(machine.pool.name)
        if not machine.sent or (room(machine, machine.landings) <= 0 and not machine.leases):
            machine.left_for = "it is used up"
            if machine.sent and grounds.failure(machine) and not _has_worked(machine):
                self.retries.failed(machine)
            return
        breach = self._too_soon(machine, pool) if pool else None
        ground = grounds.of_machine(machine)
        if ground is None and breach is not None:
            raise breach
        if ground is None or (pool and breach is None and not ground.failure):
            ground = Ground("it has been idle for idle_time")
        machine.left_for = ground.name
        self._count(Case.DELETES, ground)
        if ground.failure and not _has_worked(machine):
            self.retries.failed(machine)
        elif ground is NEW_IMAGE and pool:
            self.retries.replacing(machine, pool)

    def _count(self, case: Case, ground: Ground) -> None:
        coverage = self.world.coverage
        (coverage.check if ground.checked else coverage.note_exempt)(case, ground.name)

    def _too_soon(self, machine: TrueMachine, pool: PoolSpec) -> Violation | None:
        """Return what would be wrong with removing the machine only for being idle."""
        if machine.leases or machine.idle_since == inf:
            return Violation(7, f"{machine.id} is drained before it is idle", machine.id)
        rule, idle = (
            self.world.controller.warm_rule(pool),
            self.world.controller.may_seem_since(machine.idle_since),
        )
        others = [other for other in self.observed.staying(pool) if other is not machine]
        if staged := 0 if machine.shape else self.stages.least(pool):
            self.world.coverage.check(Case.STAGES)
            others = [other for other in others if other.sent]  # and not ordered in its place
        spare = sum(room(other, other.uses - len(other.leases)) for other in others)
        paused = pool.name in self.observed.paused
        dedicated = pool.dedicates and machine.landings  # so it was not warm
        moves = pool.shapes  # `min_idle` may have just passed to another shape
        warm = max(0 if moves else rule.min_idle, staged)
        if spare < warm and not (paused or dedicated or keeps_runners_warm(pool)):
            message = f"deleting {machine.id} leaves {spare} slots, and {warm} must be warm"
            return Violation(6, message, machine.id, *(other.id for other in others))
        if idle < rule.idle_time and not pool.warm.wait_cost:
            message = f"{machine.id} is deleted after {idle:.0f} s idle, of {rule.idle_time:.0f} s"
            return Violation(7, message, machine.id)
        return None

    def forgotten(self, machine: TrueMachine) -> None:
        self.world.coverage.check(Case.ABSENCES)
        if machine.exists:
            invariant = 14 if machine.denied_until > -inf else 7
            raise Violation(invariant, f"{machine.id} is taken to be gone, but exists", machine.id)
        if machine.uncertain_until > self.clock.now and not machine.shown:
            raise Violation(3, f"{machine.id} is dropped before its horizon", machine.id)

    def job_dropped(self, job: TrueJob) -> None:
        world, runner = self.world, job.runner
        exemption = ""
        if job.state is JobState.QUEUED:
            if job.since < self.known.read_at.get(job.forge, inf) and job.told_at < self.clock.now:
                raise Violation(7, f"{job.id} is taken to be over, but no read said so", job.id)
            exemption = "a false report says that it is over"
        elif runner and runner.running_job is job:
            if job.false_end_at >= job.since:
                exemption = "a false report says that it is over"
            elif runner.machine and runner.machine.forced:
                exemption = "an operator is ending it by force"
            elif runner.named_at < self.clock.now and not (job.former or runner.over):
                message = f"{job.id} is taken to be over, and {runner.name} still runs it"
                raise Violation(14, message, job.id, runner.name)
            else:
                exemption = "nothing has said which runner has it"
        world.coverage.note(Case.ABSENCES, exemption)

    def holding(self, runner: TrueRunner) -> None:
        """Allow a job to be held back, if this runner has truly listened beside it for too long."""
        if (jobs := self.grounds.passed_by(runner)) is not None:
            self.waits.may_hold(runner, jobs)

    def retiring(self, runner: TrueRunner) -> None:
        """Check that a sound runner is retired only after its grace and its idle readings."""
        world, machine = self.world, runner.host
        if runner.retired or machine is None:
            return
        runner.retired = True
        ground = self.grounds.of_runner(runner, machine)
        pool = world.controller.spec.pools.get(runner.pool.name)
        breach = self._retired_too_soon(runner, machine, pool) if pool else None
        if ground is None and breach is not None:
            raise breach
        if ground is None or (pool and breach is None):
            ground = Ground("it has listened for grace, and was read as idle")
        if runner.registered and not (runner.job and runner.job.state is JobState.DONE):
            self._count(Case.RETIREMENTS, ground)

    def _retired_too_soon(
        self, runner: TrueRunner, machine: TrueMachine, pool: PoolSpec
    ) -> Violation | None:
        listened = self.world.controller.may_seem_since(runner.launched_at)
        readings = [began for began in runner.idle_readings if began >= runner.wanted_at]
        span, needed = max(readings) - min(readings) if readings else 0, pool.idle_confirmation
        if listened < pool.grace:
            wrong = f"after {listened:.0f} s, of {pool.grace:.0f} s grace"
        elif span < needed:
            wrong = f"on {span:.0f} s of idle readings, of {needed:.0f} s"
        else:
            return None
        return Violation(7, f"{runner.name} is retired {wrong}", runner.name, machine.id)

    def audit(self, pool: PoolSpec) -> None:
        machines, rule = self.observed.staying(pool), self.world.controller.warm_rule(pool)
        if (kept := sum(machine.kept for machine in machines)) > pool.max_kept:
            raise Violation(10, f"{pool.name} keeps {kept} failed machines, of {pool.max_kept}")
        if keeps_runners_warm(pool):
            self._note_wanted(pool, machines, rule)
        elif any(self._has_surplus(pool, alike, rule) for alike in _by_shape(machines)):
            since = self._surplus_since.setdefault(pool.name, self.clock.now)
            if since > self.world.controller.started_at and self.clock.now > since:
                message = f"{pool.name} keeps an idle machine past its idle time, with no need"
                raise Violation(6, message, *(machine.id for machine in machines))
            return
        self._surplus_since.pop(pool.name, None)

    def _note_wanted(self, pool: PoolSpec, machines: list[TrueMachine], rule: WarmRule) -> None:
        unused = sum(len(machine.leases) for machine in machines)
        shared = len(pool.offers) > 1 or any(n == pool.name for _, n in self.world.scenario.callers)
        shared = shared or any(self.grounds.rivals(pool, s.provider) for s in pool.sources)
        shared = shared or any(self.grounds.room.weighs(s.provider) for s in pool.sources)
        forges = self.world.controller.spec.forges
        shared = shared or any(forges[name].max_runners is not None for name in pool.offers)
        halted = pool.name in self.observed.paused or self.grounds.near_budget(pool)
        if unused <= rule.min_idle and not (shared or halted or pool.fenced or pool.shapes):
            for machine in machines:
                for runner in machine.runners.values():
                    if not (runner.handle or runner.shown_busy):
                        runner.wanted_at = self.clock.now

    def _has_surplus(self, pool: PoolSpec, machines: list[TrueMachine], rule: WarmRule) -> bool:
        world = self.world
        billing = max(
            world.controller.spec.providers[s.provider].billing_period for s in pool.sources
        )
        before = self.clock.now - rule.idle_time - 20 * world.pace
        idle = [
            room(m, m.landings)
            for m in machines
            if m.idle_since < before and m.reachable and not (m.leases or m.left_for or m.parked)
            if is_current(m, pool) and m.health_failures < pool.failure_threshold
        ]
        if not idle:
            return False
        refused = (self.failures.last_at((("register", name),)) > -inf for name in pool.offers)
        exemption = first_true({
            "it may be paid for": billing,
            "the forecast decides": pool.warm.wait_cost,
            "hostler has just started": world.controller.started_at > before,
            "jobs wait for a registration": any(refused) and self.known.most_waiting(pool),
        })  # fmt: skip
        if not world.coverage.note(Case.SURPLUSES, exemption):
            return False
        busy = sum(len(machine.leases) for machine in machines)
        promised = sum(caller.pool == pool.name for caller in world.callers.values())
        if pool.dedicates:  # the other slots of the callers' machine are not warm
            promised = ceil(promised / pool.slots_per_machine) * pool.slots_per_machine
        scaled = ceil((busy + promised) * rule.scale_factor)
        wanted = max(rule.min_idle, scaled, self.stages.most(pool)) + promised
        return sum(idle) - max(idle) >= wanted
