"""Notes what the core has decided, in its records and its actions, and calls on the judges."""

from __future__ import annotations

from collections import defaultdict
from math import inf
from typing import TYPE_CHECKING, Any

from hostler.core import actions as a
from hostler.core.model.records import (
    ASLEEP,
    LEAVING,
    Job,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Record,
    Runner,
    RunnerState,
)
from hostler.core.reports import JobState
from hostler.sim.checks import failures
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.invariants import Violation
from hostler.sim.world.truth import TrueMachine, TrueRunner

if TYPE_CHECKING:
    from hostler.sim.world.callers import Caller
    from hostler.sim.world.run import World


class Decisions:
    def __init__(self, world: World) -> None:
        self.world, self.clock, self.witness = world, world.clock, world.witness
        self.empty_at: dict[str, float] = {}  # by pool, the last moment at which it had no lease
        self._leases: dict[str, set[str]] = defaultdict(set)  # by pool, the admitted ones
        self._opened: set[str] = set()  # every runner's lease
        self._ordered: dict[str, TrueMachine] = {}  # in this step
        self._landed: dict[str, TrueMachine] = {}
        self._owners: dict[str, Caller] = {}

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
            self.witness.counted.pop(machine.id, None)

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
            (self.witness.swept.add if record.live else self.witness.swept.discard)(record.id)
        if machine is None and record.pool:
            pool, now = world.controller.spec.pools[record.pool], self.clock.now
            known = record.id, record.provider, pool, now, now, record.price, record.template
            machine = TrueMachine(*known)
            world.machines[record.id] = self.witness.counted[record.id] = self._ordered[
                record.id
            ] = machine
            self.witness.ordered_at["pool", pool.name] = self.witness.ordered_at[
                "provider", record.provider
            ] = now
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
            if isinstance(action, a.CordonRunner) and not runner.dismissed:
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
