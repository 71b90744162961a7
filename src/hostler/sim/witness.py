"""Notes what the core has been told and has decided, and calls on the judges.

Only what was committed counts: an event absorbed just before a crash was never told.
"""

from __future__ import annotations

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
    Problem,
    Record,
    Runner,
)
from hostler.core.removal import ASLEEP
from hostler.core.reports import FaultKind, JobReport, JobState, Power, Presence, RunnerReport
from hostler.core.spec import Labels, PoolSpec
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
        self.backoffs: dict[str, Problem] = {}
        self.dropped_pools: set[str] = set()
        self.paused: set[str] = set()
        self.counts: dict[tuple[str, Labels], int] = {}  # the latest, by forge and labels
        self.read_at: dict[str, float] = {}  # by forge, when its latest read of demand began
        # Gone with no guest to say whether they had a job, which may still be listed as queued.
        self.unaccounted: dict[TrueRunner, float] = {}
        self._unmatched: dict[TrueRunner, float] = {}  # has a job, but the core knows not which
        self._landed: dict[str, TrueMachine] = {}
        self._owners: dict[str, Caller] = {}
        self._on_event: dict[type, Callable[[Any], object]] = {
            e.JobsHinted: lambda event: self._jobs(event.forge, event.jobs),
            e.DemandCounted: self._counted,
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
            e.ShuttingDown: self._shutting_down,
            e.Reconfigured: lambda _: self.reconfigured(),
        }

    def told(self, event: e.Event) -> None:
        if note := self._on_event.get(type(event)):
            note(event)

    def staying(self, pool: PoolSpec) -> list[TrueMachine]:
        return [m for m in self.counted.values() if m.pool.name == pool.name and not m.dismissed]

    def passed_by(self, runner: TrueRunner) -> bool:
        """Whether the core has recorded that a queued job was not given to it."""
        said = (d for *_, decisions in self.world.trail.decisions for d in decisions)
        return any(d.kind == "job.held" and d.runner == runner.name for d in said)

    def reconfigured(self) -> None:
        pools = self.world.controller.spec.pools
        self.dropped_pools |= self.world.scenario.spec.pools.keys() - pools.keys()
        for machine in self.counted.values():
            then, now = machine.pool, pools.get(machine.pool.name)
            machine.blemished |= now is None or (
                (then.sources, then.slots, then.max_uses, then.offers)
                != (now.sources, now.slots, now.max_uses, now.offers)
            )

    def restarted(self) -> None:
        self.reconfigured()
        stored = self.world.controller.disk.records.values()
        self.backoffs = {record.id: record for record in stored if isinstance(record, Problem)}
        for runner in self.world.runners.values():
            runner.idle_readings.clear()
        for machine in self.counted.values():
            machine.written_off_at = inf  # its horizon starts afresh, as the clock may have jumped

        for forge in self.world.forges.values():
            for job in forge.queue if forge.manners.hooks == "counts" else ():
                job.told_at = inf  # a count is not stored, and the next may be late

    def _mode(self, event: e.SetPoolMode) -> None:
        (self.paused.discard if event.mode == "active" else self.paused.add)(event.pool)
        for machine in self.counted.values():
            machine.blemished |= event.mode == "draining" and machine.pool.name == event.pool

    def _shutting_down(self, _: e.ShuttingDown) -> None:
        for machine in self.counted.values():
            machine.blemished |= machine.pool.delete_on_shutdown

    def _jobs(self, forge: str, reports: Iterable[JobReport]) -> None:
        jobs, runners = self.world.forges[forge].jobs, self.world.runners
        for report in reports:
            if report.runner:
                if runner := runners.get(report.runner):
                    runner.known_used = True
            elif report.state is JobState.QUEUED and (job := jobs[report.id]).told_at == inf:
                job.told_at = self.clock.now

    def _counted(self, event: e.DemandCounted) -> None:
        self._jobs(event.forge, event.jobs)
        self.counts.update({(event.forge, labels): n for labels, n in event.waiting.items()})

    def _demand(self, event: e.DemandRead) -> None:
        self._jobs(event.forge, event.demand.jobs)
        self._readings(event.demand.runners, event.began)
        began = self.read_at[event.forge] = event.began - self.world.controller.skew
        if self.unaccounted and event.demand.queued_complete:
            for runner, since in list(self.unaccounted.items()):
                if runner.forge == event.forge and since < began:
                    del self.unaccounted[runner]
        if self._unmatched and event.demand.queued_complete:
            for runner, since in list(self._unmatched.items()):
                if runner.forge == event.forge and since < began:
                    runner.known_used = True
                    del self._unmatched[runner]

    def _readings(self, reports: Iterable[RunnerReport], began: float) -> None:
        for report in reports:
            self._reading(report.name, report.presence, began)

    def _runner_read(self, event: e.RunnerRead) -> None:
        self._reading(event.runner, event.presence, event.began)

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
        if event.had_job and event.exit_code is None and not runner.known_used:
            self._unmatched[runner] = self.clock.now

    def _failed(self, event: e.Failed) -> None:
        call = event.action
        if isinstance(call, a.MachineCall):
            self.world.machines[call.machine.id].call_failed = True
        if isinstance(call, a.ReadRunner) and (runner := self.world.runners.get(call.runner.name)):
            runner.idle_readings.clear()
        elif isinstance(call, a.RegisterRunner):
            self.world.removals.registration_failed(self.world.runners[call.runner.name])
        elif isinstance(call, a.CreateMachine):
            machine = self.world.machines[call.machine.id]
            machine.blemished = True
            if event.fault.kind is not FaultKind.OUTCOME_UNKNOWN:
                machine.uncertain_until = -inf
                self._write_off(machine.id)
        elif isinstance(call, a.ReadMachine | a.DeleteMachine):
            # It is forgotten on an answer, and this was none.
            asked_about = self.counted.get(call.machine.id)
            if asked_about and asked_about.written_off_at > self.clock.now:
                next_try = self.clock.now + LONGEST_RETRY + 30 * self.world.pace
                asked_about.written_off_at = max(asked_about.written_off_at, next_try)

    def _created(self, event: e.MachineCreated) -> None:
        self.world.machines[event.machine].uncertain_until = -inf

    def _machine_read(self, event: e.MachineRead) -> None:
        machine = self.world.machines[event.machine]
        if event.sighting is None:
            # A crash took the create's answer, which is as uncertain as a time-out.
            machine.blemished |= machine.uncertain_until > -inf
            if machine.dismissed:
                self._write_off(machine.id)
        elif event.sighting.power is Power.BROKEN or event.sighting.doomed:
            machine.known_bad = "reported as broken or doomed"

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
        machine.blemished |= machine.known_lost and machine.cut_off
        if isinstance(event, e.GuestFailed):
            machine.known_bad = "reported as failed by its guest"
        elif machine.idle_since == inf:
            machine.idle_since = self.clock.now

    def _health(self, event: e.HealthReported) -> None:
        machine = self.world.machines[event.machine]
        machine.health_failures = 0 if event.healthy else machine.health_failures + 1
        machine.blemished |= not event.healthy

    def _removal(self, event: e.RemoveMachine) -> None:
        machine = self.world.machines[event.machine]
        machine.blemished, machine.known_bad = True, "to be removed"
        machine.forced |= event.force

    def committed(self, records: list[Record]) -> None:
        """Records are the core's decisions as callers and operators see them."""
        leases, deletions = [], []
        for record in records:
            if type(record) is Lease:
                leases.append(record)
            elif type(record) is Machine:
                self._machine(record)
                if record.state is MachineState.DELETING:
                    deletions.append(self.world.machines[record.id])
            elif type(record) is Job:
                self._job(record)
            elif type(record) is Problem:
                self.backoffs[record.id] = record
        landings = [lease for lease in leases if self._lease(lease)]
        for lease in landings:
            if caller := self._owners.get(lease.id):
                caller.landed = True
        for lease in landings:
            self.world.safety.landed(lease, self._landed[lease.id], self._owners.get(lease.id))
        for lease in leases:
            if (caller := self._owners.get(lease.id)) and not caller.finished:
                caller.sees(lease)
        for machine in deletions:
            if not machine.dismissed:
                self.world.removals.deleting(machine)
                machine.dismissed = True
                self._lose_sight(machine.boot_runner)

    def _lose_sight(self, runner: TrueRunner | None) -> None:
        if runner is None or runner.handle or runner.known_used or runner.dismissed:
            return
        if self.world.forges[runner.forge].manners.lists:
            self.unaccounted[runner] = self.clock.now

    def _machine(self, record: Machine) -> None:
        world = self.world
        machine = world.machines.get(record.id)
        if record.id in world.strangers:
            raise Violation(8, f"{record.id} is adopted, and is not ours", record.id)
        if machine is None and record.pool:
            pool, now = world.controller.spec.pools[record.pool], self.clock.now
            machine = TrueMachine(record.id, record.provider, pool, now, now, record.price)
            world.machines[record.id] = self.counted[record.id] = machine
            world.safety.starting(pool.name, machine.id)
            world.spending.ordering(machine)
        if machine and machine.parked != (record.state in ASLEEP):
            machine.parked, machine.idle_since = not machine.parked, self.clock.now
        if machine and record.state is MachineState.DRAINING:
            world.removals.draining(machine)
        if machine and record.failed:
            machine.kept = record.state is MachineState.DRAINING and bool(record.kept_until)
        if machine and not record.live:
            world.removals.forgotten(machine)
            self.counted.pop(machine.id, None)

    def _job(self, record: Job) -> None:
        if record.state is JobState.DONE and not (record.anonymous or record.counted):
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
            elif isinstance(action, a.DeleteMachine) and not machine.dismissed:
                raise Violation(8, f"the delete of {machine.id} is not recorded", machine.id)
        elif isinstance(action, a.RegisterRunner):
            self._recorded(Runner, action.runner.name, action)
            world.safety.registering(action)
        elif isinstance(action, a.RunnerCall):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            if isinstance(action, a.CloseDoor) and not runner.dismissed:
                world.removals.closing(runner)
                runner.dismissed = True
            elif isinstance(action, a.FailJob | a.RerunJobs):
                world.progress.handling_loss(action)
            if isinstance(action, a.FailJob):
                runner.reported_lost = True
                world.safety.failing(runner, action.runner.cause)
        elif isinstance(action, a.StartRunner):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            world.safety.launching(runner, world.machines[action.machine])
        elif isinstance(action, a.ReadDemand):
            world.progress.polled_at[action.forge] = self.clock.now

    def _ours(self, kind: type[Record], id: str, known: dict[str, Any], action: a.Action) -> Any:
        if id in self.world.strangers:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not ours", id)
        self._recorded(kind, id, action)
        return known[id]

    def _recorded(self, kind: type[Record], id: str, action: a.Action) -> None:
        if (kind, id) not in self.world.controller.disk.records:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not recorded", id)
