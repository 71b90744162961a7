"""One run: put the actors and checkers together, inject the timed faults, and see
that it settles.
"""

from math import inf

from hostler.sim.actors.callers import Caller
from hostler.sim.actors.context import Context
from hostler.sim.actors.controller import Controller
from hostler.sim.actors.forge import Forge
from hostler.sim.actors.forge_api import ForgeApi
from hostler.sim.actors.guests import Guests
from hostler.sim.actors.operator import Operator
from hostler.sim.actors.programs import Programs
from hostler.sim.actors.provider import Provider
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.suite import Checks
from hostler.sim.model.faults import OUTAGES, Dice
from hostler.sim.model.invariants import Violation
from hostler.sim.model.scenario import Scenario, cooled

AUDIT_EVERY = 10
INCIDENT_EVERY = 20
# How long the calm may go without a job being served, or the clean-up may last.
SETTLE_TIMEOUT = 2000
MAX_BACKOFF = 4000.0


class World(Context):
    """One scenario, from its first job until everything is served and cleaned up."""

    controller: Controller
    forges: dict[str, Forge]
    guests: Guests

    def __init__(self, scenario: Scenario, dice: Dice) -> None:
        super().__init__(scenario, dice)
        self._cooled = self._settled = False
        self._advanced = (inf, self.began_at)  # the least that was left to do, and since when

        self.controller = Controller(self)
        self.forges = {
            name: Forge(self, spec, scenario.profiles[name])
            for name, spec in scenario.spec.forges.items()
        }
        self.forge_apis = {n: ForgeApi(self, f, self.foreign_ids) for n, f in self.forges.items()}
        self.providers = {
            name: Provider(self, spec, self.foreign_ids)
            for name, spec in scenario.spec.providers.items()
        }
        self.guests, self.programs = Guests(self), Programs(self)
        self.operator, self.checks = Operator(self), Checks(self)
        dice.on_fault = self.checks.progress.injected

    def run(self) -> None:
        """Run until everything is served and cleaned up, or raise `Violation`."""
        clock, controller, scenario = self.clock, self.controller, self.scenario
        self.dice.rates = dict(scenario.faults)
        for job in scenario.jobs:
            self.pending(job.at, self.forges[job.forge].arrive, job)
        for number, (at, pool) in enumerate(scenario.callers):
            shape = scenario.caller_shapes.get(number, "")
            self.pending(at, Caller(self, pool, f"key{number}", shape).arrive)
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
        self.checks.waits.count_jobs()
        if not self.dice.injected:
            self.checks.progress.check_waste()
            self.checks.growth.check_reruns()

    def hostler_started(self, lost: float) -> None:
        self.checks.restarted(lost)
        self.guests.hub_started()
        for forge in self.forges.values():
            forge.webhooks.reconnect()

    def _incidents(self) -> None:
        """Inject the faults that come by the clock, such as crashes and outages."""
        dice, controller = self.dice, self.controller
        if dice.injects("crash_at_rest"):
            controller.crash()
        if dice.injects("clock_steps"):
            controller.step_wall_clock(dice.pick((-1, 1)) * dice.pick((7, 90, 3600, 86400)))
        self.operator.interfere()
        if dice.injects("outage"):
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
        self.operator.restore_config()

    def _audit(self) -> None:
        """Run the regular checks.

        Once all work is done, turn warm capacity off, and await the end.
        """
        self.checks.audit()
        if self._pending:
            return
        undone = self.checks.progress.unserved()
        if not undone and not self._cooled:
            self._cooled, self._advanced = True, (inf, self.clock.now)
            self.controller.reconfigure(cooled(self.controller.config))
        undone = undone or self.checks.progress.leftovers()
        self._settled = not undone
        if len(undone) < self._advanced[0]:
            self._advanced = (len(undone), self.clock.now)
        elif self.clock.now - self._advanced[1] > SETTLE_TIMEOUT * self.pace + MAX_BACKOFF:
            names = [item.split()[1] for item in undone[:3]]
            raise Violation(11, f"long after the faults stopped: {', '.join(undone[:8])}", *names)
