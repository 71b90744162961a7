"""Track what the core has been told about machines, runners and pools.

Only what was committed counts. An event that was handled just before a crash was never told.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import (
    Fault,
    FaultKind,
    Power,
    Presence,
    RunnerReport,
)
from hostler.core.spec import PoolSpec, Spec
from hostler.sim.checks.failures import Failures, machine_keys
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.view import WorldView
from hostler.sim.model.truth import TrueMachine, TrueRunner

MAX_RETRY_DELAY = 120  # between failing calls about one machine


class Observations:
    def __init__(self, world: WorldView, failures: Failures, known: JobKnowledge) -> None:
        self.failures = failures
        self.known = known
        self.world, self.clock = world, world.clock
        self.counted: dict[str, TrueMachine] = {}  # not yet written off
        self.dropped_pools: set[str] = set()
        self.paused: set[str] = set()
        self.drained: set[str] = set()
        self.configured_at = -inf
        self.specs = [world.scenario.spec]  # each that has been in force
        self.false_orphans: set[str] = (
            set()
        )  # gone, but lagging lists have made them look like orphans
        self.ordered_at: dict[tuple[str, str], float] = {}  # the last machine, by pool or provider
        self.on_loss_handled: Callable[[str], object] = len
        self._templates = _templates(world.scenario.spec)
        self._on_event: dict[type, Callable[[Any], object]] = {
            e.JobsHinted: self.known.notified,
            e.DemandCounted: self.known.counted,
            e.DemandRead: self._demand,
            e.RunnersListed: lambda event: self._readings(event.runners, event.began),
            e.RunnerRead: self._runner_read,
            e.RunnerReported: self._runner_reported,
            e.CordonAnswered: self._cordon_answered,
            e.Failed: self._failed,
            e.MachineRead: self._machine_read,
            e.DeleteAccepted: lambda event: self._write_off(event.machine) if event.gone else None,
            e.MachineCreated: self._created,
            e.GuestSeen: self._guest,
            e.GuestLost: self._guest,
            e.GuestFailed: self._guest,
            e.HealthReported: self._health,
            e.RemoveMachine: self._removal,
            e.SetPoolMode: self._mode,
            e.RunnerDeregistered: self._deregistered,
            e.Reconfigured: lambda _: self.reconfigured(),
        }

    def told(self, event: e.Event) -> None:
        if type(event) is e.LossHandled and event.done:
            self.on_loss_handled(event.runner)
        if note := self._on_event.get(type(event)):
            note(event)

    def staying(self, pool: PoolSpec) -> list[TrueMachine]:
        return [m for m in self.counted.values() if m.pool.name == pool.name and not m.dismissed]

    def versions(self, pool: str) -> list[PoolSpec]:
        """Return each config that the pool has had."""
        return [spec.pools[pool] for spec in self.specs if pool in spec.pools]

    def active(self, forge: str) -> list[TrueRunner]:
        return [r for r in self.world.runners.values() if r.forge == forge and not r.over]

    def reconfigured(self) -> None:
        spec, self.configured_at = self.world.controller.spec, self.clock.now
        if spec is not self.specs[-1]:
            self.specs.append(spec)
        self.dropped_pools |= self.world.scenario.spec.pools.keys() - spec.pools.keys()
        before, self._templates = self._templates, _templates(spec)
        for name, templates in self._templates.items():
            if before.get(name) != templates:
                self.failures.corrected(name)

    def restarted(self, lost: float) -> None:
        """Note a restart, in which hostler's clock has fallen `lost` seconds behind."""
        self.reconfigured()
        for runner in self.world.runners.values():
            runner.idle_readings.clear()
        for machine in self.counted.values():
            machine.written_off_at = inf  # its horizon starts afresh, as the clock may have jumped
        for key in self.ordered_at:
            self.ordered_at[key] += lost
        self.known.restarted()
        self.failures.restarted(lost)

    def _mode(self, event: e.SetPoolMode) -> None:
        (self.paused.discard if event.mode == "active" else self.paused.add)(event.pool)
        (self.drained.add if event.mode == "draining" else self.drained.discard)(event.pool)

    def _demand(self, event: e.DemandRead) -> None:
        self.known.read(event)
        self.failures.end(("read", event.forge))
        self._readings(event.demand.runners, event.began)

    def _readings(self, reports: Iterable[RunnerReport], began: float) -> None:
        for report in reports:
            self._reading(report.name, report.presence, began)

    def _runner_read(self, event: e.RunnerRead) -> None:
        self._reading(event.runner, event.presence, event.began)
        if event.job and (runner := self.world.runners.get(event.runner)):
            began = event.began - self.world.controller.skew
            self.known.reports(runner.forge, (event.job,), began)

    def _deregistered(self, event: e.RunnerDeregistered) -> None:
        runner = self.world.runners.get(event.runner)
        if runner is None:
            return
        runner.failed_until = min(runner.failed_until, self.clock.now)
        halted_unseen = runner.host and runner.host.dead and runner.named_at == inf
        if runner.failed_until == self.clock.now or (halted_unseen and not runner.retired):
            self.failures.add(("runners", runner.subpool, runner.forge))

    def _reading(self, name: str, presence: Presence, began: float) -> None:
        presence = Presence.BUSY if presence is Presence.UNDELIVERED else presence
        if runner := self.world.runners.get(name):
            if presence is Presence.BUSY or presence is Presence.IDLE:
                runner.shown_online_at = min(runner.shown_online_at, self.clock.now)
            if presence is Presence.BUSY:
                runner.shown_busy = True
                runner.idle_readings.clear()
            else:
                runner.idle_readings.append(began - self.world.controller.skew)

    def _cordon_answered(self, event: e.CordonAnswered) -> None:
        if not event.closed:
            self.world.runners[event.runner].idle_readings.clear()

    def _runner_reported(self, event: e.RunnerReported) -> None:
        runner = self.world.runners[event.runner]
        if event.had_job and event.exit_code is None:
            self.failures.worked(runner)
            if not runner.known_used:
                self.known.unmatched[runner] = self.clock.now
        elif event.exit_code is not None and runner.failed_until == inf:
            self.failures.add(("runners", runner.subpool, runner.forge))

    def _failed(self, event: e.Failed) -> None:
        world, call, wait = self.world, event.action, event.fault.retry_after
        if isinstance(call, a.MachineCall):
            world.machines[call.machine.id].call_failed = True
        elif isinstance(call, a.RunnerCall) and (runner := world.runners.get(call.runner.name)):
            runner.unreadable_until = self.clock.now + max(MAX_RETRY_DELAY, wait)
        if isinstance(call, a.ReadRunner) and (runner := world.runners.get(call.runner.name)):
            runner.idle_readings.clear()
        elif isinstance(call, a.ReadDemand):
            self.failures.add(("read", call.forge), max(wait, world.forges[call.forge].spec.poll))
        elif isinstance(call, a.RegisterRunner):
            runner = world.runners[call.runner.name]
            runner.dismissed = runner.over = True
            self.failures.add(("register", call.forge), wait)
        elif type(call) is a.CreateMachine:
            self._create_failed(world.machines[call.machine.id], event.fault)
        elif isinstance(call, a.ReadMachine | a.DeleteMachine):
            # It is forgotten on an answer, and this was none.
            asked_about = self.counted.get(call.machine.id)
            if asked_about and asked_about.written_off_at > self.clock.now:
                next_try = self.clock.now + MAX_RETRY_DELAY + 30 * self.world.pace
                asked_about.written_off_at = max(asked_about.written_off_at, next_try)

    def _create_failed(self, machine: TrueMachine, fault: Fault) -> None:
        world, wait, machine.answered = self.world, fault.retry_after, True
        of_pool, of_provider = machine_keys(machine.subpool, machine.provider)
        if fault.kind is FaultKind.OUTCOME_UNKNOWN:
            machine.unsure_until = machine.unanswered_at = self.clock.now
            # Under a shared cap, the next try may wait until this one is settled.
            if world.controller.spec.providers[machine.provider].max_machines is not None:
                wait = world.scenario.spec.providers[machine.provider].horizon
        else:
            machine.uncertain_until = -inf
            self._write_off(machine.id)
        self.failures.add(of_provider if fault.kind is FaultKind.THROTTLED else of_pool, wait)

    def _created(self, event: e.MachineCreated) -> None:
        machine = self.world.machines[event.machine]
        machine.uncertain_until, machine.answered = -inf, True
        machine.size_told = event.size is not None

    def _machine_read(self, event: e.MachineRead) -> None:
        machine = self.world.machines[event.machine]
        if event.sighting is None:
            machine.unsure_until = self.clock.now
            if machine.dismissed:
                self._write_off(machine.id)
        elif event.sighting.power is Power.BROKEN or event.sighting.doomed:
            machine.known_bad = "reported as broken or doomed"
        if event.sighting and event.sighting.power in (Power.BROKEN, Power.NO_CAPACITY):
            self.failures.add(("machines", machine.subpool, machine.provider))

    def _write_off(self, id: str) -> None:
        """Note from when hostler has no cause to count a machine that does not exist."""
        machine = self.world.machines[id]
        horizon = self.world.scenario.spec.providers[machine.provider].horizon
        if not machine.exists and machine.written_off_at == inf:
            since = max(machine.ordered_at, self.world.controller.started_at)
            sure = machine.uncertain_until == -inf and since + 2 * horizon < self.clock.now
            machine.written_off_at = self.clock.now + (0 if sure else 2 * horizon + MAX_RETRY_DELAY)

    def _guest(self, event: e.MachineEvent) -> None:
        machine = self.world.machines[event.machine]
        machine.known_lost = isinstance(event, e.GuestLost)
        if isinstance(event, e.GuestSeen):
            machine.known_ready = True
        if isinstance(event, e.GuestFailed):
            machine.known_bad = "reported as failed by its guest"
        elif machine.idle_since == inf:
            machine.idle_since = self.clock.now

    def _health(self, event: e.HealthReported) -> None:
        machine = self.world.machines[event.machine]
        machine.health_failures = 0 if event.healthy else machine.health_failures + 1

    def _removal(self, event: e.RemoveMachine) -> None:
        machine = self.world.machines[event.machine]
        machine.removed = True
        machine.forced |= event.force


def _templates(spec: Spec) -> dict[str, list[str]]:
    return {name: [s.template for s in pool.sources] for name, pool in spec.pools.items()}
