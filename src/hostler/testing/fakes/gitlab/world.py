"""What the fake GitLab holds, and its rules for giving jobs to runners. No HTTP."""

import itertools
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

REPORTER, DEVELOPER, MAINTAINER, OWNER = 20, 30, 40, 50
FINISHED = ("success", "failed", "canceled", "skipped")
WAITING = ("created", "waiting_for_resource", "preparing", "manual", "scheduled")


@dataclass(eq=False)
class Group:
    id: int
    path: str

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.path}/")


@dataclass(eq=False)
class Project:
    id: int
    path: str
    protected_refs: set[str] = field(default_factory=lambda: {"main"})
    merge_requests: dict[int, tuple[str, str]] = field(default_factory=dict)  # source, target
    shared_with: set[str] = field(default_factory=set)  # groups that list it without holding it
    archived: bool = False
    jobs_enabled: bool = True
    group_runners_enabled: bool = True
    shared_runners_enabled: bool = True
    last_activity_at: float = 0.0

    def protects(self, ref: str) -> bool:
        if ref.startswith("refs/merge-requests/"):
            return self.protected_refs.issuperset(self.merge_requests[int(ref.split("/")[2])])
        return ref in self.protected_refs


@dataclass(eq=False)
class User:
    """A person and their one token."""

    id: int
    token: str
    scopes: tuple[str, ...]
    admin: bool
    roles: dict[str, int]  # by group or project; inherited downwards

    def role(self, path: str) -> int:
        held = (role for at, role in self.roles.items() if f"{path}/".startswith(f"{at}/"))
        return max(held, default=0)

    def may(self, role: int, place: Group | Project | None) -> bool:
        return self.admin or (place is not None and self.role(place.path) >= role)


@dataclass(eq=False)
class Runner:
    id: int
    token: str
    owner: Group | Project | None
    description: str = ""
    tags: frozenset[str] = frozenset()
    run_untagged: bool = True
    access_level: str = "not_protected"
    paused: bool = False
    locked: bool = False
    contacted_at: float | None = None
    executor: str = ""
    maximum_timeout: int | None = None

    @property
    def type(self) -> str:
        return f"{type(self.owner).__name__.lower() if self.owner else 'instance'}_type"

    def serves(self, project: Project) -> bool:
        if isinstance(self.owner, Group):
            return project.group_runners_enabled and self.owner.holds(project.path)
        return self.owner is project if self.owner else project.shared_runners_enabled


@dataclass(frozen=True)
class Keywords:
    """What .gitlab-ci.yml says of a job, besides its script and tags."""

    image: str = ""
    services: Mapping[str, str] = field(default_factory=dict)  # images, by alias
    variables: Mapping[str, str] = field(default_factory=dict)
    after_script: str = ""
    artifacts: Sequence[str] = ()  # paths
    cache: Mapping[str, Sequence[str]] = field(default_factory=dict)  # paths, by key
    needs: Sequence["Job"] = ()
    timeout: int = 3600


@dataclass(eq=False)
class Job:
    id: int
    project: Project
    pipeline: int
    name: str
    tags: frozenset[str]
    script: str
    ref: str
    is_tag: bool
    protected: bool
    keywords: Keywords
    status: str = "created"
    runner: Runner | None = None  # kept when the runner is deleted, but no longer shown
    token: str = ""
    trace: bytes = b""
    archive: bytes = b""  # its artifacts
    retried: bool = False
    source: str = ""  # of its pipeline, if that is not a push or a merge request
    failure_reason: str = ""
    created_at: float = field(default_factory=time.time)
    started_at: float | None = None
    finished_at: float | None = None

    @property
    def log(self) -> str:
        return self.trace.decode(errors="replace")

    @property
    def timeout(self) -> int:
        most = self.runner.maximum_timeout if self.runner else None
        return min(self.keywords.timeout, most or self.keywords.timeout)


class World:
    def __init__(self) -> None:
        self.version = (19, 3)
        self.runner_cap = 1000  # for each group and project; 50 on GitLab.com's free tier
        self.two_phase_commit = False  # a job stays pending until its runner's first update
        self.groups: dict[int, Group] = {}
        self.projects: dict[int, Project] = {}
        self.users: dict[str, User] = {}
        self.runners: dict[int, Runner] = {}
        self.jobs: dict[int, Job] = {}
        self.on_change: list[Callable[[Job], None]] = []
        self._ids = itertools.count(101)

    @property
    def statuses(self) -> tuple[str, ...]:
        newer = ("canceling",) if self.version >= (17, 0) else ()
        return (*WAITING, "pending", "running", *newer, *FINISHED)

    def add_user(
        self, roles: dict[str, int] | None = None, scopes: Iterable[str] = ("api",)
    ) -> User:
        """Add a user with a token. With no roles given, it is an administrator."""
        token = f"glpat-{secrets.token_hex(10)}"
        user = User(next(self._ids), token, tuple(scopes), roles is None, roles or {})
        self.users[token] = user
        return user

    def group(self, path: str) -> Group:
        """Return the group, after making it and its ancestors if need be."""
        found = next((group for group in self.groups.values() if group.path == path), None)
        if found is None:
            if "/" in path:
                self.group(path.rpartition("/")[0])
            found = Group(next(self._ids), path)
            self.groups[found.id] = found
        return found

    def project(self, path: str) -> Project:
        """Return the project, after making it and its groups if need be."""
        found = next((one for one in self.projects.values() if one.path == path), None)
        if found is None:
            self.group(path.rpartition("/")[0])
            found = Project(next(self._ids), path)
            self.projects[found.id] = found
        return found

    def add_runner(self, owner: Group | Project | None, description: str = "") -> Runner:
        runner = Runner(next(self._ids), f"glrt-{secrets.token_hex(10)}", owner, description)
        self.runners[runner.id] = runner
        return runner

    def add_job(
        self,
        project: str,
        tags: Iterable[str] = (),
        script: str = "true",
        *,
        name: str = "",
        ref: str = "main",
        is_tag: bool = False,
        pipeline: int = 0,
        status: str = "pending",
        source: str = "",
        **keywords: Any,
    ) -> Job:
        """Add a job. `keywords` are the fields of `Keywords`."""
        home, number = self.project(project), next(self._ids)
        job = self.jobs[number] = Job(
            number, home, pipeline or next(self._ids), name or f"job-{number}", frozenset(tags),
            script, ref, is_tag, home.protects(ref), Keywords(**keywords), source=source,
        )  # fmt: skip
        self.move(job, status if _has_its_needs(job) else "created")
        return job

    def move(self, job: Job, status: str) -> None:
        job.status = status
        if status == "running":
            job.started_at = time.time()
        if status in FINISHED:
            job.finished_at = time.time()
        for listener in self.on_change:
            listener(job)
        if status in FINISHED:
            self._release_those_that_need(job)

    def _release_those_that_need(self, job: Job) -> None:
        for later in list(self.jobs.values()):
            if later.status == "created" and job in later.keywords.needs:
                if job.status != "success":
                    self.move(later, "skipped")
                elif _has_its_needs(later):
                    self.move(later, "pending")

    def jobs_of(self, runner: Runner) -> Iterator[Job]:
        return (job for job in self.jobs.values() if job.runner is runner)

    def assign(self, runner: Runner) -> Job | None:
        """Give the runner the oldest job that it may take, whether or not it already has one."""
        runner.contacted_at = time.time()
        job = next((job for job in self.jobs.values() if _fits(job, runner)), None)
        if job is None or runner.paused:
            return None
        job.runner, job.token = runner, f"glcbt-{secrets.token_hex(10)}"
        if not self.two_phase_commit:
            self.move(job, "running")
        return job

    def cancel(self, job: Job, force: bool = False) -> None:
        """Cancel a job.

        As on GitLab, this silently does nothing in a state where it does not apply.
        """
        if force and self.version >= (17, 11):
            if job.status == "canceling":
                self.move(job, "canceled")
        elif job.status == "running" and "canceling" in self.statuses:
            self.move(job, "canceling")
        elif job.status not in (*FINISHED, "canceling"):
            self.move(job, "canceled")

    def retry(self, job: Job) -> Job | None:
        if job.retried or job.status not in ("success", "failed", "canceled"):
            return None
        job.retried = True
        again = replace(
            job, id=next(self._ids), runner=None, token="", trace=b"", archive=b"", retried=False,
            failure_reason="", created_at=time.time(), started_at=None, finished_at=None,
        )  # fmt: skip
        self.jobs[again.id] = again
        self.move(again, "pending")
        return again


def _has_its_needs(job: Job) -> bool:
    return all(needed.status == "success" for needed in job.keywords.needs)


def _fits(job: Job, runner: Runner) -> bool:
    return (
        job.status == "pending"
        and job.runner is None
        and runner.serves(job.project)
        and (job.tags <= runner.tags if job.tags else runner.run_untagged)
        and (job.protected or runner.access_level == "not_protected")
    )
