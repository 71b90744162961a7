"""Note what the core has decided, in its records and its actions, and pass it to the checkers."""

from collections import defaultdict
from collections.abc import Mapping
from math import inf
from typing import Any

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
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.explanations import Explanations
from hostler.sim.checks.failures import Failures, machine_keys, runner_keys
from hostler.sim.checks.growth import Growth
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.order import Order
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.rebuilds import Rebuilds
from hostler.sim.checks.removals import Removals
from hostler.sim.checks.retries import Retries
from hostler.sim.checks.safety import Safety
from hostler.sim.checks.shape_order import ShapeOrder
from hostler.sim.checks.sizes import Sizes
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueCaller, TrueMachine, TrueRunner


class Decisions:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        spending: Spending,
        progress: Progress,
        waits: Waits,
        retries: Retries,
        removals: Removals,
        order: Order,
        explanations: Explanations,
        safety: Safety,
        rebuilds: Rebuilds,
        sizes: Sizes,
        growth: Growth,
        shape_order: ShapeOrder,
    ) -> None:
        self.failures = failures
        self.known = known
        self.observed = observed
        self.spending = spending
        self.progress = progress
        self.waits = waits
        self.retries = retries
        self.removals = removals
        self.order = order
        self.explanations = explanations
        self.safety = safety
        self.rebuilds = rebuilds
        self.sizes = sizes
        self.growth = growth
        self.shape_order = shape_order
        self.world, self.clock = world, world.clock
        self._leases: dict[str, set[str]] = defaultdict(set)  # by subpool, the admitted ones
        self._opened: set[str] = set()  # every runner's lease
        self._ordered: dict[str, TrueMachine] = {}  # in this step
        self._landed: dict[str, TrueMachine] = {}
        self._owners: dict[str, TrueCaller] = {}

    def committed(self, records: list[Record]) -> None:
        """Check the records of a step, which are its decisions as callers see them."""
        world = self.world
        leases, machines, runners = [], [], []
        for record in records:
            if type(record) is Lease:
                leases.append(record)
                self.rebuilds.lease_saved(record)
                self.shape_order.lease_saved(record)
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
            self.safety.landed(lease, self._landed[lease.id], self._owners.get(lease.id))
        for record in machines:
            if record.rebuilt_as:
                new = self._ordered.pop(record.rebuilt_as)
                self.rebuilds.handing_over(world.machines[record.id], new)
        for record in machines:
            self._leaving(record)
        for lease in leases:
            if lease.forge and lease.id not in self._opened:
                self.retries.leasing(lease.pool, lease.forge)
        for record in machines:
            if record.id in self._ordered:
                self.sizes.check_in_use(self._ordered[record.id])
                self.order.ordering(self._ordered[record.id])
                self.retries.ordering(self._ordered.pop(record.id))
        for runner in runners:
            self.removals.retiring(runner)
        for lease in leases:
            if (caller := self._owners.get(lease.id)) and not caller.finished:
                caller.sees(lease)
        self._admitted(leases)

    def _leaving(self, record: Machine) -> None:
        machine = self.world.machines.get(record.id)
        if machine is None or record.state not in LEAVING:
            return
        if not machine.left_for and (record.live or machine.shown):
            self.removals.leaving(machine)
        if record.state is MachineState.DELETING and not machine.dismissed:
            machine.dismissed = True
            self._lose_sight(machine.boot_runner)
        elif not record.live:
            self.removals.forgotten(machine)
            machine.forgotten_at = min(machine.forgotten_at, self.clock.now)
            self.observed.counted.pop(machine.id, None)

    def _admitted(self, leases: list[Lease]) -> None:
        for lease in leases:
            if not lease.live:
                self._leases[lease.subpool].discard(lease.id)
        for lease in leases:
            ours = self._leases[lease.subpool]
            if lease.id not in ours and lease.forge and lease.id not in self._opened:
                self._opened.add(lease.id)
                self.failures.tried(runner_keys(lease.forge, lease.subpool))
                if not ours:
                    self.order.empty_at[lease.pool] = self.clock.now
                if lease.live:
                    self.order.giving(lease.pool, lease.forge)
                if lease.live and self.world.scenario.shaped:
                    self.growth.giving(lease)
                    self.shape_order.giving(lease, first=not ours)
            if lease.live and lease.admitted:
                ours.add(lease.id)

    def _lose_sight(self, runner: TrueRunner | None) -> None:
        if runner is None or runner.handle or runner.known_used or runner.dismissed:
            return
        if self.world.forges[runner.forge].profile.lists:
            self.known.unaccounted[runner] = self.clock.now

    def _machine(self, record: Machine) -> None:
        world = self.world
        machine = world.machines.get(record.id)
        if record.id in world.foreign_ids:
            raise Violation(8, f"{record.id} is adopted, and is not ours", record.id)
        if not record.pool:
            (
                self.observed.false_orphans.add
                if record.live
                else self.observed.false_orphans.discard
            )(record.id)
        if machine is None and record.pool:
            pool, now = world.controller.spec.pools[record.pool], self.clock.now
            template = record.template.partition(" ")[0]  # a shape's image follows
            known = record.id, record.provider, pool, now, now, record.price, template
            machine = TrueMachine(*known, ref=f"#{record.id}", shape=record.shape)
            world.machines[record.id] = self.observed.counted[record.id] = self._ordered[
                record.id
            ] = machine
            self.observed.ordered_at["pool", pool.name] = self.observed.ordered_at[
                "provider", record.provider
            ] = now
            self.failures.tried(machine_keys(machine.subpool, record.provider))
            self.safety.starting(pool.name, machine.id)
            self.spending.ordering(machine)
            self.sizes.ordering(machine)
        if machine and not machine.left_for:
            machine.was_parked = machine.parked
        if machine and machine.parked != (record.state in ASLEEP):
            machine.parked = not machine.parked
            if record.state not in LEAVING:
                machine.idle_since = self.clock.now
        if machine and record.failed:
            machine.kept = record.state is MachineState.DRAINING and bool(record.kept_until)

    def _job(self, record: Job) -> None:
        self.explanations.job_saved(record)
        if record.state is JobState.DONE and not record.counted:
            self.removals.job_dropped(self.world.forges[record.forge].jobs[record.ref])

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
                self.safety.creating(machine, action)
                self.sizes.creating(machine, action)
                if isinstance(action, a.RebuildMachine):
                    machine.uncertain_until = -inf
                else:
                    machine.paid_since = self.clock.now + world.controller.skew
                    self.progress.creating(machine)
                self.retries.creating(machine, action)
            elif isinstance(action, a.DeleteMachine) and not machine.dismissed:
                raise Violation(8, f"the delete of {machine.id} is not recorded", machine.id)
        elif isinstance(action, a.RegisterRunner):
            self._recorded(Runner, action.runner.name, action)
            self.safety.registering(action)
        elif isinstance(action, a.RunnerCall):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            if isinstance(action, a.CordonRunner) and not runner.dismissed:
                if not (runner.named_at < inf and world.forges[runner.forge].spec.closes_when_busy):
                    self.removals.retiring(runner)
                    runner.dismissed = True
            elif isinstance(action, a.DeregisterRunner):
                runner.over = True
            elif isinstance(action, a.FailJob | a.RerunJobs):
                self.progress.handling_loss(action)
            if isinstance(action, a.RerunJobs):
                self.growth.rerunning(action)
                if not self.growth.is_for_memory(action):
                    self.retries.rerunning(runner.pool.name)
            if isinstance(action, a.FailJob):
                runner.reported_lost = True
                self.safety.failing(runner, action.runner.cause)
        elif isinstance(action, a.StartRunner):
            runner = self._ours(Runner, action.runner.name, world.runners, action)
            self.safety.launching(runner, world.machines[action.machine])
        elif isinstance(action, a.ReadDemand):
            self.waits.polled_at[action.forge] = self.clock.now

    def _ours(self, kind: type[Record], id: str, known: Mapping[str, Any], action: a.Action) -> Any:
        if id in self.world.foreign_ids:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not ours", id)
        self._recorded(kind, id, action)
        return known[id]

    def _recorded(self, kind: type[Record], id: str, action: a.Action) -> None:
        self.world.coverage.check(Case.CALLS)
        if (kind, id) not in self.world.controller.disk.records:
            raise Violation(8, f"{type(action).__name__} for {id}, which is not recorded", id)
