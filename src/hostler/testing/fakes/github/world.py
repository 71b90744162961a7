"""The fake's runs, jobs and runners, and the rules by which GitHub assigns jobs. No HTTP."""

import asyncio
import itertools
import random
import secrets
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hostler.testing.fakes.github.switches import Switches

Definition = Mapping[str, Any]  # of a job, as in a workflow file


def _guid() -> str:
    return str(uuid.uuid4())


@dataclass(frozen=True)
class Pull:
    number: int
    head: tuple[str, str]  # a repository and a branch
    base: tuple[str, str]


@dataclass(eq=False)
class Run:
    id: int
    repo: str
    workflow: str
    created_at: float
    sha: str = "5f" * 20
    guid: str = field(default_factory=_guid)
    event: str = "push"
    head_branch: str = "main"  # or a tag's name
    fork: str = ""  # the repository of its head, if that is another
    attempt: int = 1
    pending: dict[str, Definition] = field(default_factory=dict)  # jobs that wait for `needs`
    jobs: list["Job"] = field(default_factory=list)  # of every attempt
    abandoned: bool = False  # it has ended, though a job of its still reads queued

    @property
    def latest(self) -> list["Job"]:
        return [job for job in self.jobs if job.attempt == self.attempt]

    @property
    def status(self) -> str:
        states = set() if self.abandoned else {job.status for job in self.latest}
        return next((s for s in ("waiting", "in_progress", "queued") if s in states), "completed")


@dataclass(eq=False)
class Job:
    id: int
    run: Run = field(repr=False)
    attempt: int
    name: str
    labels: tuple[str, ...]
    script: str
    created_at: float
    definition: Definition | None = None  # in place of `script`
    log: str = field(default="", repr=False)  # of the steps that have ended
    status: str = "queued"
    conclusion: str | None = None
    runner: "Runner | None" = None
    started_at: float | None = None
    completed_at: float | None = None
    cancelled_at: float | None = None
    astray_until: float = 0.0
    guid: str = field(default_factory=_guid)  # its id for scale sets and runners
    scale_set: int = 0  # the one that it is assigned to
    assigned_at: float = 0.0
    withdrawals: int = 0


@dataclass(eq=False)
class Runner:
    id: int
    name: str
    scope: str  # as in a path: "orgs/acme"
    labels: tuple[str, ...]
    group: int = 1
    scale_set: int = 0
    client: str = field(default_factory=_guid)
    secret: str = field(default_factory=secrets.token_hex, repr=False)  # its access token
    online: bool = False
    offline_since: float = 0.0
    heard_at: float | None = None  # None: a test acts for it, so it never falls silent
    offered: Job | None = field(default=None, repr=False)  # and not yet acquired
    job: Job | None = field(default=None, repr=False)
    told_to_cancel: bool = False


@dataclass
class Group:
    id: int
    name: str
    refuses: set[str] = field(default_factory=set)  # repositories
    allows_public: bool = False
    workflows: tuple[str, ...] = ()  # the only ones that may use it, if any


class World:
    def __init__(self, clock: Callable[[], float], switches: Switches) -> None:
        self.clock = clock
        self.switches = switches
        self.enterprise = "megacorp"  # owns every organization
        self.repos: dict[str, int] = {}
        self.former_names: dict[str, int] = {}  # of repositories, which redirect to their ids
        self.public: set[str] = set()  # repositories
        self.heads: dict[str, str] = {}  # the last commit of each repository that has one
        self.branches: dict[tuple[str, str], list[str]] = {}  # each one's commits, oldest first
        self.pulls: list[Pull] = []  # the open ones
        self.users: set[str] = set()  # owners that are no organization
        self.groups = {1: Group(1, "Default")}
        self.runs: dict[int, Run] = {}
        self.jobs: dict[int, Job] = {}
        self.live: dict[int, Job] = {}
        self.runners: dict[int, Runner] = {}  # registered now
        self.by_secret: dict[str, Runner] = {}  # ever registered
        self.by_token: dict[str, Job] = {}
        self.observers: list[Callable[[str, Job], None]] = []  # told each webhook action
        self.ids = itertools.count(1001)
        self.random = random.Random(0)
        self._changed = asyncio.Event()

    def add_repo(self, name: str) -> None:
        if name not in self.repos:
            self.repos[name] = next(self.ids)

    def move_repo(self, name: str, to: str) -> None:
        """Rename or transfer a repository."""
        self.repos[to] = self.former_names[name] = self.repos.pop(name)
        for run in self.runs.values():
            run.repo = to if run.repo == name else run.repo
        for runner in self.runners.values():
            runner.scope = f"repos/{to}" if runner.scope == f"repos/{name}" else runner.scope

    def add_group(self, name: str, refuses: Iterable[str] = ()) -> Group:
        group = Group(next(self.ids), name, set(refuses))
        self.groups[group.id] = group
        return group

    def covers(self, scope: str, repo: str) -> bool:
        repo = repo.lower()
        owner = repo.partition("/")[0]
        return scope.lower() in (f"repos/{repo}", f"orgs/{owner}", f"enterprises/{self.enterprise}")

    def serves(self, scope: str, group: int, labels: Iterable[str], job: Job) -> bool:
        return (
            self.covers(scope, job.run.repo)
            and job.run.repo not in self.groups[group].refuses
            and (job.run.repo not in self.public or self._admits_public(scope, group))
            and bool(job.labels)
            and {label.lower() for label in job.labels} <= {label.lower() for label in labels}
        )

    def _admits_public(self, scope: str, group: int) -> bool:
        return scope.startswith("repos/") or self.groups[group].allows_public

    # Jobs.

    def queue(
        self,
        labels: Iterable[str],
        script: str = "true",
        *,
        repo: str = "acme/app",
        run: Run | None = None,
        name: str = "build",
        gated: bool = False,
        event: str = "push",
    ) -> Job:
        job = self._add_job(run or self._add_run(repo, event), name, tuple(labels), script)
        job.status = "waiting" if gated else "queued"
        self.announce("queued", job)
        if gated:
            self.announce("waiting", job)
        return job

    def run_workflow(self, jobs: Mapping[str, Definition], repo: str = "acme/app") -> Run:
        run = self._add_run(repo)
        run.pending = dict(jobs)
        self._queue_ready(run)
        return run

    def _queue_ready(self, run: Run) -> None:
        passed = {job.name for job in run.latest if job.conclusion == "success"}
        for name in [n for n, job in run.pending.items() if passed >= set(job.get("needs", ()))]:
            definition = run.pending.pop(name)
            job = self._add_job(run, name, (definition["runs-on"],), "")
            job.definition = definition
            self.announce("queued", job)

    def approve(self, job: Job) -> None:
        job.status = "queued"
        self.announce("queued", job)

    def finish(self, job: Job, conclusion: str = "success") -> None:
        if self.live.pop(job.id, None) is None:
            return
        job.status, job.conclusion, job.completed_at = "completed", conclusion, self.clock()
        if job.runner and not self.switches.linger:
            self.remove(job.runner)
        self.announce("completed", job)
        self._queue_ready(job.run)

    def cancel(self, run: Run) -> None:
        """Cancel a run. A running job ends when its runner says so, or else after a timeout."""
        for job in run.latest:
            job.cancelled_at = self.clock()
            runner = job.runner
            if runner is None or (runner.online and runner.heard_at is None):
                self.finish(job, "cancelled")
        self.wake()

    def rerun(self, run: Run, again: Iterable[Job]) -> None:
        """Begin a new attempt.

        Every job gets a new id; those not in `again` are copied as completed.
        """
        previous, again = run.latest, set(again)
        run.attempt += 1
        for old in previous:
            job = self._add_job(run, old.name, old.labels, old.script)
            job.definition = old.definition
            if old in again:
                self.announce("queued", job)
            else:
                job.runner = old.runner
                self.finish(job, old.conclusion or "success")

    def _add_run(self, repo: str, event: str = "push") -> Run:
        self.add_repo(repo)
        run = Run(next(self.ids), repo, "CI", self.clock(), self.heads.get(repo, Run.sha))
        run.event = event
        self.runs[run.id] = run
        return run

    def _add_job(self, run: Run, name: str, labels: tuple[str, ...], script: str) -> Job:
        job = Job(next(self.ids), run, run.attempt, name, labels, script, self.clock())
        self.jobs[job.id] = self.live[job.id] = job
        run.jobs.append(job)
        return job

    # Runners.

    def register(
        self, scope: str, name: str, labels: Iterable[str], group: int = 1, scale_set: int = 0
    ) -> Runner:
        runner = Runner(next(self.ids), name, scope.lower(), tuple(labels), group, scale_set)
        self.runners[runner.id] = self.by_secret[runner.secret] = runner
        return runner

    def runners_in(self, scope: str, name: str | None = None) -> list[Runner]:
        listed = self.runners.values()
        return [r for r in listed if r.scope == scope.lower() and name in (None, r.name)]

    def named(self, name: str) -> Runner:
        return next(r for r in reversed(self.by_secret.values()) if r.name == name)

    def remove(self, runner: Runner) -> None:
        self.runners.pop(runner.id, None)
        self.wake()

    def take(self, runner: Runner) -> Job | None:
        """Act as a runner that asks for work, and acquires the job that it is offered."""
        runner.online = True
        if job := self.offer(runner):
            self.start(runner, job)
        return job

    def offer(self, runner: Runner) -> Job | None:
        """Offer the runner any one job that fits. It is queued again unless acquired in time."""
        if runner.job or runner.offered or runner.id not in self.runners:
            return None
        now = self.clock()
        fitting = [
            job
            for job in self.live.values()
            if job.status == "queued"
            and not job.run.abandoned
            and job.astray_until <= now
            and job.scale_set == runner.scale_set
            and self.serves(runner.scope, runner.group, runner.labels, job)
        ]
        if not fitting:
            return None
        job = self.random.choice(fitting)
        job.astray_until = now + self.switches.requeue_after
        runner.offered = None if self.switches.use("lose_assignments") else job
        return runner.offered

    def start(self, runner: Runner, job: Job) -> None:
        runner.offered, runner.job = None, job
        job.runner, job.status, job.started_at = runner, "in_progress", self.clock()
        self.announce("in_progress", job)

    def disconnect(self, runner: Runner) -> None:
        runner.online, runner.offline_since = False, self.clock()

    def expired(self, version: str) -> bool:
        given, oldest = ([*map(int, v.split("."))] for v in (version, self.switches.oldest_version))
        return given < oldest

    def looks_busy(self, runner: Runner) -> bool:
        job = runner.job
        if job is None or job.started_at is None or job.status != "in_progress":
            return False
        young = self.clock() - job.started_at < self.switches.busy_lag
        return not young and self.random.random() >= self.switches.busy_flicker

    # Time and events.

    def tick(self) -> None:
        """Do whatever has fallen due."""
        now, switches = self.clock(), self.switches
        for listed in self.runners.values():
            self._notice_silence(listed, now)
        for job in list(self.live.values()):
            if job.runner is None:
                if job.status == "queued" and now - job.created_at >= switches.queue_expiry:
                    self.finish(job, "cancelled")
                continue
            self._notice_silence(job.runner, now)
            if job.runner.online:
                continue
            if job.cancelled_at is not None and now - job.cancelled_at >= switches.cancel_timeout:
                self.finish(job, "cancelled")
            elif now - job.runner.offline_since >= switches.lost_after:
                self.finish(job, "failure")

    def _notice_silence(self, runner: Runner, now: float) -> None:
        heard_at = now if runner.heard_at is None else runner.heard_at
        if runner.online and now - heard_at > self.switches.offline_after:
            self.disconnect(runner)

    def announce(self, action: str, job: Job) -> None:
        for observer in self.observers:
            observer(action, job)
        self.wake()

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_for_change(self, within: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._changed.wait()
