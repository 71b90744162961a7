"""Check invariant 13 for shapes: later jobs take no room, and no place, that an older one needs.

This is what keeps a stream of small jobs from starving a large one.
"""

from math import inf

from hostler.core.model.records import Lease
from hostler.core.reports import JobState
from hostler.core.spec import Labels, PoolSpec
from hostler.sim.checks.coverage import Case, first_true
from hostler.sim.checks.exemptions import Grounds
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.pool_facts import asks_for_spares, could_take, keeps_runners_warm
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits
from hostler.sim.model import shape_facts as facts
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import TrueJob

FIRST_READ = 15.0  # after a start, stored jobs wait so long for it


def _took_its_runner(other: TrueJob, job: TrueJob) -> bool:
    """Whether a runner that could have had the job was given the other, while both were known."""
    runners = filter(None, (other.runner, other.former))
    return any(job.labels <= each.labels and each.named_at >= job.told_at for each in runners)


class ShapeOrder:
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
        self.room = grounds.room
        self.grounds = grounds
        self.progress = progress
        self.waits = waits
        self.world, self.clock = world, world.clock
        self._unplaced: dict[str, Lease] = {}  # the runners' leases that wait for a machine

    def lease_saved(self, lease: Lease) -> None:
        if lease.live and lease.forge and not lease.machine:
            self._unplaced[lease.id] = lease
        else:
            self._unplaced.pop(lease.id, None)

    def giving(self, lease: Lease, first: bool) -> None:
        """Check a new lease for a runner. `first` says that its subpool had no other."""
        world = self.world
        pool = world.controller.spec.pools.get(lease.pool)
        if pool is None or world.forges[lease.forge].profile.advertises:
            return
        served = (j for j in self.known.waiting_for(pool) if could_take(lease.shape, j.labels))
        came_at = min((job.first_told_at for job in served), default=-inf)
        waiting = (job for forge in world.forges.values() for job in forge.queue)
        if not any(
            not could_take(lease.shape, j.labels) and self.progress.fitting(j) for j in waiting
        ):
            return
        exemption = ""
        for job in self._older_jobs(came_at):
            (name,) = self.progress.fitting(job)
            other = world.controller.spec.pools[name]
            if not self._compete(lease, pool, job, other) or self._has_hope(job, other):
                continue
            exemption = self._exemption(lease, pool, job, other, first)
            if not exemption:
                message = (
                    f"{lease.subpool} is given a lease, though all its jobs came after {job.id}, "
                    f"which waits for {name} with {', '.join(sorted(job.labels))}"
                )
                raise Violation(13, message, job.id)
        world.coverage.note(Case.TURNS, exemption)

    def _older_jobs(self, than: float) -> list[TrueJob]:
        """Return, for each set of labels, a job that one pool fits and whose turn is earlier."""
        found: dict[Labels, TrueJob] = {}
        for forge in self.world.forges.values():
            for job in () if forge.profile.advertises else forge.queue:
                if job.told_at < than and job.labels not in found and self.waits.is_owed(job):
                    found[job.labels] = job
        return [
            job
            for job in found.values()
            if len(self.progress.fitting(job)) == 1 and not (job.withheld or job.only_in)
            if self._turn(job) < than
        ]

    def _turn(self, job: TrueJob) -> float:
        """Return when its turn is, which moves back for each later job that has gone first.

        That may be a job of another shape, or of none, to which the forge gave this one's runner.
        """
        shape = facts.shape_in(job.labels)
        return max(
            job.told_at,
            *(
                other.latest_turn
                for other in self.world.forges[job.forge].jobs.values()
                if other.first_told_at < inf
                if facts.shape_in(other.labels) == shape or _took_its_runner(other, job)
                if other is job or other.state is not JobState.QUEUED or other.former
            ),
        )

    def _compete(self, lease: Lease, pool: PoolSpec, job: TrueJob, other: PoolSpec) -> bool:
        """Whether whatever cap keeps the job waiting must also count the lease's machine."""
        spec = self.world.controller.spec
        names = {source.provider for each in (pool, other) for source in each.sources}
        capped = any(spec.providers[n].max_machines or self.room.weighs(n) for n in names)
        if other is pool:
            return pool.shapes is not None and (len(names) == 1 or not capped)
        shaped = pool.shapes or other.shapes or any(map(self.room.weighs, names))
        return bool(shaped) and len(names) == 1 and capped

    def _has_hope(self, job: TrueJob, pool: PoolSpec) -> bool:
        """Whether a lease, a runner or a machine that could take the job is on its way."""
        leases = (lease for lease in self._unplaced.values() if lease.pool == pool.name)
        machines = [m for m in self.observed.counted.values() if could_take(m.shape, job.labels)]
        return (
            any(could_take(lease.shape, job.labels) for lease in leases)
            or self.waits.coming((pool.name,), machines) > 0
        )

    def _exemption(
        self, lease: Lease, pool: PoolSpec, job: TrueJob, other: PoolSpec, first: bool
    ) -> str:
        world, forge = self.world, self.world.forges[job.forge].spec
        keys = self.failures.keys_for(other, job.labels)
        callers = [c for c in world.callers.values() if c.pool in (pool.name, other.name)]
        ours = [m for m in self.observed.staying(pool) if m.shape == lease.shape]
        joins = pool.slots_per_machine > 1 and not first
        has_place = lease.shape and other is pool and not any(c.shape for c in callers)
        held = any(until >= job.told_at for until in self.waits.holds[forge.name])
        return first_true({
            "another limit may hold the older job": forge.max_per_repo or forge.max_per_owner
            or forge.max_runners
            or other.name in self.observed.paused
            or self.grounds.near_budget(other)
            or self.waits.is_throttled(other)
            or any(self.room.is_unread(other, source.provider) for source in other.sources)
            or (other is not pool and self.room.may_fill_pool(other, job.labels)),
            "the older job may wait for a place, which this one does not take":
                self.room.may_lack_a_place(other)
                and (not has_place or self.room.may_grow(other, job.labels)),
            "the older job's shape has failed": self.failures.last_at(keys) > -inf,
            "a job has passed a runner by": held,
            "a pool with no lease goes first": first and not lease.shape,
            "a caller needs a machine as well": callers,
            "the lease may be for a warm runner": keeps_runners_warm(pool)
            and asks_for_spares(pool.warm),
            "the slot is on a machine that is not ready": joins
            or any(m.unready and m.decided_at < self.clock.now for m in ours),
            "room is being freed, and the slot is on a machine that exists": lease.machine
            and any(m.dismissed for m in self.observed.counted.values())
            and world.machines[lease.machine].decided_at < self.clock.now,
            "hostler has just started": self.clock.now < world.controller.started_at + FIRST_READ,
        })  # fmt: skip
