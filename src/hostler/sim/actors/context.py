"""What the actors share, and the calls by which they affect one another.

The actors form a ring: a forge gives a job to a runner program, whose exit its guest reports to
hostler, which calls the forge. Each therefore knows the others only by these protocols.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from hostler.core import actions as a
from hostler.core.events import Event
from hostler.core.reports import Fault
from hostler.core.spec import Spec
from hostler.errors import HostlerError
from hostler.sim.checks.coverage import Coverage
from hostler.sim.checks.suite import Checks
from hostler.sim.model.faults import Dice
from hostler.sim.model.forge_profiles import ForgeProfile
from hostler.sim.model.scenario import Scenario
from hostler.sim.model.trail import Trail
from hostler.sim.model.truth import TrueCaller, TrueJob, TrueMachine, TrueRunner
from hostler.virtual.clock import Clock

MIDNIGHT = 1_800_057_600.0  # a real Unix time, so that floats round as they do in use
# Another installation of the same name, and somebody's own.
FOREIGN_IDS = ("hostler-zzz999-m1", "hostler-zzz999-r2", "build-box")


class ControllerCalls(Protocol):
    up: bool
    skew: float
    started_at: float
    steps: int
    config: Spec

    def post(self, event: Event) -> None: ...
    def submit(
        self,
        event: Event,
        done: Callable[[], object] | None = None,
        refused: Callable[[HostlerError], object] | None = None,
        lost: Callable[[], object] | None = None,
    ) -> None: ...
    def reconfigure(self, spec: Spec) -> None: ...
    def shut_down(self) -> None: ...


class ForgeCalls(Protocol):
    profile: ForgeProfile

    def listen(self, runner: TrueRunner) -> None: ...
    def abandon(self, runner: TrueRunner) -> None: ...
    def end(self, job: TrueJob, runner: TrueRunner | None, conclusion: str) -> bool: ...
    def advertise(self, pool: str, capacity: int) -> None: ...


class ForgeApiCalls(Protocol):
    def answer(self, call: a.ForgeCall, began: float) -> Event | Fault: ...


class ProviderCalls(Protocol):
    def answer(self, call: a.ProviderCall, began: float) -> Event | Fault: ...
    def stop(self, machine: TrueMachine) -> None: ...


class GuestCalls(Protocol):
    def boot(self, machine: TrueMachine) -> None: ...
    def command(self, command: a.GuestCommand) -> None: ...
    def report(self, runner: TrueRunner) -> None: ...
    def cut_off(self, machine: TrueMachine) -> None: ...
    def power_off(self, machine: TrueMachine, cause: a.Action | None) -> None: ...
    def freeze(self, machine: TrueMachine, cause: a.Action) -> None: ...
    def thaw(self, machine: TrueMachine) -> None: ...
    def hub_stopped(self) -> None: ...


class ProgramCalls(Protocol):
    def start(self, runner: TrueRunner, machine: TrueMachine, slot: int) -> None: ...
    def receive(self, runner: TrueRunner, job: TrueJob) -> None: ...
    def miss(self, runner: TrueRunner) -> None: ...
    def forgotten(self, runner: TrueRunner) -> None: ...
    def orphaned(self, runner: TrueRunner) -> None: ...
    def job_cancelled(self, runner: TrueRunner) -> None: ...
    def stop(self, runner: TrueRunner, command: a.StopRunner) -> None: ...
    def kill(self, runner: TrueRunner, cause: a.Action | None) -> None: ...


class Context(ABC):
    """One run's clock, dice and facts. `sim/run.py` adds the actors and the checkers."""

    controller: ControllerCalls
    forges: Mapping[str, ForgeCalls]
    forge_apis: Mapping[str, ForgeApiCalls]
    providers: Mapping[str, ProviderCalls]
    guests: GuestCalls
    programs: ProgramCalls
    checks: Checks

    def __init__(self, scenario: Scenario, dice: Dice) -> None:
        self.scenario, self.dice, self.pace = scenario, dice, scenario.pace
        self.began_at = MIDNIGHT - scenario.midnight_at
        self.clock = Clock(self.began_at)
        self.trail = Trail(self.began_at)
        self.coverage = Coverage.empty()
        self.machines: dict[str, TrueMachine] = {}
        self.runners: dict[str, TrueRunner] = {}
        self.callers: dict[str, TrueCaller] = {}
        self.foreign_ids = FOREIGN_IDS if dice.chance(0.3) else ()
        self.runner_start_time = dice.pick((0, 1, 1, 3))
        self._pending = 0

    @abstractmethod
    def hostler_started(self, lost: float) -> None:
        """Tell everyone that hostler is up, with a clock that has lost so many seconds."""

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
