"""The fields that hostler reads of GitLab's API replies and webhooks."""

import re
from datetime import datetime

from pydantic import BaseModel, Field

from hostler.core.reports import JobState, Origin
from hostler.forges.job_times import Moment

LIVE = ("pending", "running", "canceling")  # a job that is `canceling` runs its after_script
FINISHED = ("success", "failed", "canceled", "skipped")
MERGE_REQUEST_REF = re.compile(r"refs/merge-requests/(\d+)/\w+")

# By a pipeline's source. One that another project's pipeline has started may stand for either.
_ORIGINS = {
    **dict.fromkeys(
        ("api", "chat", "parent_pipeline", "push", "schedule", "trigger", "web"), Origin.REPOSITORY
    ),
    **dict.fromkeys(
        ("external", "external_pull_request_event", "merge_request_event"), Origin.PULL_REQUEST
    ),
}


class Identified(BaseModel):
    id: int


class Group(Identified):
    full_path: str
    parent_id: int | None = None


class Project(Identified):
    path_with_namespace: str
    default_branch: str | None = None
    last_activity_at: datetime | None = None
    archived: bool | None = False
    builds_access_level: str | None = None
    group_runners_enabled: bool | None = True
    shared_runners_enabled: bool | None = True


class Runner(Identified):
    description: str | None = None
    status: str | None = None
    paused: bool = False
    job_execution_status: str | None = None  # newer servers only
    groups: list[Identified] = Field(default_factory=list)  # only when read by id

    @property
    def name(self) -> str:
        return self.description or f"#{self.id}"


class NewRunner(Identified):
    token: str = Field(min_length=1, repr=False)


class Pipeline(Identified):
    source: str | None = None
    sha: str = ""


class Job(Identified):
    status: str
    name: str
    ref: str | None = None
    tag: bool | None = False  # the ref is a git tag
    tag_list: list[str]
    pipeline: Pipeline
    web_url: str = ""
    runner: Runner | None = None
    created_at: Moment = None
    started_at: Moment = None
    finished_at: Moment = None

    @property
    def origin(self) -> Origin:
        if MERGE_REQUEST_REF.fullmatch(self.ref or ""):  # a child pipeline has its parent's ref
            return Origin.PULL_REQUEST
        return _ORIGINS.get(self.pipeline.source or "", Origin.UNKNOWN)

    @property
    def state(self) -> JobState:
        if self.status in FINISHED:
            return JobState.DONE
        if self.status not in LIVE:
            return JobState.BLOCKED
        # Under two-phase commit a job that has been handed out stays pending for a while.
        queued = self.status == "pending" and self.runner is None
        return JobState.QUEUED if queued else JobState.RUNNING


class RunnersJob(Identified):
    status: str
    duration: float | None = None  # so far, by GitLab's clock
    project: Project


class Ref(BaseModel):
    protected: bool


class MergeRequest(BaseModel):
    source_branch: str
    target_branch: str
    source_project_id: int | None = None
    target_project_id: int


class Version(BaseModel):
    version: str


class Token(BaseModel):
    scopes: list[str]


class User(Identified):
    username: str
    is_admin: bool = False


class Member(BaseModel):
    access_level: int
    member_role: Identified | None = None  # a custom role, which may grant more


class WebhookKind(BaseModel):
    object_kind: str = ""


class JobWebhook(BaseModel):
    build_status: str
    project_id: int
