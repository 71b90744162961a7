"""The fields that hostler reads of Gitea's API replies and webhooks."""

import re

from pydantic import BaseModel, Field

from hostler.adapters import CacheScope
from hostler.core.reports import JobReport, JobState, Presence
from hostler.forges.act.lookups import RunFacts
from hostler.forges.act.rpc import NewRunner
from hostler.forges.history import unix
from hostler.forges.job_labels import bounded
from hostler.forges.job_times import Moment, ran
from hostler.forges.workflow_events import cache_ref, origin_of

# Gitea's "waiting" is a job that is blocked, as is any status that it may add.
_STATES = {"queued": JobState.QUEUED, "in_progress": JobState.RUNNING, "completed": JobState.DONE}
_ACTIONS_USER = -2  # starts scheduled runs, whose event on 1.25 is that of the last push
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
    created_at: Moment = None
    started_at: Moment = None
    completed_at: Moment = None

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
            scheduled=run.scheduled,
            created_at=unix(self.created_at),
            ran=ran(self.started_at, self.completed_at) if self.state is JobState.DONE else None,
        )


class Jobs(BaseModel):
    jobs: list[Job] | None
    total_count: int


class _Label(BaseModel):
    name: str


class Runner(BaseModel):
    id: int
    name: str
    status: str
    busy: bool = False
    labels: list[_Label] | None = None

    @property
    def offer(self) -> frozenset[str]:
        return frozenset(label.name for label in self.labels or ())

    @property
    def presence(self) -> Presence:
        if self.busy:
            return Presence.BUSY
        return Presence.OFFLINE if self.status == "offline" else Presence.IDLE


class Runners(BaseModel):
    runners: list[Runner] | None
    total_count: int


class _RunsRepository(BaseModel):
    id: int
    full_name: str
    default_branch: str


class _Base(BaseModel):
    ref: str  # a branch's name


class _PullRequest(BaseModel):
    base: _Base


class _Actor(BaseModel):
    id: int


class Run(BaseModel):
    id: int
    path: str = ""  # FILE@REF
    event: str = ""
    trigger_actor: _Actor | None = None
    repository: _RunsRepository | None = None
    pull_requests: list[_PullRequest] | None = None  # from 1.27

    @property
    def cache_scope(self) -> CacheScope | None:
        if (repo := self.repository) is None:
            return None
        ref = "refs/" + self.path.partition("@refs/")[2]
        # Before 1.27, the event of a `pull_request_target` run may read "pull_request" too.
        is_unclear = self.pull_requests is None and self.event == "pull_request"
        ref = cache_ref("" if is_unclear else self.event, ref, str(self.id))
        pulls = self.pull_requests if ref.startswith("refs/pull/") else None
        base = f"refs/heads/{pulls[0].base.ref}" if pulls else ""
        default = f"refs/heads/{repo.default_branch}"
        return CacheScope(str(repo.id), repo.full_name, ref, default, base)

    @property
    def facts(self) -> RunFacts:
        by_timer = self.trigger_actor is not None and self.trigger_actor.id == _ACTIONS_USER
        scheduled = by_timer or self.event == "schedule"
        return RunFacts(self.path.partition("@")[0], origin_of(self.event), scheduled)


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
