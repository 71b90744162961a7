"""The fields that hostler reads of Gitea's API replies and webhooks."""

import re

from pydantic import BaseModel, Field

from hostler.core.reports import JobReport, JobState, Presence
from hostler.forges.act.lookups import RunFacts
from hostler.forges.act.rpc import NewRunner
from hostler.forges.job_labels import bounded
from hostler.forges.workflow_events import origin_of

# Gitea's "waiting" is a job that is blocked, as is any status that it may add.
_STATES = {"queued": JobState.QUEUED, "in_progress": JobState.RUNNING, "completed": JobState.DONE}
_REPO_IN_URL = re.compile(r"/repos/([\w.-]+/[\w.-]+)/actions/jobs/\d+$", re.ASCII)


class Job(BaseModel):
    id: int
    status: str
    labels: list[str] | None = None
    run_id: int = 0
    run_attempt: int = 0
    name: str = ""
    url: str = ""
    html_url: str = ""
    conclusion: str = ""
    runner_id: int = 0
    runner_name: str = ""

    @property
    def state(self) -> JobState:
        return _STATES.get(self.status, JobState.BLOCKED)

    @property
    def repo(self) -> str:
        match = _REPO_IN_URL.search(self.url[-300:])
        return match[1] if match else ""

    def report(self, run: RunFacts) -> JobReport:
        taken = self.state in (JobState.RUNNING, JobState.DONE)
        # No `attempt`: Gitea's rises only when a runner takes the job.
        return JobReport(
            id=str(self.id),
            state=self.state,
            labels=frozenset(bounded(self.labels or ())),
            runner=self.runner_name if taken else "",
            repo=self.repo,
            run=str(self.run_id),
            workflow=run.workflow,
            name=self.name,
            url=self.html_url,
            conclusion=self.conclusion,
            origin=run.origin,
        )


class Jobs(BaseModel):
    jobs: list[Job] | None
    total_count: int


class Runner(BaseModel):
    id: int
    name: str
    status: str
    busy: bool = False

    @property
    def presence(self) -> Presence:
        if self.busy:
            return Presence.BUSY
        return Presence.OFFLINE if self.status == "offline" else Presence.IDLE


class Runners(BaseModel):
    runners: list[Runner] | None
    total_count: int


class Run(BaseModel):
    id: int
    path: str = ""  # FILE@REF
    event: str = ""

    @property
    def facts(self) -> RunFacts:
        return RunFacts(self.path.partition("@")[0], origin_of(self.event))


class Runs(BaseModel):
    workflow_runs: list[Run] | None


class Task(BaseModel):
    id: int
    name: str
    status: str


class Tasks(BaseModel):
    workflow_runs: list[Task] | None


class RegistrationToken(BaseModel):
    token: str = Field(min_length=1)


class Registered(BaseModel):
    runner: NewRunner


class Repository(BaseModel):
    full_name: str


class JobEvent(BaseModel):
    workflow_job: Job
    repository: Repository
