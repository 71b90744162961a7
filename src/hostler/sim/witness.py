"""Notes what the core has been told and has decided, and calls on the judges.

Only what was committed counts: an event absorbed just before a crash was never told.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import inf
from typing import TYPE_CHECKING, Any

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model import (
    Job,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Record,
    Runner,
    RunnerState,
)
from hostler.core.removal import ASLEEP, LEAVING
from hostler.core.reports import (
    Fault,
    FaultKind,
    JobState,
    Power,
    Presence,
    RunnerReport,
)
from hostler.core.spec import PoolSpec, Spec
from hostler.sim import failures
from hostler.sim.coverage import Case
from hostler.sim.invariants import Violation
from hostler.sim.truth import TrueMachine, TrueRunner

if TYPE_CHECKING:
    from hostler.sim.callers import Caller
    from hostler.sim.world import World

LONGEST_RETRY = 120  # between failing calls about one machine


class Witness:
    def __init__(self, world: World) -> None:
        self.world, self.clock = world, world.clock
        self.counted: dict[str, TrueMachine] = {}  # not yet written off
        self.dropped_pools: set[str] = set()
        self.paused: set[str] = set()
        self.drained: set[str] = set()
        self.configured_at = -inf
        self.swept: set[str] = set()  # gone, but lagging lists have made them look like leaks
        self.ordered_at: dict[tuple[str, str], float] = {}  # the last machine, by pool or provider
        self.empty_at: dict[str, float] = {}  # by pool, the last moment at which it had no lease
        self._leases: dict[str, set[str]] = defaultdict(set)  # by pool, the admitted ones
        self._opened: set[str] = set()  # every runner's lease
        self._ordered: dict[str, TrueMachine] = {}  # in this step
        self._templates = _templates(world.scenario.spec)
        self._landed: dict[str, TrueMachine] = {}
        self._owners: dict[str, Caller] = {}
        self._on_event: dict[type, Callable[[Any], object]] = {
            e.JobsHinted: world.news.hinted,
            e.DemandCounted: world.news.counted,
            e.DemandRead: self._demand,
            e.RunnersListed: lambda event: self._readings(event.runners, event.began),
            e.RunnerRead: self._runner_read,
            e.RunnerReported: self._runner_reported,
            e.DoorAnswered: self._door_answered,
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
        if note := self._on_event.get(type(event)):
            note(event)

    def staying(self, pool: PoolSpec) -> list[TrueMachine]:
        return [m for m in self.counted.values() if m.pool.name == pool.name and not m.dismissed]

    def active(self, forge: str) -> list[TrueRunner]:
        return [r for r in self.world.runners.values() if r.forge == forge and not r.over]

    def reconfigured(self) -> None:
        spec, self.configured_at = self.world.controller.spec, self.clock.now
        self.dropped_pools |= self.world.scenario.spec.pools.keys() - spec.pools.keys()
        before, self._templates = self._templates, _templates(spec)
        for name, templates in self._templates.items():
            if before.get(name) != templates:
                self.world.failures.corrected(name)

    def restarted(self, lost: float) -> None:
        """`lost` is how far hostler's clock has fallen behind the world's in that."""
        self.reconfigured()
        for runner in self.world.runners.values():
            runner.idle_readings.clear()
        for machine in self.counted.values():
            machine.written_off_at = inf  # its horizon starts afresh, as the clock may have jumped
        for key in self.ordered_at:
            self.ordered_at[key] += lost
        self.world.news.restarted()
        self.world.failures.restarted(lost)
        self.world.waits.restarted(lost)

    def _mode(self, event: e.SetPoolMode) -> None:
        (self.paused.discard if event.mode == "active" else self.paused.add)(event.pool)
        (self.drained.add if event.mode == "draining" else self.drained.discard)(event.pool)

    def _demand(self, event: e.DemandRead) -> None:
        self.world.news.read(event)
        self.world.failures.end(("read", event.forge))
        self._readings(event.demand.runners, event.began)

    def _readings(self, reports: Iterable[RunnerReport], began: float) -> None:
        for report in reports:
            self._reading(report.name, report.presence, began)

    def _runner_read(self, event: e.RunnerRead) -> None:
        self._reading(event.runner, event.presence, event.began)
        if event.job and (runner := self.world.runners.get(event.runner)):
            began = event.began - self.world.controller.skew
            self.world.news.reports(runner.forge, (event.job,), began)

    def _deregistered(self, event: e.RunnerDeregistered) -> None:
        runner = self.world.runners.get(event.runner)
        if runner is None:
            return
        runner.troubled_until = min(runner.troubled_until, self.clock.now)
        if runner.troubled_until == self.clock.now or (
            runner.host and runner.host.dead and not runner.retired and not runner.named_at < inf
        ):
            self.world.failures.add(("runners", runner.pool.name, runner.forge))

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

    def _door_answered(self, event: e.DoorAnswered) -> None:
        if not event.closed:
            self.world.runners[event.runner].idle_readings.clear()

    def _runner_reported(self, event: e.RunnerReported) -> None:
        runner = self.world.runners[event.runner]
        if event.had_job and event.exit_code is None:
            self.world.failures.worked(runner)
            if not runner.known_used:
                self.world.news.unmatched[runner] = self.clock.now
        elif event.exit_code is not None and runner.troubled_until == inf:
            self.world.failures.add(("runners", runner.pool.name, runner.forge))

    def _failed(self, event: e.Failed) -> None:
        world, call, wait = self.world, event.action, event.fault.retry_after
        if isinstance(call, a.MachineCall):
            world.machines[call.machine.id].call_failed = True
        elif isinstance(call, a.RunnerCall) and (runner := world.runners.get(call.runner.name)):
            runner.unreadable_until = self.clock.now + max(LONGEST_RETRY, wait)
        if isinstance(call, a.ReadRunner) and (runner := world.runners.get(call.runner.name)):
            runner.idle_readings.clear()
        elif isinstance(call, a.ReadDemand):
            world.failures.add(("read", call.forge), max(wait, world.forges[call.forge].spec.poll))
        elif isinstance(call, a.RegisterRunner):
            runner = world.runners[call.runner.name]
            runner.dismissed = runner.over = True
            world.failures.add(("register", call.forge), wait)
        elif isinstance(call, a.CreateMachine):
            self._create_failed(world.machines[call.machine.id], event.fault)
        elif isinstance(call, a.ReadMachine | a.DeleteMachine):
            # It is forgotten on an answer, and this was none.
            asked_about = self.counted.get(call.machine.id)
            if asked_about and asked_about.written_off_at > self.clock.now:
                next_try = self.clock.now + LONGEST_RETRY + 30 * self.world.pace
                asked_about.written_off_at = max(asked_about.written_off_at, next_try)

    def _create_failed(self, machine: TrueMachine, fault: Fault) -> None:
        world, wait, machine.answered = self.world, fault.retry_after, True
        of_pool, of_provider = failures.machines(machine.pool.name, machine.provider)
        if fault.kind is FaultKind.OUTCOME_UNKNOWN:
            machine.unsure_until = machine.unanswered_at = self.clock.now
            # Under a shared cap, the next try may wait until this one is settled.
            if world.controller.spec.providers[machine.provider].max_machines is not None:
                wait = world.providers[machine.provider].horizon
        else:
            machine.uncertain_until = -inf
            self._write_off(machine.id)
        world.failures.add(of_provider if fault.kind is FaultKind.THROTTLED else of_pool, wait)

    def _created(self, event: e.MachineCreated) -> None:
        machine = self.world.machines[event.machine]
        machine.uncertain_until, machine.answered = -inf, True

    def _machine_read(self, event: e.MachineRead) -> None:
        machine = self.world.machines[event.machine]
        if event.sighting is None:
            machine.unsure_until = self.clock.now
            if machine.dismissed:
                self._write_off(machine.id)
        elif event.sighting.power is Power.BROKEN or event.sighting.doomed:
            machine.known_bad = "reported as broken or doomed"
        if event.sighting and event.sighting.power in (Power.BROKEN, Power.NO_CAPACITY):
            self.world.failures.add(("machines", machine.pool.name, machine.provider))

    def _write_off(self, id: str) -> None:
        machine = self.world.machines[id]
        horizon = self.world.providers[machine.provider].horizon
        if not machine.exists and machine.written_off_at == inf:
            since = max(machine.ordered_at, self.world.controller.started_at)
            sure = machine.uncertain_until == -inf and since + 2 * horizon < self.clock.now
            machine.written_off_at = self.clock.now + (0 if sure else 2 * horizon + LONGEST_RETRY)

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

    def committed(self, records: list[Record]) -> None:
        """Records are the core's decisions as callers and operators see them."""
        world = self.world
        leases, machines, runners = [], [], []
        for record in records:
            if type(record) is Lease:
                leases.append(record)
            elif type(record) is Machine:
                machines.append(record)
                self._machine(record)
            elif type(record) is Runner and record.state is RunnerState.RETIRING:
                runners.append(world.runners[record.id])
            elif type(record) is Job:
                self._job(record)
        landings = [lease for lease in leases if self._lease(lease)]
        for lease in landings:
            if caller := self._owners.get(lease.id):
                caller.landed = True
        for lease in landings:
            world.safety.landed(lease, self._landed[lease.id], self._owners.get(lease.id))
        for record in machines:
            self._leaving(record)
        for lease in leases:
            if lease.forge and lease.id not in self._opened:
                world.retries.leasing(lease.pool, lease.forge)
        for record in machines:
            if record.id in self._ordered:
                world.order.ordering(self._ordered[record.id])
                world.retries.ordering(self._ordered.pop(record.id))
        for runner in runners:
            world.removals.retiring(runner)
        for lease in leases:
            if (caller := self._owners.get(lease.id)) and not caller.finished:
                caller.sees(lease)
        self._admitted(leases)

    def _leaving(self, record: Machine) -> None:
        world, machine = self.world, self.world.machines.get(record.id)
        if machine is None or record.state not in LEAVING:
            return
        if not machine.left_for and (record.live or machine.shown):
            world.removals.leaving(machine)
        if record.state is MachineState.DELETING and not machine.dismissed:
            machine.dismissed = True
            self._lose_sight(machine.boot_runner)
        elif not record.live:
            world.removals.forgotten(machine)
            machine.forgotten_at = min(machine.forgotten_at, self.clock.now)
            self.counted.pop(machine.id, None)

    def _admitted(self, leases: list[Lease]) -> None:
        for lease in leases:
            if not lease.live:
                self._leases[lease.pool].discard(lease.id)
        for lease in leases:
            ours = self._leases[lease.pool]
            if lease.id not in ours and lease.forge and lease.id not in self._opened:
                self._opened.add(lease.id)
                self.world.failures.tried(failures.runners(lease.forge, lease.pool))
                if not ours:
                    self.empty_at[lease.pool] = self.clock.now
                if lease.live:
                    self.world.order.giving(lease.pool, lease.forge)
            if lease.live and lease.admitted:
                ours.add(lease.id)

    def _lose_sight(self, runner: TrueRunner | None) -> None:
        if runner is None or runner.handle or runner.known_used or runner.dismissed:
            return
        if self.world.forges[runner.forge].manners.lists:
            self.world.news.unaccounted[runner] = self.clock.now

    def _machine(self, record: Machine) -> None:
        world = self.world
        machine = world.machines.get(record.id)
        if record.id in world.strangers:
            raise Violation(8, f"{record.id} is adopted, and is not ours", record.id)
        if not record.pool:
            (self.swept.add if record.live else self.swept.discard)(record.id)
        if machine is None and record.pool:
            pool, now = world.controller.spec.pools[record.pool], self.clock.now
            known = record.id, record.provider, pool, now, now, record.price, record.template
            machine = TrueMachine(*known)
            world.machines[record.id] = self.counted[record.id] = self._ordered[record.id] = machine
            self.ordered_at["pool", pool.name] = self.ordered_at["provider", record.provider] = now
            world.failures.tried(failures.machines(pool.name, record.provider))
            world.safety.starting(pool.name, machine.id)
            world.spending.ordering(machine)
        if machine and not machine.left_for:
            machine.was_parked = machine.parked
        if machine and machine.parked != (record.state in ASLEEP):
            machine.parked = not machine.parked
            if record.state not in LEAVING:
                machine.idle_since = self.clock.now
        if machine and record.failed:
            machine.kept = record.state is MachineState.DRAINING and bool(record.kept_until)

    def _job(self, record: Job) -> None:
        self.world.explanations.job_saved(record)
        if record.state is JobState.DONE and not record.counted:
            self.world.removals.job_dropped(self.world.forges[record.forge].jobs[record.ref])

    def _lease(self, lease: Lease) -> bool:
        """Whether it has just landed."""
        if lease.key and (caller := self.world.callers.get(lease.key)):
            self._owners[lease.id] = caller
        elif lease.ending is None:
            self._owners.pop(lease.id, None)
        was = self._landed.get(lease.id)
        if (
            was
            and was.id == lease.machine
            and not lease.ending
            and was.leases[lease.id] == lease.slot
        ):
            caller = self._owners.get(lease.id)
            return bool(caller and caller.waits and lease.state is LeaseState.HELD)
        if was:
            del was.leases[lease.id], self._landed[lease.id]
            was.idle_since = self.clock.now
        if not (lease.machine and lease.ending is None):
            return False
        machine = self._landed[lease.id] = self.world.machines[lease.machine]
        machine.leases[lease.id] = lease.slot
        return lease.state is LeaseState.HELD

    def decided(self, action: a.Action) -> None:
        world = self.world
        if isinstance(action, a.MachineCall):
            machine = self._ours(Machine, action.machine.id, world.machines, action)
            if isinstance(action, a.CreateMachine):
                world.safety.creating(machine, action)
                world.progress.creating(machine)
                world.retries.creating(machine, action)
            elif isinstance(action, a.DeleteMachine) and not machine.dismissed:
                raise Violation(8, f"the delete of {machine.id} is not recorded", machine.id)
        elif isinstance(action, a.RegisterRunner):
            self._recorded(Runner, action.runner.name, action)
            world.safety.registering(action)
        elif isinstance(action, a.RunnerCall):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            if isinstance(action, a.CloseDoor) and not runner.dismissed:
                if not (runner.named_at < inf and world.forges[runner.forge].spec.closes_when_busy):
                    world.removals.retiring(runner)
                    runner.dismissed = True
            elif isinstance(action, a.DeregisterRunner):
                runner.over = True
            elif isinstance(action, a.FailJob | a.RerunJobs):
                world.progress.handling_loss(action)
            if isinstance(action, a.RerunJobs):
                world.retries.rerunning(runner.pool.name)
            if isinstance(action, a.FailJob):
                runner.reported_lost = True
                world.safety.failing(runner, action.runner.cause)
        elif isinstance(action, a.StartRunner):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            world.safety.launching(runner, world.machines[action.machine])
        elif isinstance(action, a.ReadDemand):
            world.waits.polled_at[action.forge] = self.clock.now

    def _ours(self, kind: type[Record], id: str, known: dict[str, Any], action: a.Action) -> Any:
        if id in self.world.strangers:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not ours", id)
        self._recorded(kind, id, action)
        return known[id]

    def _recorded(self, kind: type[Record], id: str, action: a.Action) -> None:
        self.world.coverage.check(Case.CALLS)
        if (kind, id) not in self.world.controller.disk.records:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not recorded", id)


def _templates(spec: Spec) -> dict[str, list[str]]:
    return {name: [s.template for s in pool.sources] for name, pool in spec.pools.items()}
