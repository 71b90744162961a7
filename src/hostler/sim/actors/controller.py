"""Simulate the runtime around the real core: commit, act, crash, and restart from the stored
records.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

from hostler.core import actions as a
from hostler.core.engine import Core, Step
from hostler.core.events import ClockStepped, Event, Failed, Reconfigured, ShuttingDown
from hostler.core.reports import Fault
from hostler.core.spec import Spec
from hostler.errors import HostlerError, NoCapacity, Refused
from hostler.sim.actors.context import Context
from hostler.sim.actors.forge_api import TIMED_OUT
from hostler.sim.checks.coverage import Case
from hostler.sim.model.invariants import Violation
from hostler.sim.model.scenario import PREFIX
from hostler.sim.model.truth import TrueController

MAX_STEPS_A_SECOND = 500
REPLAN_EVERY = 11  # steps, between checks that planning again does nothing
CHECK_DISK_EVERY = 3 * REPLAN_EVERY
QUICK_ANSWER = 1 / 64  # of a second, or else the load on the forge would keep every poll slow
OUTLIVE_A_CRASH = (a.CreateMachine, a.DeleteMachine, a.RegisterRunner)


@dataclass(slots=True)
class Reply:
    done: Callable[[], object] | None
    refused: Callable[[HostlerError], object] | None
    lost: Callable[[], object] | None


class Controller(TrueController):
    def __init__(self, world: Context) -> None:
        super().__init__(world.clock, world.scenario.spec)
        self.world, self.dice = world, world.dice
        self.config = self.spec  # as it is on disk
        self.wake_at = inf
        self.inbox: list[tuple[Event, Reply | None]] = []
        self._stopped_at: float | None = None
        self._life = 0
        self._instant = (0.0, 0)  # when it began, and at which step
        self._punctual = self.dice.chance(0.2)  # or else it wakes on the next whole second
        self._latency = self.dice.pick((0, 1, 1))

    def start(self) -> None:
        wall = self.wall
        now = max(wall, self._stopped_at or wall)
        self._earlier_skews.append((self.clock.now, self.skew))
        lost = max(0.0, self.skew - (now - self.clock.now))
        self.skew, self.spec, self.up = now - self.clock.now, self.config, True
        self.started_at = self.wake_at = self.clock.now
        self.world.trail.note(self.clock.now, f"hostler starts, its clock {self.skew:+.0f} s out")
        self.core = Core(self.spec, PREFIX, now, self.disk.load(), self._stopped_at)
        self.post(ClockStepped(wall - now))
        self.world.hostler_started(lost)

    def crash(self) -> None:
        if not self.up:
            return
        self.world.trail.note(self.clock.now, "hostler crashes")
        self.up, self.stopping, self.wake_at = False, False, inf
        self._life += 1
        unanswered, self.inbox = self.inbox, []
        for _, reply in unanswered:
            if reply and reply.lost:
                reply.lost()
        self.world.guests.hub_stopped()
        self.clock.after(self.dice.pick((1, 1, 5, 30, 100)) * self.world.pace, self.start)

    def shut_down(self) -> None:
        if self.up and not self.stopping:
            self.stopping = True
            self.post(ShuttingDown())
            self.clock.after(self.dice.between(1, 30), self._exit, self._life)

    def _exit(self, life: int) -> None:
        if life == self._life:
            self.crash()

    def step_wall_clock(self, by: float) -> None:
        self._wall_error += by
        self.post(ClockStepped(self._wall_error - self.skew))

    def reconfigure(self, spec: Spec) -> None:
        self.config = spec
        self.post(Reconfigured(spec))

    def post(self, event: Event) -> None:
        if self.up:
            self.inbox.append((event, None))

    def submit(
        self,
        event: Event,
        done: Callable[[], object] | None = None,
        refused: Callable[[HostlerError], object] | None = None,
        lost: Callable[[], object] | None = None,
    ) -> None:
        """Post an event whose sender learns whether it was committed, refused or lost."""
        if self.up:
            self.inbox.append((event, Reply(done, refused, lost)))
        elif lost:
            lost()

    def step(self) -> None:
        """Run one step of the core, with a chance of a crash before or after each effect."""
        world, dice, now = self.world, self.dice, self.clock.now
        self._count_step(now)
        refusals: dict[int, HostlerError] = {}
        handle, log, its_now = self.core.handle, world.trail.entries.append, now + self.skew
        for event, reply in self.inbox:
            log((now, event))
            try:
                handle(event, its_now)
            except (Refused, NoCapacity) as refusal:
                if not (reply and reply.refused):
                    raise
                refusals[id(event)] = refusal
                world.trail.note(now, f"refused: {refusal}")
        step = self.core.plan(its_now)
        stormy = dice.rates
        if stormy and dice.injects("crash_before_commit"):
            self.crash()
            return
        self._commit(step)
        if self.inbox:
            self._answer(refusals)
        if step.records:
            world.checks.decisions.committed(step.records)
        for decision in step.decisions:
            if decision.kind == "job.held":
                world.checks.removals.holding(world.runners[decision.runner])
        for action in step.actions:
            log((now, action))
            world.checks.decisions.decided(action)
            if type(action) is a.ReadDemand:
                world.checks.polls.polling(action.forge)
        if world.coverage.note(Case.STEPS, "not sampled" if self.steps % REPLAN_EVERY else ""):
            self._plan_again(its_now)
        wake_at = step.wake_at - self.skew
        self.wake_at = wake_at if self._punctual or wake_at == inf else float(ceil(wake_at))
        if stormy and dice.injects("crash_after_commit"):
            self.crash()
            return
        for action in step.actions:
            self._send(action, its_now)
            if stormy and dice.injects("crash_after_action"):
                self.crash()
                return

    def _count_step(self, now: float) -> None:
        self.steps += 1
        if now - self._instant[0] >= 1:
            self._instant = (now, self.steps)
        elif self.steps - self._instant[1] > MAX_STEPS_A_SECOND:
            raise Violation(10, f"the core took {MAX_STEPS_A_SECOND} steps within a second")

    def _commit(self, step: Step) -> None:
        self._stopped_at = step.now
        if step.decisions:
            self.world.trail.decided(self.clock.now, step.decisions)
            self.world.checks.explanations.recorded(step.decisions)
        if step.records:
            self.disk.commit(step.records)

    def _answer(self, refusals: dict[int, HostlerError]) -> None:
        handled, self.inbox = self.inbox, []
        checks = self.world.checks
        told = checks.told if self.world.scenario.staged else checks.observed.told
        for event, reply in handled:
            if isinstance(event, Reconfigured):
                self.spec = event.spec
            if refusals and id(event) in refusals:
                assert reply and reply.refused
                reply.refused(refusals[id(event)])
                continue
            told(event)
            if reply and reply.done:
                reply.done()

    def _plan_again(self, now: float) -> None:
        """Check that planning again does nothing, and that every change was stored."""
        again = self.core.plan(now)
        if done := [*again.actions, *again.records, *again.decisions]:
            raise Violation(12, f"planning again gave {done[0]}")
        if self.steps % CHECK_DISK_EVERY == 0 and (found := self.disk.uncommitted()):
            id, names = found
            raise Violation(8, f"{names} of {id} changed with no commit", id)

    def _send(self, action: a.Action, began: float) -> None:
        if isinstance(action, a.GuestCommand):
            self.world.guests.command(action)
            return
        if isinstance(action, a.Advertise):
            self.world.forges[action.forge].advertise(action.pool, action.capacity)
            return
        assert isinstance(action, a.ForgeCall | a.ProviderCall)
        if self.dice.injects("slow_call"):
            there, back = (self.dice.between(0, most * self.world.pace) for most in (5, 25))
            self.clock.after(there, self._arrive, action, began, self._life, back)
        elif type(action) is a.ReadDemand and self.spec.forges[action.forge].quick_poll < inf:
            self._arrive(action, began, self._life, self._latency * QUICK_ANSWER)
        else:
            self._arrive(action, began, self._life, self._latency)

    def _arrive(
        self, call: a.ForgeCall | a.ProviderCall, began: float, life: int, back: float
    ) -> None:
        if life != self._life and not isinstance(call, OUTLIVE_A_CRASH):
            return
        if isinstance(call, a.ForgeCall):
            answer = self.world.forge_apis[call.forge].answer(call, began)
        else:
            answer = self.world.providers[call.provider].answer(call, began)
            if isinstance(call, a.CreateMachine) and self.dice.injects("create_hangs"):
                answer, back = self.dice.pick((answer, TIMED_OUT)), 40.0 * self.world.pace
        event = Failed(call, answer) if isinstance(answer, Fault) else answer
        if back:
            self.clock.after(back, self._return, event, life)
        else:
            self._return(event, life)

    def _return(self, event: Event, life: int) -> None:
        if life == self._life:
            self.inbox.append((event, None))
