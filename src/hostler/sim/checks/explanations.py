"""Check invariant 15: what hostler says about a wait, now and in its history, is true."""

from math import inf

from hostler.core.model.records import Decision, Job
from hostler.core.queries import Blocker, BlockerKind
from hostler.core.reports import JobState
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
        asked = world.controller.core.queries.pool(name)
        given = asked.blockers()
        if not given and asked.unserved():
            raise Violation(15, f"someone waits for {name}, and no cause is given", name)
        if name in self._waiting and not (
            self.known.most_waiting(pool) or asks_for_spares(pool.warm)
        ):
            message = f"nobody waits for {name}, and its history says: {self._waiting[name]}"
            raise Violation(15, message, name)
        for blocker in given:
            holds = self._holds(pool, blocker)
            if holds is None:
                world.coverage.note_exempt(
                    Case.CAUSES, "a cap or budget may be reached, by what is on its way"
                )
            elif holds:
                world.coverage.check(Case.CAUSES, blocker.kind.name.lower())
            else:
                raise Violation(15, f"it is not the cause in {name} that {blocker.sentence}", name)

    def _holds(self, pool: PoolSpec, blocker: Blocker) -> bool | None:
        """Whether a blocker is true, or None where the world cannot tell."""
        world, name = self.world, pool.name
        machines = list(self.observed.counted.values())
        match blocker.kind:
            case BlockerKind.PAUSED:
                return name in self.observed.paused
            case BlockerKind.STOPPING:
                return world.controller.stopping
            case BlockerKind.RUNNERS_FAIL | BlockerKind.REPO_REFUSES:
                return self.failures.last_at(runner_keys(blocker.forge, name)) > -inf
            case BlockerKind.MACHINES_FAIL:
                return self.failures.last_at(machine_keys(name, blocker.provider)) > -inf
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
                return full and not self.spending.is_spent(pool)
            case BlockerKind.RATE_LIMIT:
                return self.waits.is_throttled(pool)
            case BlockerKind.PROVIDER_CAP:
                cap = world.controller.spec.providers[blocker.provider].max_machines or inf
                full = sum(m.provider == blocker.provider for m in machines) >= cap
                return _between(full, self.waits.provider_room(blocker.provider, machines) <= 0)
            case BlockerKind.NO_CATALOG:
                return False


def _between(surely: bool, possibly: bool) -> bool | None:
    return True if surely else None if possibly else False
