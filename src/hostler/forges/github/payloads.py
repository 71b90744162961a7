"""The fields that hostler reads of GitHub's REST replies and webhooks."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, RootModel

from hostler.core.reports import JobReport, JobState, Presence, RunnerReport
from hostler.core.spec import Labels
from hostler.forges.github.config import REPO
from hostler.forges.history import unix
from hostler.forges.job_labels import bounded
from hostler.forges.job_times import Moment, ran

# A job that names only a runner group has no labels, and so would fit every pool.
NO_LABELS = "(no labels)"

# Any other status is a wait for something else than a runner.
STATES = {"queued": JobState.QUEUED, "in_progress": JobState.RUNNING, "completed": JobState.DONE}


def _repo_name(name: str) -> str:
    if not REPO.fullmatch(name):
        raise ValueError("not a repository's name")
    return name


Text = Annotated[str, AfterValidator(lambda text: text[:256])]
LabelList = Annotated[list[str], AfterValidator(bounded)]
RepoName = Annotated[str, AfterValidator(_repo_name)]  # it goes into paths
Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]  # so does this


def folded(labels: Iterable[str]) -> Labels:
    """Return labels in the form in which GitHub compares them, which ignores letter case."""
    return frozenset(label.casefold() for label in labels)


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Job(Part):
    id: int
    run_id: int
    status: str
    labels: LabelList
    name: Text = ""
    workflow_name: Text | None = None
    html_url: Text | None = None
    conclusion: Text | None = None
    runner_name: Text | None = None
    created_at: AwareDatetime | None = None
    started_at: Moment = None
    completed_at: Moment = None

    def report(self, repo: str, action: str = "") -> JobReport:
        """Return the job as a report. `action` is that of the webhook which brought it, if any."""
        state = STATES.get(self.status, JobState.BLOCKED)
        # The status may lag behind the action, or run ahead of it. The later stage is true.
        if action == "completed":
            state = JobState.DONE
        elif action == "in_progress" and state is not JobState.DONE:
            state = JobState.RUNNING
        elif action == "waiting" and state is JobState.QUEUED:
            state = JobState.BLOCKED
        started = state in (JobState.RUNNING, JobState.DONE)
        return JobReport(
            id=str(self.id),
            state=state,
            labels=folded(self.labels or [NO_LABELS]),
            runner=(self.runner_name or "") if started else "",
            repo=repo,
            run=str(self.run_id),
            workflow=self.workflow_name or "",
            name=self.name,
            url=self.html_url or "",
            conclusion=self.conclusion or "",
            created_at=unix(self.created_at),
            ran=ran(self.started_at, self.completed_at) if state is JobState.DONE else None,
        )


class Jobs(Part):
    jobs: list[Job]


class Repo(Part):
    full_name: RepoName
    private: bool = True
    archived: bool = False
    disabled: bool = False


class Repos(RootModel[list[Repo]]):
    pass


class Run(Part):
    id: int
    status: str | None
    event: Text = ""
    repository: Repo | None = None


class Runs(Part):
    total_count: int
    workflow_runs: list[Run]


class Enterprise(Part):
    slug: str


class JobEvent(Part):
    action: str
    workflow_job: Job
    repository: Repo
    enterprise: Enterprise | None = None

    def report(self) -> JobReport:
        return self.workflow_job.report(self.repository.full_name, self.action)


class _Label(Part):
    name: str


class Runner(Part):
    id: int
    name: str
    status: str
    busy: bool
    labels: tuple[_Label, ...] = ()

    def report(self) -> RunnerReport:
        resting = Presence.IDLE if self.status == "online" else Presence.OFFLINE
        presence = Presence.BUSY if self.busy else resting
        labels = frozenset(label.name.casefold() for label in self.labels)
        return RunnerReport(self.name, presence, str(self.id), labels=labels)


class Runners(Part):
    runners: list[Runner]


class Numbered(Part):
    id: int


class RepoDefaults(Repo):
    id: int
    default_branch: str


class PullSide(Part):
    ref: str
    repo: Numbered | None = None

    @property
    def repo_id(self) -> int | None:
        return self.repo.id if self.repo else None


class Pull(Part):
    number: int
    head: PullSide
    base: PullSide


class RunHead(Part):
    """What a run says of the code that it runs."""

    event: str
    head_sha: Sha
    head_branch: str | None = None
    head_repository: Numbered | None = None
    pull_requests: list[Pull] | None = None

    @property
    def head_repo_id(self) -> int | None:
        return self.head_repository.id if self.head_repository else None


class GitObject(Part):
    sha: Sha


class Ref(Part):
    ref: str
    object: GitObject


class Comparison(Part):
    status: str


class JitConfig(Part):
    runner: Numbered
    encoded_jit_config: str = Field(min_length=1, repr=False)


class Group(Part):
    id: int
    name: Text
    default: bool = False
    visibility: str = "all"
    allows_public_repositories: bool = True
    restricted_to_workflows: bool = False


class Groups(Part):
    runner_groups: list[Group]


class Token(Part):
    token: str = Field(min_length=1, repr=False)
    expires_at: AwareDatetime
    permissions: dict[str, Any] | None = None
