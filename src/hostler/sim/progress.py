"""The judge of invariants 9 to 11, and of waste: jobs are served, and at no needless cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from math import inf
from typing import TYPE_CHECKING

from hostler.core.actions import FailJob, RerunJobs
from hostler.core.model import Job, Lease, Machine, Runner
from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec, WarmSpec
from hostler.sim.faults import BLINDING
from hostler.sim.fences import admits
from hostler.sim.invariants import Violation
from hostler.sim.removals import keeps_runners_warm, room
from hostler.sim.scenario import shut_out
from hostler.sim.truth import TrueJob, TrueMachine, TrueRunner

if TYPE_CHECKING:
    from hostler.sim.callers import Caller
    from hostler.sim.forge import Forge
    from hostler.sim.world import World

FREE_TRIES = 8  # rounds of creates that may fail before they must slow down
SLOWED = 30.0  # and the least time between rounds from then on


class Progress:
    def __init__(self, world: World) -> None:
        self.world, self.clock = world, world.clock
        self.polled_at: dict[str, float] = {}
        self._created: dict[str, list[TrueMachine]] = defaultdict(list)
        self._rerun: dict[tuple[str, str], bool] = {}
        self._short_since: dict[tuple[str, ...], float] = {}

    def fitting(self, job: TrueJob) -> tuple[str, ...]:
        if shut_out(self.world.forges[job.forge].spec, job.repo):
            return ()
        return tuple(
            pool.name
            for pool in self.world.controller.spec.pools.values()
            if job.forge in pool.offers and job.labels <= pool.offers[job.forge]
            if admits(pool, job.repo)
        )

    def creating(self, machine: TrueMachine) -> None:
        created = self._created[machine.pool.name]
        created.append(machine)
        most = self.world.scenario.spec.pools[machine.pool.name].max_machines
        for failures, earlier in enumerate(reversed(created), 1):
            if earlier.uses or (earlier.sent and earlier.shown and not earlier.blemished):
                break
            allowed = FREE_TRIES + (self.clock.now - earlier.ordered_at) / SLOWED
            if failures > allowed * max(most, machine.pool.max_machines) * len(
                machine.pool.sources
            ):
                message = f"{failures} machines in a row failed in {machine.pool.name}, unslowed"
                raise Violation(10, message, machine.id)

    def handling_loss(self, call: FailJob | RerunJobs) -> None:
        """A job that its machine took with it is owed one more run, where the config says so."""
        if isinstance(call, RerunJobs):
            self._rerun.update({(call.forge, job.name): True for job in call.jobs})
            return
        record = self.world.controller.disk.records[Runner, call.runner.name]
        if isinstance(record, Runner) and record.lost and self.world.forges[call.forge].spec.reruns:
            self._rerun.setdefault((call.forge, call.job.name), False)

    def timed_out(self, job: TrueJob, runner: TrueRunner) -> None:
        """The forge has had to end a job by itself. The core must have noticed first."""
        world = self.world
        named = not world.forges[job.forge].manners.handles
        witnessed = runner.unreached or (runner.exit_code is not None and runner.pool.calls_home)
        if named and witnessed and not (runner.reported_lost or BLINDING & set(world.dice.struck)):
            raise Violation(11, f"nobody ran {job.id}, and that went unnoticed", runner.name)

    def _assigned(self, forge: Forge) -> list[TrueJob]:
        """The queued jobs, less those that wait at the forge for a pool to advertise room."""
        if not forge.manners.advertises:
            return forge.queue
        counts, assigned = Counter(self.world.witness.counts), []
        for job in forge.queue:
            counts[job.forge, job.labels] -= 1
            if counts[job.forge, job.labels] >= 0:
                assigned.append(job)
        return assigned

    def audit(self) -> None:
        world, now = self.world, self.clock.now
        waiting: dict[tuple[str, ...], list[TrueJob]] = defaultdict(list)
        for name, forge in world.forges.items():
            self._check_polls(name)
            fits: dict[tuple[frozenset[str], str], tuple[str, ...]] = {}
            for job in () if forge.hooks.count_is_late else self._assigned(forge):
                names = fits.get((job.labels, job.repo))
                if names is None:
                    names = fits[job.labels, job.repo] = self.fitting(job)
                if job.withheld:
                    self._check_courting(job, names)
                elif job.told_at < now and names and not job.misreported:
                    waiting[names].append(job)
        short = {pools: jobs for pools, jobs in waiting.items() if self._short(pools, jobs)}
        self._short_since = {pools: self._short_since.get(pools, now) for pools in short}
        for pools, jobs in short.items():
            since = max(self._short_since[pools], world.controller.started_at)
            if now - since > world.forges[jobs[0].forge].spec.poll + 10 * world.pace:
                message = (
                    f"{len(jobs)} jobs, such as {jobs[-1].id}, have waited {now - since:.0f} s "
                    f"beside headroom in {' or '.join(pools)}, with too little on the way"
                )
                raise Violation(9, message, jobs[-1].id)

    def _check_polls(self, name: str) -> None:
        forge = self.world.forges[name]
        last = max(self.polled_at.get(name, -inf), self.world.controller.started_at)
        late = self.clock.now - last > 2 * forge.spec.poll + 40 * self.world.pace
        if late and forge.manners.lists and not self._backed_off({name}):
            raise Violation(
                9, f"{name} has not been polled for {self.clock.now - last:.0f} s", name
            )

    def _backed_off(self, names: set[str], slack: float = 0.0) -> bool:
        """Under a problem that is about these, and about no other pool, forge or provider."""
        now = self.clock.now + self.world.controller.skew - slack
        return any(
            problem.live and now <= problem.until < inf and names.issuperset(id.split("/")[1:])
            for id, problem in self.world.witness.backoffs.items()
        )

    def _throttled(self, pool: str) -> bool:
        problem = self.world.witness.backoffs.get(f"rate/{pool}")
        return bool(problem and problem.live)

    def _short(self, names: tuple[str, ...], jobs: list[TrueJob]) -> bool:
        world, spec, now = self.world, self.world.controller.spec, self.clock.now
        counted = world.witness.counted.values()
        machines = [m for m in counted if m.written_off_at > now]
        if sum(m.dismissed for m in machines) < len(self._within_shares(jobs)):
            machines = [m for m in machines if not m.kept]  # they must give way
        coming = sum(_on_the_way(m) for m in machines if m.pool.name in names and not m.dismissed)
        if coming >= len(jobs) or coming >= len(jobs := self._within_shares(jobs)):
            return False
        forges = {job.forge for job in jobs}
        records = world.controller.disk.records.values()
        held = sum(type(r) is Job and r.forge in forges and bool(r.held_until) for r in records)
        for forge in forges:  # a count's jobs are not stored, so their holds are only in the log
            struck = world.controller.core.state.forges[forge].struck.values()
            held += sum(job.anonymous and bool(job.held_until) for job in struck)
        held += sum(runner.pool.name in names for runner in world.witness.unaccounted)
        if coming + held >= len(jobs) or any(self._at_runner_cap(forge) for forge in forges):
            return False
        if any(self._throttled(name) for name in names):
            return False  # its leases wait in line there, and do not move to another pool
        # Once a backoff has run out, one machine at a time may try again.
        slack = inf if coming else 0.0
        return any(
            self._has_headroom(spec.pools[name], source.provider, machines)
            and not self._backed_off({name, source.provider, *forges}, slack)
            for name in names
            if name not in world.witness.paused
            for source in spec.pools[name].sources
        )

    def _within_shares(self, jobs: list[TrueJob]) -> list[TrueJob]:
        """Those that fit under their caps, even if every other job on record is ahead of them."""
        specs = self.world.controller.spec.forges
        if not any(spec.max_per_repo or spec.max_per_owner for spec in specs.values()):
            return jobs
        asking = {(job.forge, job.id) for job in jobs}
        taken: Counter[tuple[str, str]] = Counter()
        for record in self.world.controller.disk.records.values():
            if isinstance(record, Job) and (record.forge, record.ref) not in asking:
                taken.update(_shares(record))
        within = []
        for job in jobs:
            spec, (repo, owner) = specs[job.forge], _shares(job)
            if taken[repo] < (spec.max_per_repo or inf) and taken[owner] < (
                spec.max_per_owner or inf
            ):
                taken.update((repo, owner))
                within.append(job)
        return within

    def _at_runner_cap(self, forge: str) -> bool:
        cap = self.world.forges[forge].spec.max_runners
        if cap is None:
            return False
        stored = self.world.controller.disk.records.values()
        return cap <= sum(isinstance(r, Runner | Lease) and r.forge == forge for r in stored)

    def _has_headroom(self, pool: PoolSpec, source: str, machines: list[TrueMachine]) -> bool:
        callers = self.world.callers.values()
        promised = sum(caller.pool == pool.name for caller in callers)
        if promised + sum(m.pool.name == pool.name for m in machines) >= pool.max_machines:
            return False
        provider = self.world.controller.spec.providers[source]
        there = sum(m.provider == source for m in machines)
        if provider.max_machines is not None and provider.max_machines <= there + sum(
            self._owed_a_machine(caller, source) for caller in callers
        ):
            return False
        rates = [rate.per_second for rate in (pool.create_rate, provider.create_rate) if rate]
        latest = max((m.ordered_at for m in machines), default=-inf)
        return not rates or self.clock.now - latest > 1 / min(rates) + 1

    def _owed_a_machine(self, caller: Caller, provider: str) -> bool:
        """An admitted caller keeps its place under a provider's cap, if it has no way around."""
        spec = self.world.controller.spec
        pool = spec.pools.get(caller.pool)
        lost = caller.place and (
            caller.place[0].dismissed or caller.place[0].id not in self.world.witness.counted
        )
        if pool is None or caller.ticket == inf or (caller.landed and not lost):
            return False
        names = [source.provider for source in pool.sources]
        stalled = pool.daily_budget < inf or pool.name in self.world.witness.paused
        uncapped = any(spec.providers[name].max_machines is None for name in names)
        return provider in names and not (stalled and uncapped)

    def _check_courting(self, job: TrueJob, names: tuple[str, ...]) -> None:
        """Runners must not wait for ever for a job that they are never given."""
        world, now = self.world, self.clock.now
        pools = [world.controller.spec.pools[name] for name in names]
        forge = world.forges[job.forge]
        courted = any(runner.pool.name in names for runner in forge.listening.values())
        alone = sum(other.withheld for other in forge.jobs.values()) == 1
        warm = any(keeps_runners_warm(pool) and _asks_for_spares(pool.warm) for pool in pools)
        if warm or not (courted and alone) or now < world.began_at + world.scenario.calm_at:
            job.courted_since = inf
            return
        job.courted_since = min(job.courted_since, now)
        one_try = max(pool.grace + 3 * pool.blind_confirmation for pool in pools)
        if now - job.courted_since > 3 * one_try:
            message = f"runners have waited {now - job.courted_since:.0f} s on end for {job.id}"
            raise Violation(10, message, job.id)

    def unserved(self) -> list[str]:
        jobs = (job for forge in self.world.forges.values() for job in forge.jobs.values())
        unfinished = [job for job in jobs if job.state is not JobState.DONE]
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
            *(f"machine {m.id}" for m in world.witness.counted.values()),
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
        """With no faults, a pool that keeps nothing warm makes at most a machine for each job."""
        world = self.world
        jobs = [job for forge in world.forges.values() for job in forge.jobs.values()]
        fits = Counter(self.fitting(job) for job in jobs)
        # A job that is shut out may still take a runner, if that was started for another.
        fits.update((j.runner.pool.name,) for j in jobs if j.runner and not self.fitting(j))
        for name, pool in world.scenario.spec.pools.items():
            shares = any(name in names and len(names) > 1 for names in fits)
            called = any(pool_name == name for _, pool_name in world.scenario.callers)
            if _asks_for_spares(pool.warm) or pool.warm.min_suspended:
                continue
            made, needed = len(self._created[name]), fits[name,]
            if made > needed and not (shares or called):
                raise Violation(10, f"{name} made {made} machines for {needed} jobs", name)


def _asks_for_spares(warm: WarmSpec) -> bool:
    return bool(warm.timetable or warm.rule.min_idle or warm.rule.scale_factor or warm.wait_cost)


def _shares(job: Job | TrueJob) -> tuple[tuple[str, str], tuple[str, str]]:
    return (job.forge, job.repo), (job.forge, job.repo.partition("/")[0])


def _on_the_way(machine: TrueMachine) -> int:
    """The most jobs that the core could still expect it to take, from what it has been told."""
    busy = [runner for runner in machine.runners.values() if runner.known_used]
    if machine.boot_runner:
        return 0 if machine.boot_runner.known_used else 1
    untold = sum(bool(r.job and not r.known_used) for r in machine.runners.values())
    free = machine.pool.slots - sum(runner.alive for runner in busy)
    return min(free, room(machine, machine.uses - untold))
