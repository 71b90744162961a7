"""Check invariants 1 to 5, each at the moment when it could break."""

from math import inf

from hostler.core import actions as a
from hostler.core import job_messages
from hostler.core.model.records import Lease
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import keeps_runners_warm
from hostler.sim.checks.view import WorldView
from hostler.sim.model import fences
from hostler.sim.model.invariants import Violation
from hostler.sim.model.shape_facts import fits, scale_sets, subpool
from hostler.sim.model.truth import TrueCaller, TrueForge, TrueMachine, TrueRunner


def _name(cause: a.Action | str) -> str:
    return cause if isinstance(cause, str) else f"{type(cause).__name__} ({cause.reason})"


class Safety:
    def __init__(self, world: WorldView, failures: Failures, observed: Observations) -> None:
        self.failures = failures
        self.observed = observed
        self.world, self.clock = world, world.clock

    def ending(self, runner: TrueRunner, cause: a.Action) -> None:
        """Check an action of hostler's that ends a runner, and with it any job that it has."""
        job, machine = runner.running_job, runner.machine
        forced = job and machine and machine.forced
        if not self.world.coverage.note(Case.ENDINGS, "an operator forced it" if forced else ""):
            return
        if job and machine and (ran := self.clock.now - job.since) < runner.pool.max_job_time:
            message = f"{_name(cause)} ended {job.id}, {ran:.0f} s after {runner.name} got it"
            raise Violation(1, message, runner.name, machine.id)

    def stopping(self, runner: TrueRunner, command: a.StopRunner) -> None:
        self.ending(runner, command)
        if runner.running_job and runner.had_job and not runner.notice:
            raise Violation(1, f"{runner.name} is stopped in its job with no notice", runner.name)

    def failing(self, runner: TrueRunner, cause: str) -> None:
        """Check that the cause which a job's author is told is true."""
        machine = runner.machine
        untrue = {
            "": True,
            job_messages.UNDELIVERED: runner.had_job,
            job_messages.REMOVED: machine and not machine.forced,
            job_messages.RECLAIMED: machine and not machine.doomed,
        }
        if untrue.get(cause):
            raise Violation(1, f"the job of {runner.name} is failed with {cause!r}", runner.name)

    def audit_adverts(self, forge: TrueForge) -> None:
        """Check that a forge is asked for no more jobs than its `max_runners` allows."""
        controller, name = self.world.controller, forge.spec.name
        if not forge.advertised or forge.spec.max_runners is None:
            return
        pools = [pool for pool in controller.spec.pools.values() if name in pool.offers]
        sets = [each for pool in pools for each in scale_sets(pool, name)]
        asked = sum(forge.advertised.get(each, 0) for each in sets)
        spare = len(sets) if any(map(keeps_runners_warm, pools)) else 0  # as those give way
        leases = sum(type(r) is Lease and r.forge == name for r in controller.disk.records.values())
        if asked - spare > max(leases, forge.spec.max_runners):
            message = f"{name} is asked for {asked} jobs, and its cap is {forge.spec.max_runners}"
            raise Violation(3, message, name)

    def evicting(self, machine: TrueMachine, cause: a.Action | str) -> None:
        if machine.running and not machine.forced:
            for slot in machine.tenants:
                self._spare_caller(machine, slot, cause)

    def clearing(self, machine: TrueMachine, command: a.ClearSlot) -> None:
        if not machine.forced:
            self._spare_caller(machine, command.slot, command)
        if machine.directories.get(command.slot) == command.directory:
            machine.tenants.pop(command.slot, None)

    def _spare_caller(self, machine: TrueMachine, slot: int, cause: a.Action | str) -> None:
        caller = self.world.callers.get(machine.tenants.get(slot, ""))
        if caller and caller.working and caller.place == (machine, slot):
            message = f"{_name(cause)} ended the work of {caller.key} on {machine.id}"
            raise Violation(1, message, caller.key, machine.id)

    def occupying(self, machine: TrueMachine, slot: int, newcomer: str) -> None:
        self.world.coverage.check(Case.SLOTS)
        runner = machine.runners.get(slot)
        there = runner.name if runner and runner.alive else machine.tenants.get(slot)
        if not 0 <= slot < machine.pool.slots:
            raise Violation(2, f"{newcomer} got slot {slot}, which {machine.id} lacks", machine.id)
        if there:
            message = f"{newcomer} got slot {slot} of {machine.id}, with {there} still in it"
            raise Violation(2, message, machine.id, newcomer, there)

    def job_given(self, runner: TrueRunner) -> None:
        assert runner.machine and runner.job
        forge = self.world.forges[runner.forge].spec
        fences.check_job(
            runner.machine, forge.name, runner.job.repo, bool(forge.allow or forge.deny)
        )
        self._used(runner.machine)

    def granted(self, caller: TrueCaller, machine: TrueMachine, slot: int, directory: str) -> None:
        if caller.place == (machine, slot):
            return  # it has resumed
        self._check_health(machine, caller.key)
        if machine.pool.heartbeat:
            machine.health_failures = 0  # an answered heartbeat is a success
        fences.check_caller(machine)
        self.occupying(machine, slot, caller.key)
        machine.tenants[slot], machine.directories[slot] = caller.key, directory
        self._used(machine)

    def _used(self, machine: TrueMachine) -> None:
        machine.uses += 1
        if 0 < machine.pool.max_uses < machine.uses:
            message = f"{machine.id} has served {machine.uses}, of at most {machine.pool.max_uses}"
            raise Violation(2, message, machine.id)

    def starting(self, pool: str, what: str) -> None:
        if pool in self.observed.paused:
            raise Violation(4, f"{what} is started in {pool}, which is paused", what)

    def creating(self, machine: TrueMachine, create: a.CreateMachine) -> None:
        world, now, spec = self.world, self.clock.now, self.world.controller.spec
        if machine.sent:
            raise Violation(8, f"{machine.id} was created twice", machine.id)
        machine.sent, machine.ordered_at = True, now
        world.coverage.check(Case.CREATES)
        machine.uncertain_until = now + world.scenario.spec.providers[machine.provider].horizon
        # Whatever exists or may yet land is here, since to drop one breaks invariant 7.
        paid_for = [
            m for m in self.observed.counted.values() if m.exists or m.uncertain_until > now
        ]
        pool = spec.pools.get(machine.pool.name)
        for name, cap, count in (
            (
                machine.pool.name,
                pool.max_machines if pool else 0,
                sum(m.pool.name == machine.pool.name for m in paid_for),
            ),
            (
                machine.provider,
                spec.providers[machine.provider].max_machines,
                sum(m.provider == machine.provider for m in paid_for),
            ),
        ):
            if cap is not None and count > cap:
                message = f"{machine.id} makes {count} machines in {name}, whose cap is {cap}"
                raise Violation(3, message, *(m.id for m in paid_for))
        if create.runner:
            machine.boot_runner = world.runners[create.runner.name]
            self.launching(machine.boot_runner, machine)

    def registering(self, call: a.RegisterRunner) -> None:
        world, ref = self.world, call.runner
        if ref.name in world.runners:
            raise Violation(8, f"{ref.name} was registered twice", ref.name)
        pool = world.controller.spec.pools.get(ref.pool)
        labels = pool.offers.get(call.forge) if pool else None
        if pool and ref.shape:
            allowed = fits(world.controller.spec, pool, call.forge, ref.labels)
            labels = ref.labels if allowed and ref.labels == subpool(ref.shape).labels else None
        job = world.forges[call.forge].jobs.get(ref.handle)
        if pool is None or labels is None or (job and not job.labels <= labels):
            raise Violation(4, f"{ref.name} is in pool {ref.pool}, which does not fit it", ref.name)
        world.runners[ref.name] = TrueRunner(
            ref.name, call.forge, pool, labels, ref.handle, ref.repo, self.clock.now, ref.shape
        )

    def launching(self, runner: TrueRunner, machine: TrueMachine) -> None:
        runner.launched_at, runner.host = min(runner.launched_at, self.clock.now), machine
        if runner.subpool != machine.subpool:
            message = f"{runner.name} of pool {runner.subpool} is started on {machine.id}"
            raise Violation(4, message, runner.name, machine.id)

    def landed(self, lease: Lease, machine: TrueMachine, caller: TrueCaller | None) -> None:
        who = caller.key if caller else lease.id
        machine.landings += 1
        self.world.coverage.check(Case.LANDINGS)
        if caller:
            self.world.coverage.check(Case.CALLERS)
            self.failures.served(machine)
        self.starting(machine.pool.name, who)
        if list(machine.leases.values()).count(lease.slot) > 1:
            raise Violation(2, f"slot {lease.slot} of {machine.id} has two leases", machine.id)
        asked = (caller.pool, caller.shape) if caller else (lease.pool, lease.shape)
        if (machine.pool.name, machine.shape) != asked:
            raise Violation(4, f"{who} landed in pool {machine.subpool}", who, machine.id)
        self._check_health(machine, who)
        admitted_at_step = (
            min(caller.admitted_at_step, self.world.controller.steps) if caller else inf
        )
        for other in self.world.callers.values() if caller else ():
            ahead = (
                other.waits
                and other.admitted_at_step < admitted_at_step
                and (other.pool, other.shape) == asked
            )
            if ahead and other.avoids is not machine:
                message = f"{who} landed on {machine.id} ahead of {other.key}, admitted earlier"
                raise Violation(5, message, who, other.key)

    @staticmethod
    def _check_health(machine: TrueMachine, who: str) -> None:
        unfit = "to be removed" if machine.removed else machine.known_bad
        if machine.dismissed:
            unfit = "being deleted"
        elif machine.known_lost:
            unfit = "out of touch"
        elif machine.health_failures >= machine.pool.failure_threshold:
            unfit = "at its failure threshold"
        if unfit:
            raise Violation(4, f"{who} landed on {machine.id}, which is {unfit}", who, machine.id)
