"""The fake's scale sets: which jobs each is assigned, and the messages that say so."""

import json
from dataclasses import dataclass, field

from hostler.testing.fakes.github.shapes import Json, stamp
from hostler.testing.fakes.github.world import Job, World

BATCH = 50
MAX_WITHDRAWALS = 3  # the job is then cancelled
NO_TIME = "0001-01-01T00:00:00Z"
RESULTS = {"success": "succeeded", "failure": "failed"}


@dataclass
class Session:
    id: str
    owner: str
    heard_at: float
    token: str = ""
    expires_at: float = 0.0


@dataclass(eq=False)
class ScaleSet:
    id: int
    scope: str
    name: str
    group: int
    labels: tuple[str, ...] = ()
    setting: Json = field(default_factory=dict)
    session: Session | None = None
    capacity: int | None = None  # as its listener last said
    offered: set[int] = field(default_factory=set)  # jobs that it may acquire
    items: list[Json] = field(default_factory=list)  # not yet in a message
    unacknowledged: tuple[int, list[Json]] | None = None


class ScaleSets:
    def __init__(self, world: World) -> None:
        self.world = world
        self.sets: dict[int, ScaleSet] = {}
        world.observers.append(self._announce)

    def delete(self, scale_set: ScaleSet) -> None:
        """Delete a set. Its runners stay, and never get a job."""
        del self.sets[scale_set.id]
        for job in self._jobs(scale_set):
            job.scale_set = 0
        self.world.wake()

    def route(self) -> None:
        """Hand out the jobs that have no set, and take back those that waited too long."""
        world = self.world
        for job in list(world.live.values()) if self.sets else ():
            if job.status != "queued" or job.run.abandoned:
                continue
            overdue = world.clock() - job.assigned_at >= world.switches.withdraw_after
            if job.scale_set and overdue:
                self.withdraw(job)
            for scale_set in self.sets.values():
                fits = world.serves(scale_set.scope, scale_set.group, scale_set.labels, job)
                if job.scale_set or not fits or job.id in scale_set.offered:
                    continue
                held = len(self._jobs(scale_set)) + len(scale_set.offered & world.live.keys())
                if scale_set.capacity is not None and held >= scale_set.capacity:
                    continue
                if world.switches.acquire_step:
                    scale_set.offered.add(job.id)
                    self._tell(scale_set, "JobAvailable", job, acquireJobUrl="")
                else:
                    self._assign(scale_set, job)

    def withdraw(self, job: Job) -> None:
        job.withdrawals += 1
        if job.withdrawals > MAX_WITHDRAWALS:
            self.world.finish(job, "cancelled")
            return
        scale_set, job.scale_set = self.sets[job.scale_set], 0
        self._tell(scale_set, "JobCompleted", job, result="canceled", runnerId=0, runnerName="")

    def acquire(self, scale_set: ScaleSet, requests: list[int]) -> list[int]:
        jobs = [self.world.live.get(n) for n in requests if n in scale_set.offered]
        won = [job for job in jobs if job and not job.scale_set]
        scale_set.offered -= set(requests)
        for job in won:
            self._assign(scale_set, job)
        return [job.id for job in won]

    def message(self, scale_set: ScaleSet) -> Json | None:
        """Return the set's next message, which stays the same until it is acknowledged."""
        self.route()
        if scale_set.unacknowledged is None:
            if not scale_set.items:
                return None
            scale_set.unacknowledged = next(self.world.ids), scale_set.items[:BATCH]
            del scale_set.items[:BATCH]
        number, items = scale_set.unacknowledged
        return {
            "messageId": number,
            "messageType": "RunnerScaleSetJobMessages",
            "statistics": self.statistics(scale_set),
            "body": json.dumps(items),
        }

    def statistics(self, scale_set: ScaleSet) -> Json:
        jobs = self._jobs(scale_set)
        runners = [r for r in self.world.runners.values() if r.scale_set == scale_set.id]
        return {
            "totalAvailableJobs": len(scale_set.offered | self._backlog(scale_set)),
            "totalAcquiredJobs": 0,
            "totalAssignedJobs": max(0, len(jobs) + self.world.switches.phantom_jobs),
            "totalRunningJobs": sum(job.status == "in_progress" for job in jobs),
            "totalRegisteredRunners": len(runners),
            "totalBusyRunners": sum(r.job is not None for r in runners),
            "totalIdleRunners": sum(r.online and r.job is None for r in runners),
        }

    def _backlog(self, scale_set: ScaleSet) -> set[int]:
        world, fit = self.world, (scale_set.scope, scale_set.group, scale_set.labels)
        jobs = world.live.values() if world.switches.shows_backlog else ()
        return {j.id for j in jobs if not (j.scale_set or j.runner) and world.serves(*fit, j)}

    def _jobs(self, scale_set: ScaleSet) -> list[Job]:
        return [job for job in self.world.live.values() if job.scale_set == scale_set.id]

    def _assign(self, scale_set: ScaleSet, job: Job) -> None:
        job.scale_set, job.assigned_at = scale_set.id, self.world.clock()
        self._tell(scale_set, "JobAssigned", job)

    def _announce(self, action: str, job: Job) -> None:
        if scale_set := self.sets.get(job.scale_set):
            runner = job.runner
            who = {"runnerId": runner.id if runner else 0, "runnerName": runner and runner.name}
            if action == "in_progress":
                self._tell(scale_set, "JobStarted", job, **who)
            elif action == "completed":
                result = RESULTS.get(job.conclusion or "", "canceled")
                self._tell(scale_set, "JobCompleted", job, result=result, **who)
        self.route()

    def _tell(self, scale_set: ScaleSet, kind: str, job: Job, **more: object) -> None:
        owner, _, name = job.run.repo.partition("/")
        scale_set.items.append(
            {
                "messageType": kind,
                "runnerRequestId": job.id if self.world.switches.acquire_step else 0,
                "jobId": job.guid,
                "ownerName": owner,
                "repositoryName": name,
                "workflowRunId": job.run.id,
                "jobWorkflowRef": f"{job.run.repo}/.github/workflows/ci.yml@refs/heads/main",
                "jobDisplayName": job.name,
                "eventName": job.run.event,
                "requestLabels": list(job.labels),
                "queueTime": stamp(job.created_at),
                "scaleSetAssignTime": stamp(job.assigned_at or None) or NO_TIME,
                "runnerAssignTime": stamp(job.started_at) or NO_TIME,
                "finishTime": stamp(job.completed_at) or NO_TIME,
                **more,
            }
        )
        self.world.wake()
