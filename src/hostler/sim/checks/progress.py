"""Check invariants 10 and 11: jobs are served, failures slow down, and no machine is wasted."""

from collections import Counter, defaultdict
from math import inf

from hostler.core.actions import FailJob, RerunJobs
from hostler.core.model.records import Lease, Machine, Runner
from hostler.core.reports import JobState
from hostler.core.shapes import pool_name
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, could_take, keeps_runners_warm
from hostler.sim.checks.view import WorldView
from hostler.sim.model.faults import HIDING
from hostler.sim.model.fences import admits
from hostler.sim.model.invariants import Violation
from hostler.sim.model.scenario import shut_out
from hostler.sim.model.shape_facts import fits
from hostler.sim.model.truth import TrueJob, TrueMachine, TrueRunner

FREE_TRIES = 8  # rounds of creates that may fail before they must slow down
SLOWED = 30.0  # and the least time between rounds from then on


class Progress:
    def __init__(self, world: WorldView, observed: Observations) -> None:
        self.observed = observed
        self.world, self.clock = world, world.clock
        self._created: dict[str, list[TrueMachine]] = defaultdict(list)
        self._rerun: dict[tuple[str, str], bool] = {}
        self.hidden_at = -inf  # when a fault last hid something from hostler

    def fitting(self, job: TrueJob) -> tuple[str, ...]:
        if shut_out(self.world.forges[job.forge].spec, job.repo):
            return ()
        spec = self.world.controller.spec
        return tuple(
            pool.name
            for pool in spec.pools.values()
            if fits(spec, pool, job.forge, job.labels) and admits(pool, job.repo)
        )

    def creating(self, machine: TrueMachine) -> None:
        created = self._created[machine.subpool]
        created.append(machine)
        self.world.coverage.check(Case.SERIES)
        most = self.world.scenario.spec.pools[machine.pool.name].max_machines
        for failures, earlier in enumerate(reversed(created), 1):
            if earlier.uses or (earlier.sent and earlier.shown and not earlier.failed):
                break
            most = max(most, earlier.pool.max_machines)  # a reload may have lowered it since
            allowed = (
                FREE_TRIES * max(1, len(machine.pool.offers))
                + (self.clock.now - earlier.ordered_at) / SLOWED
            )
            if failures > allowed * most * len(machine.pool.sources):
                message = f"{failures} machines in a row failed in {machine.subpool}, unslowed"
                raise Violation(10, message, machine.id)

    def handling_loss(self, call: FailJob | RerunJobs) -> None:
        """Note that a job which was lost with its machine is owed a re-run."""
        if isinstance(call, RerunJobs):
            self._rerun.update({(call.forge, job.name): True for job in call.jobs})
            return
        record = self.world.controller.disk.records[Runner, call.runner.name]
        if isinstance(record, Runner) and record.lost and self.world.forges[call.forge].spec.reruns:
            self._rerun.setdefault((call.forge, call.job.name), False)

    def timed_out(self, job: TrueJob, runner: TrueRunner) -> None:
        """Check that hostler noticed a stranded job before the forge had to time it out."""
        world = self.world
        named = not world.forges[job.forge].profile.handles
        has_guest = runner.unreached or (runner.exit_code is not None and runner.pool.calls_home)
        hidden = job.unnamed or job.out_of_sight or (runner.host and runner.host.cut_off_at < inf)
        hidden = hidden or self._hidden_since(runner.launched_at)
        exemption = first_true({
            "the forge names no runners": not named,
            "no guest saw it end": not has_guest,
            "a fault has hidden it from hostler": hidden,
        })  # fmt: skip
        if world.coverage.note(Case.STRANDED, exemption) and not runner.reported_lost:
            raise Violation(11, f"nobody ran {job.id}, and that went unnoticed", runner.name)

    def injected(self, fault: str) -> None:
        if fault in HIDING:
            self.hidden_at = self.clock.now

    def _hidden_since(self, then: float) -> bool:
        return self.hidden_at >= then - 180 - 130 * self.world.pace  # retries, and downtime

    def audit(self) -> None:
        for forge in self.world.forges.values():
            for job in forge.queue:
                if job.withheld:
                    self._check_unassigned(job, self.fitting(job))
        for machine in self.observed.counted.values():
            for runner in machine.runners.values():
                if runner.jobless_since < inf and runner.alive and not machine.dismissed:
                    self._check_stopped(runner, machine)

    def _check_stopped(self, runner: TrueRunner, machine: TrueMachine) -> None:
        """Check that a runner goes soon after its job's id is used again."""
        world, forge = self.world, self.world.forges[runner.forge]
        assert runner.job
        # Only Gitea's deletion of a runner says that its job is over. Elsewhere a successor does.
        successor = runner.job.runner
        proven_at = runner.jobless_since
        if forge.profile.cordon != "label":
            proven_at = (
                successor.named_at if successor and runner.named_at < runner.jobless_since else inf
            )
        if proven_at == inf:
            return
        hidden = self._hidden_since(self.clock.now) or machine.cut_off or runner.job.out_of_sight
        exemption = "a fault has hidden it from hostler" if hidden else ""
        proven_at = max(proven_at, world.controller.started_at)  # a restart starts its reads afresh
        late = self.clock.now - proven_at - 2 * forge.spec.poll - forge.spec.recheck_after
        if world.coverage.note(Case.STRANDED, exemption) and late > 30 * world.pace:
            message = f"{runner.name} runs on, long after {runner.job.id} was taken from it"
            raise Violation(11, message, runner.name, runner.job.id)

    def _check_unassigned(self, job: TrueJob, names: tuple[str, ...]) -> None:
        """Check that runners do not wait for ever for a job that they never get."""
        world, now = self.world, self.clock.now
        pools = [world.controller.spec.pools[name] for name in names]
        forge = world.forges[job.forge]
        awaited = any(
            runner.pool.name in names and could_take(runner.shape, job.labels)
            for runner in forge.listening.values()
        )
        alone = sum(bool(other.withheld or other.only_in) for other in forge.jobs.values()) == 1
        warm = any(keeps_runners_warm(pool) and asks_for_spares(pool.warm) for pool in pools)
        if warm or not (awaited and alone) or now < world.began_at + world.scenario.calm_at:
            job.awaited_since = inf
            return
        job.awaited_since = min(job.awaited_since, now)
        one_try = max(pool.grace + 3 * pool.agentless_confirmation for pool in pools)
        if now - job.awaited_since > 3 * one_try:
            message = f"runners have waited {now - job.awaited_since:.0f} s on end for {job.id}"
            raise Violation(10, message, job.id)

    def unserved(self) -> list[str]:
        jobs = (job for forge in self.world.forges.values() for job in forge.jobs.values())
        unfinished = [job for job in jobs if job.state is not JobState.DONE and not job.needs]
        kinds = {(job.forge, job.labels, job.repo): job for job in unfinished}
        fit = {kind for kind, job in kinds.items() if self.fitting(job)}
        return [
            *(f"job {j.id}" for j in unfinished if (j.forge, j.labels, j.repo) in fit),
            *(f"re-run {name}" for (_, name), done in self._rerun.items() if not done),
            *(f"caller {key}" for key in self.world.callers),
        ]

    def leftovers(self) -> list[str]:
        world = self.world
        return [
            *(f"machine {m.id}" for m in self.observed.counted.values()),
            *(
                f"registration {name}"
                for forge in world.forges.values()
                for name in forge.registered
            ),
            *(
                f"record {id}"
                for kind, id in world.controller.disk.records
                if kind in (Machine, Lease, Runner)
            ),
        ]

    def check_waste(self) -> None:
        """Check that, with no faults and nothing warm, each job costs at most one machine."""
        world = self.world
        jobs = [job for forge in world.forges.values() for job in forge.jobs.values()]
        fitted = Counter(self.fitting(job) for job in jobs)
        # Growth leaves machines behind that were already booting, in any pool that fits the job.
        killed = (r.job for r in world.runners.values() if r.job and r.out_of_memory)
        grown = {name for job in killed for name in self.fitting(job)}
        # A job that is shut out may still take a runner, if that was started for another.
        fitted.update((j.runner.pool.name,) for j in jobs if j.runner and not self.fitting(j))
        # A shape's runner may be given a job with fewer labels, whose own machine is then too many.
        taken = (
            j.runner for j in jobs if j.runner and j.runner.shape and j.labels < j.runner.labels
        )
        fitted.update((runner.pool.name,) for runner in taken)
        for name, pool in world.scenario.spec.pools.items():
            shares = any(name in names and len(names) > 1 for names in fitted)
            called = any(pool_name == name for _, pool_name in world.scenario.callers)
            if (
                asks_for_spares(pool.warm)
                or pool.warm.min_suspended
                or (pool.grow_on_oom and name in grown)
            ):
                continue
            made = sum(len(each) for part, each in self._created.items() if pool_name(part) == name)
            needed = fitted[name,]
            if made > needed and not (shares or called):
                raise Violation(10, f"{name} made {made} machines for {needed} jobs", name)
