"""Check invariant 13: at a shared cap, no pool is served ahead of another pool's older job."""

from math import inf

from hostler.core.reports import JobState
from hostler.core.spec import PoolSpec
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.exemptions import Grounds
from hostler.sim.checks.failures import Failures, machine_keys, runner_keys
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, keeps_runners_warm
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueJob, TrueMachine

FIRST_READ = 15.0  # after a start, stored jobs wait so long for it
DISORDERING = ("job_cancelled", "rival_runner", "lagging_list", "job_rerun", "id_used_again")


class Order:
    def __init__(
        self,
        world: WorldView,
        failures: Failures,
        known: JobKnowledge,
        observed: Observations,
        grounds: Grounds,
        progress: Progress,
        waits: Waits,
    ) -> None:
        self.failures = failures
        self.known = known
        self.observed = observed
        self.grounds = grounds
        self.progress = progress
        self.waits = waits
        self.world, self.clock = world, world.clock
        self.empty_at: dict[str, float] = {}  # by pool, the last moment at which it had no lease

    def giving(self, name: str, forge: str) -> None:
        """Check a lease that a pool has just been given for one of this forge's runners."""
        spec = self.world.controller.spec
        pool = spec.pools.get(name)
        for other in spec.pools.values() if pool else ():
            assert pool
            at_forge = spec.forges[forge].max_runners is not None and forge in other.offers
            provider = self._shared_provider(pool, other)
            if other is pool or not (provider or at_forge):
                continue
            if self._has_sizes(pool) or self._has_sizes(other):
                continue  # `shape_order.py` checks these
            if found := self._first_unserved(other, provider, "" if provider else forge):
                job, since = found
                exemption = self._exemption(pool, other, job, provider)
                if self.world.coverage.note(Case.PLACES, exemption) and not self._older(
                    pool, since
                ):
                    message = (
                        f"{name} is given a lease, though all its jobs came after {job.id}, "
                        f"which waits for {other.name} at the cap of {provider or forge}"
                    )
                    raise Violation(13, message, job.id)

    def ordering(self, machine: TrueMachine) -> None:
        """Check that a pool with two unanswered creates does not take the last of a shared cap."""
        world, name = self.world, machine.provider
        cap = world.controller.spec.providers[name].max_machines
        if (
            cap is None
            or not self.grounds.rivals(machine.pool, name)
            or self._has_sizes(machine.pool)
        ):
            return
        there = [m for m in self.observed.counted.values() if m.provider == name]
        ours = [m for m in there if m.pool.name == machine.pool.name and m is not machine]
        since = max(
            self.observed.configured_at,
            self.clock.now - world.scenario.spec.providers[name].horizon,
        )
        unsure = [m for m in ours if since < m.unanswered_at <= self.clock.now and not m.shown]
        made = (m for m in world.machines.values() if m.pool.name == machine.pool.name and m.shown)
        if len(unsure) < 2 or len(there) < cap or any(m.forgotten_at > since for m in made):
            return
        if min(m.unanswered_at for m in unsure) < max(m.ordered_at for m in unsure) and len(
            unsure
        ) == len(ours):
            message = f"{machine.id} fills the cap of {name}, after {len(unsure)} unanswered"
            raise Violation(13, message, *(m.id for m in there))

    def _has_sizes(self, pool: PoolSpec) -> bool:
        room = self.grounds.room
        return room.has_shapes(pool.name) or any(room.weighs(s.provider) for s in pool.sources)

    def _shared_provider(self, pool: PoolSpec, other: PoolSpec) -> str:
        """Return the capped provider on which the pool depends, if the other may use it."""
        name, *others = (source.provider for source in pool.sources)
        capped = self.world.controller.spec.providers[name].max_machines is not None
        shared = any(source.provider == name for source in other.sources)
        return name if capped and shared and not others else ""

    def _first_unserved(
        self, pool: PoolSpec, provider: str, forge: str
    ) -> tuple[TrueJob, float] | None:
        """Return the first job that only this pool fits and that has no capacity coming.

        With it comes the time of its turn, which moves back for each later job that has gone first.
        """
        world, waits = self.world, self.waits
        jobs = [
            job
            for name in pool.offers
            if forge in ("", name) and not world.forges[name].profile.advertises
            for job in world.forges[name].queue
            if waits.is_owed(job) and not (job.withheld or job.only_in)
            if self.progress.fitting(job) == (pool.name,)
        ]
        machines = list(self.observed.counted.values())
        full = sum(m.pool.name == pool.name for m in machines) >= pool.max_machines
        if not jobs or full or pool.name in self.observed.paused:
            return None  # it does not wait for the shared cap
        sure = waits.coming((pool.name,), machines)
        if provider:
            sources = {source.provider for source in pool.sources}
            leaving = sum(m.dismissed and m.provider in sources for m in machines)
            sure += leaving * pool.slots_per_machine
        jobs.sort(key=lambda job: job.told_at)
        gone_first = [
            self._turn_of(job)
            for name, offer in pool.offers.items()
            for job in world.forges[name].jobs.values()
            if job.labels <= offer and (job.state is not JobState.QUEUED or job.misled_at > -inf)
            if job.first_told_at < inf and job.last_told_at >= jobs[0].told_at
        ]
        if sure >= len(jobs):
            return None
        later = [at for at in gone_first if at > jobs[0].told_at]
        turns = sorted([*(job.told_at for job in jobs), *later])
        return jobs[sure], turns[sure + len(later)]

    def _turn_of(self, job: TrueJob) -> float:
        """Return the latest turn that a job which has left its queue may have had.

        If other pools fit it, their runners may have used its own turn for later jobs.
        """
        if job.runner and len(self.progress.fitting(job)) > 1:
            return max(job.latest_turn, min(job.runner.named_at, self.clock.now))
        return job.latest_turn

    def _exemption(self, pool: PoolSpec, other: PoolSpec, job: TrueJob, provider: str) -> str:
        world, now = self.world, self.clock.now
        keys = (
            *(key for s in other.sources for key in machine_keys(other.name, s.provider)),
            *(key for forge in other.offers for key in runner_keys(forge, other.name)),
        )
        failed = self.failures.last_at(keys) >= job.told_at
        held = any(until >= job.told_at for until in self.waits.holds[job.forge])
        callers = {caller.pool for caller in world.callers.values()}
        standby = keeps_runners_warm(pool) and asks_for_spares(pool.warm)
        counted = any(world.forges[name].profile.advertises for name in pool.offers)
        return first_true({
            "another limit may hold the older job": self._is_limited(other, job, provider),
            "the older job's pool has failed": failed or self.failures.hold_up(keys, trying=True),
            "a job has passed a runner by": held,
            "the pool had no lease": self.empty_at.get(pool.name, now) >= now,
            "a caller needs a machine as well": pool.name in callers or other.name in callers,
            "the lease may be for a warm runner": standby,
            "a count does not say how long its jobs have waited": counted,
            "the slot is on a machine that is not ready": provider and self._has_unready(pool),
            "hostler has just started": now < world.controller.started_at + FIRST_READ,
        })  # fmt: skip

    def _is_limited(self, pool: PoolSpec, job: TrueJob, provider: str) -> bool:
        """Whether something besides the shared cap may keep the job waiting."""
        waits, forge = self.waits, self.world.forges[job.forge].spec
        machines = list(self.observed.counted.values())
        freed = sum(m.dismissed and m.provider == provider for m in machines)
        if freed + sum(m.pool.name == pool.name for m in machines) >= pool.max_machines:
            return True
        if forge.max_per_repo or forge.max_per_owner:
            return True
        if self.grounds.near_budget(pool) or waits.is_throttled(pool):
            return True
        if provider:
            creating = any(
                m.pool.name == pool.name and (not m.answered or m.unsure_until > -inf)
                for m in machines
            )
            return creating or waits.at_runner_cap(job.forge)
        return not any(waits.has_headroom(pool, s.provider, machines) for s in pool.sources)

    def _has_unready(self, pool: PoolSpec) -> bool:
        """Whether a machine is booting for an older job. Its other slots are not withheld."""
        return pool.calls_home and any(
            machine.unready and (machine.decided_at < self.clock.now or pool.slots_per_machine > 1)
            for machine in self.observed.staying(pool)
        )

    def _older(self, pool: PoolSpec, than: float) -> bool:
        """Whether the pool may have a job that came no later, and whose turn is not used up."""
        world = self.world
        older = [each for each in self.known.waiting_for(pool) if each.first_told_at <= than]
        alike = len({(each.forge, each.labels) for each in older}) == 1
        pools = world.controller.spec.pools.values()
        one_queue = not any(each.fenced or each.dedicates for each in pools)
        alike = alike and one_queue and self.progress.fitting(older[0]) == (pool.name,)
        if not alike or any(world.dice.injected[fault] for fault in DISORDERING):
            return bool(older)
        since, forge = max(than, self.observed.configured_at), world.forges[older[0].forge]
        in_their_place = sum(
            than < each.first_told_at < each.runner.launched_at
            and since < each.runner.named_at < self.clock.now
            for each in forge.jobs.values()
            if each.runner and each.labels == older[0].labels
        )
        undisturbed = not (forge.spec.screens_jobs or self.waits.holds[forge.spec.name])
        return len(older) > in_their_place * undisturbed
