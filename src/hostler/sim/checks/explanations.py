"""Check invariant 15: what hostler says about a wait, now and in its history, is true."""

from math import inf

from hostler.core.model.records import Decision, Job
from hostler.core.queries import Blocker, BlockerKind, PoolQueries
from hostler.core.reports import JobState
from hostler.core.shapes import pool_name
from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.failures import Failures, machine_keys, runner_keys
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model.invariants import Violation

STATES = frozenset(state.value for state in JobState)
FIRST_READ = 15.0  # after a start, what is on record stands for so long
ALARM_AFTER = 30.0


class Explanations:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        spending: Spending,
        waits: Waits,
    ) -> None:
        self.failures = failures
        self.known = known
        self.observed = observed
        self.spending = spending
        self.waits = waits
        self.world, self.clock = world, world.clock
        self._waiting: dict[str, str] = {}  # by pool, the reason that the history has in force
        self._alarms: dict[str, float] = {}  # by pool, since when
        self._told: dict[str, str] = {}  # by job, the last state that the history has

    def recorded(self, decisions: list[Decision]) -> None:
        for decision in decisions:
            if decision.kind == "pool.waiting":
                self._waiting[decision.pool] = decision.message
            elif decision.kind == "pool.served":
                self._waiting.pop(decision.pool, None)
            elif decision.job and (state := decision.kind[4:]) in STATES:
                self._told[decision.job] = state

    def job_saved(self, job: Job) -> None:
        if self._told.get(job.id) != job.state:
            raise Violation(
                15, f"{job.id} is {job.state}, and its history does not say so", job.ref
            )

    def audit(self, pool: PoolSpec) -> None:
        world, name = self.world, pool.name
        if self.clock.now < world.controller.started_at + FIRST_READ:
            return
        stale = next((part for part in self._waiting if pool_name(part) == name), "")
        if stale and not (self.known.most_waiting(pool) or asks_for_spares(pool.warm)):
            message = f"nobody waits for {stale}, and its history says: {self._waiting[stale]}"
            raise Violation(15, message, name)
        for part in world.controller.core.queries.pool(name).parts():
            self._check_causes(pool, part)

    def audit_alarm(self) -> None:
        """Check that hostler's own alarm for jobs which wait beside headroom stays off."""
        controller = self.world.controller
        self.world.coverage.check(Case.ALARMS)
        stalled = controller.core.queries.stalled(self.clock.now + controller.skew)
        self._alarms = {name: self._alarms.get(name, self.clock.now) for name in +stalled}
        for name, since in self._alarms.items():
            if self.clock.now - max(since, controller.started_at) > ALARM_AFTER:
                raise Violation(15, f"hostler says that {stalled[name]} stall in {name}", name)

    def _check_causes(self, pool: PoolSpec, part: PoolQueries) -> None:
        world, name, given = self.world, part.name, part.blockers()
        if not given and part.unserved():
            raise Violation(15, f"someone waits for {name}, and no cause is given", name)
        for blocker in given:
            holds = self._holds(pool, name, blocker)
            if holds is None:
                world.coverage.note_exempt(
                    Case.CAUSES, "a cap or budget may be reached, by what is on its way"
                )
            elif holds:
                world.coverage.check(Case.CAUSES, blocker.kind.name.lower())
            else:
                raise Violation(15, f"it is not the cause in {name} that {blocker.sentence}", name)

    def _holds(self, pool: PoolSpec, part: str, blocker: Blocker) -> bool | None:
        """Whether a blocker is true, or None where the world cannot tell."""
        world, name, room = self.world, pool.name, self.waits.room
        machines = list(self.observed.counted.values())
        match blocker.kind:
            case BlockerKind.PAUSED:
                return name in self.observed.paused
            case BlockerKind.STOPPING:
                return world.controller.stopping
            case BlockerKind.RUNNERS_FAIL | BlockerKind.REPO_REFUSES:
                return self.failures.last_at(runner_keys(blocker.forge, part)) > -inf
            case BlockerKind.MACHINES_FAIL:
                return self.failures.last_at(machine_keys(part, blocker.provider)) > -inf
            case BlockerKind.BUDGET:
                return _between(
                    self.spending.is_spent(pool), self.spending.at_most(pool) >= pool.daily_budget
                )
            case BlockerKind.FORGE_CAP:
                cap = world.forges[blocker.forge].spec.max_runners or inf
                full = len(self.observed.active(blocker.forge)) >= cap
                return _between(full, self.waits.at_runner_cap(blocker.forge))
            case BlockerKind.POOL_CAP:  # to raise it achieves nothing once the budget is spent
                taken = sum(m.pool.name == name for m in machines)
                taken += sum(c.pool == name and c.needs_a_slot for c in world.callers.values())
                full = taken >= pool.max_machines
                held = room.has_shapes(name) and room.may_fill_pool(pool)
                return not self.spending.is_spent(pool) and _between(full, held)
            case BlockerKind.RATE_LIMIT:
                return self.waits.is_throttled(pool)
            case BlockerKind.PROVIDER_CAP:
                cap = world.controller.spec.providers[blocker.provider].max_machines or inf
                full = sum(m.provider == blocker.provider for m in machines) >= cap
                held = world.scenario.shaped and room.may_fill_provider(blocker.provider, pool)
                return _between(
                    full, held or self.waits.provider_room(blocker.provider, machines) <= 0
                )
            case BlockerKind.NO_CATALOG:
                return room.is_unread(pool, blocker.provider)


def _between(surely: bool, possibly: bool) -> bool | None:
    return True if surely else None if possibly else False
