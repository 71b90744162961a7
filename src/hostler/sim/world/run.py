"""One run: the parts put together, the faults that come by the clock, and the ending."""

from collections.abc import Callable
from math import inf
from typing import Any

from hostler.sim.checks.coverage import Case, Coverage
from hostler.sim.checks.decisions import Decisions
from hostler.sim.checks.exemptions import Grounds
from hostler.sim.checks.explanations import Explanations
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.invariants import Violation
from hostler.sim.checks.job_knowledge import News
from hostler.sim.checks.observations import Witness
from hostler.sim.checks.order import Order
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.removals import Removals
from hostler.sim.checks.retries import Retries
from hostler.sim.checks.safety import Safety
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.waits import Waits
from hostler.sim.scenario import Scenario, cooled
from hostler.sim.trail import Trail
from hostler.sim.world.callers import Caller
from hostler.sim.world.controller import Controller
from hostler.sim.world.faults import OUTAGES, Dice
from hostler.sim.world.forge import Forge
from hostler.sim.world.forge_api import ForgeApi
from hostler.sim.world.guests import Guests
from hostler.sim.world.operator import Operator
from hostler.sim.world.programs import Programs
from hostler.sim.world.provider import Provider
from hostler.sim.world.truth import TrueMachine, TrueRunner
from hostler.virtual.clock import Clock

MIDNIGHT = 1_800_057_600.0  # a real Unix time, so that floats round as they do in use
# Another installation of the same name, and somebody's own.
STRANGERS = ("hostler-zzz999-m1", "hostler-zzz999-r2", "build-box")
AUDIT_EVERY = 10
INCIDENT_EVERY = 20
# How long the calm may go without a job being served, or the clean-up may last.
PATIENCE = 2000
LONGEST_BACKOFF = 4000.0


class World:
    def __init__(self, scenario: Scenario, dice: Dice) -> None:
        self.scenario, self.dice, self.pace = scenario, dice, scenario.pace
        self.began_at = MIDNIGHT - scenario.midnight_at
        self.clock = Clock(self.began_at)
        self.trail = Trail(self.began_at)
        self.machines: dict[str, TrueMachine] = {}
        self.runners: dict[str, TrueRunner] = {}
        self.callers: dict[str, Caller] = {}
        self.strangers = STRANGERS if dice.chance(0.3) else ()
        self.runner_start_time = dice.pick((0, 1, 1, 3))
        self._cooled = self._settled = False
        self._pending = 0
        self._advanced = (inf, self.began_at)  # the least that was left to do, and since when

        self.controller = Controller(self)
        self.forges = {
            name: Forge(self, spec, scenario.manners[name])
            for name, spec in scenario.spec.forges.items()
        }
        self.forge_apis = {n: ForgeApi(self, f, self.strangers) for n, f in self.forges.items()}
        self.providers = {
            name: Provider(self, spec, self.strangers)
            for name, spec in scenario.spec.providers.items()
        }
        self.guests, self.programs = Guests(self), Programs(self)
        self.operator, self.coverage = Operator(self), Coverage.empty()
        self.news, self.failures = News(self), Failures(self)
        self.witness, self.grounds = Witness(self), Grounds(self)
        self.decisions = Decisions(self)
        self.safety, self.spending, self.removals = Safety(self), Spending(self), Removals(self)
        self.waits, self.order, self.progress = Waits(self), Order(self), Progress(self)
        self.explanations, self.retries = Explanations(self), Retries(self)
        dice.on_strike = self.progress.struck

    def run(self) -> None:
        """Returns once everything is served and cleaned up. Raises `Violation`."""
        clock, controller, scenario = self.clock, self.controller, self.scenario
        self.dice.rates = dict(scenario.faults)
        for job in scenario.jobs:
            self.pending(job.at, self.forges[job.forge].submit, job.labels, job.duration, job.repo)
        for number, (at, pool) in enumerate(scenario.callers):
            self.pending(at, Caller(self, pool, f"key{number}").arrive)
        if scenario.faults:
            clock.after(INCIDENT_EVERY * self.pace, self._incidents)
        if scenario.faults or any(p.daily_budget < inf for p in scenario.spec.pools.values()):
            self.pending(scenario.calm_at, self._calm_down)
        controller.start()
        audit_at = clock.now
        while not self._settled:
            clock.advance(controller.wake_at)
            while controller.inbox or controller.wake_at <= clock.now:
                controller.step()
            if clock.now >= audit_at and controller.up and not controller.stopping:
                audit_at = clock.now + AUDIT_EVERY * self.pace
                clock.after(AUDIT_EVERY * self.pace, int)  # time moves even if the core sleeps
                self._audit()
        self.coverage.check(Case.RUNS)
        self.waits.count_jobs()
        if not self.dice.struck:
            self.progress.check_waste()

    def later(self, delay: float, fault: Callable[..., object], *args: Any) -> None:
        """A fault that is called off if the calm comes first."""
        if self.clock.now + delay < self.began_at + self.scenario.calm_at:
            self.clock.after(delay, fault, *args)

    def pending(self, delay: float, happen: Callable[..., object], *args: Any) -> None:
        """Something that the run must not end without."""

        def happens() -> None:
            self._pending -= 1
            happen(*args)

        self._pending += 1
        self.clock.after(delay, happens)

    def hostler_started(self, lost: float) -> None:
        self.witness.restarted(lost)
        self.guests.hub_started()
        for forge in self.forges.values():
            forge.hooks.reconnect()

    def _incidents(self) -> None:
        dice, controller = self.dice, self.controller
        if dice.strikes("crash_at_rest"):
            controller.crash()
        if dice.strikes("clock_steps"):
            controller.step_wall_clock(dice.pick((-1, 1)) * dice.pick((7, 90, 3600, 86400)))
        self.operator.meddle()
        if dice.strikes("outage"):
            fault = dice.pick(OUTAGES)
            self.trail.note(self.clock.now, f"an outage begins: {fault}")
            dice.rates[fault] = 1.0
            self.later(dice.pick((30, 100, 300)) * self.pace, self._end_outage, fault)
        self.later(dice.between(1, 2 * INCIDENT_EVERY * self.pace), self._incidents)

    def _end_outage(self, fault: str) -> None:
        self.trail.note(self.clock.now, f"the outage ends: {fault}")
        self.dice.rates[fault] = self.scenario.faults.get(fault, 0.0)

    def _calm_down(self) -> None:
        self.trail.note(self.clock.now, "the faults stop")
        self.dice.rates = {}
        self.operator.put_things_right()

    def _audit(self) -> None:
        self.waits.audit()
        self.progress.audit()
        for forge in self.forges.values():
            self.safety.audit_adverts(forge)
        for pool in self.controller.spec.pools.values():
            self.removals.audit(pool)
            self.explanations.audit(pool)
        if self._pending:
            return
        undone = self.progress.unserved()
        if not undone and not self._cooled:
            self._cooled, self._advanced = True, (inf, self.clock.now)
            self.controller.reconfigure(cooled(self.controller.config))
        undone = undone or self.progress.leftovers()
        self._settled = not undone
        if len(undone) < self._advanced[0]:
            self._advanced = (len(undone), self.clock.now)
        elif self.clock.now - self._advanced[1] > PATIENCE * self.pace + LONGEST_BACKOFF:
            names = [item.split()[1] for item in undone[:3]]
            raise Violation(11, f"long after the faults stopped: {', '.join(undone[:8])}", *names)
