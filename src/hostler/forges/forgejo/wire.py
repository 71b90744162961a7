"""The fields that hostler reads of Forgejo's API replies."""

from dataclasses import replace

from pydantic import BaseModel, RootModel

from hostler.core.fences import UNNAMED
from hostler.core.reports import JobReport, JobState, Origin, Presence
from hostler.forges.act.lookups import RunFacts
from hostler.forges.job_labels import bounded
from hostler.forges.job_times import Moment, ran
from hostler.forges.workflow_events import origin_of

# Forgejo gives a job without `runs-on` to nobody, so it asks for a label that no pool has.
NO_RUNS_ON = "(no runs-on)"

_STATES = {"waiting": JobState.QUEUED, "running": JobState.RUNNING}
_PRESENCES = {"offline": Presence.OFFLINE, "idle": Presence.IDLE}


class Job(BaseModel):
    id: int
    status: str
    runs_on: list[str] | None = None
    attempt: int = 0
    handle: str = ""
    repo_id: int = 0
    name: str = ""
    task_id: int = 0
    run_id: int = 0  # this and the URL only on the newest servers
    html_url: str = ""

    @property
    def state(self) -> JobState:
        return _STATES.get(self.status, JobState.BLOCKED)

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(bounded(self.runs_on or [NO_RUNS_ON]))

    def report(self, repo: str, run: RunFacts) -> JobReport:
        return JobReport(
            id=str(self.id),
            state=self.state,
            labels=self.labels,
            handle=self.handle,
            attempt=self.attempt,
            repo=repo or f"{UNNAMED}{self.repo_id}",
            run=str(self.run_id or ""),
            workflow=run.workflow,
            name=self.name,
            url=self.html_url,
            origin=run.origin,
            scheduled=run.scheduled,
        )


class Jobs(RootModel[list[Job] | None]):
    """A list of jobs. Forgejo sends null for an empty one, although its spec says otherwise."""


class Runner(BaseModel):
    id: int
    name: str
    status: str
    labels: list[str] | None = None  # none until it first connects

    @property
    def offer(self) -> frozenset[str]:
        return frozenset(self.labels or ())

    @property
    def presence(self) -> Presence:
        return _PRESENCES.get(self.status, Presence.BUSY)


class Runners(RootModel[list[Runner]]):
    pass


class Repository(BaseModel):
    full_name: str
    id: int = 0
    default_branch: str = ""


class _Branch(BaseModel):
    ref: str


class _PullRequest(BaseModel):
    number: int
    base: _Branch


class _Release(BaseModel):
    tag_name: str


class Event(BaseModel):
    """A run's `event_payload`."""

    ref: str = ""
    pull_request: _PullRequest | None = None
    release: _Release | None = None


class Run(BaseModel):
    id: int = 0
    index_in_repo: int = 0
    prettyref: str = ""  # a short name, or "#NUMBER" for a pull request
    event_payload: str = ""
    workflow_id: str = ""
    trigger_event: str = ""  # its `event` is that of the push, for a schedule
    is_fork_pull_request: bool = False

    @property
    def facts(self) -> RunFacts:
        origin = Origin.PULL_REQUEST if self.is_fork_pull_request else origin_of(self.trigger_event)
        return RunFacts(self.workflow_id, origin, self.trigger_event == "schedule")


class Runs(BaseModel):
    workflow_runs: list[Run] | None


class Task(BaseModel):
    id: int
    run_number: int = 0  # its run's `index_in_repo`
    event: str = ""
    status: str = ""
    run_started_at: Moment = None  # its own start, despite the name
    updated_at: Moment = None

    @property
    def conclusion(self) -> str:
        return self.status if self.status in ("success", "failure", "cancelled") else ""

    def concluding(self, job: JobReport) -> JobReport:
        """Return its job as ended. A task's last update is its end, until its log is tidied."""
        return replace(
            job,
            state=JobState.DONE,
            conclusion=self.conclusion,
            origin=job.origin or origin_of(self.event),
            ran=ran(self.run_started_at, self.updated_at),
        )


class Tasks(BaseModel):
    workflow_runs: list[Task] | None
