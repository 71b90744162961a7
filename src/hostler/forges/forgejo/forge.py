"""The forge port on Forgejo."""

import asyncio
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from cachetools import FIFOCache
from pydantic import field_validator

from hostler.adapters import CacheScope, Installation, Pools, PoolView
from hostler.core.reports import (
    Demand,
    JobReport,
    JobState,
    Origin,
    Presence,
    Registration,
    RunnerRef,
    RunnerReport,
)
from hostler.errors import AdapterError, CannotRerun, Unavailable
from hostler.forges.act.config import ActConfig
from hostler.forges.act.forge import ActForge, Listed, may_hold, page_params, report_of
from hostler.forges.act.lookups import MAX_REMEMBERED, Lookups
from hostler.forges.act.paging import MAX_PAGE_SIZE, Listing, read_all
from hostler.forges.act.rpc import NewRunner, Unregistered
from hostler.forges.act.runner_setup import RunnerSetup
from hostler.forges.forgejo import launch, wire
from hostler.forges.forgejo.cache_scopes import cache_scope
from hostler.forges.forgejo.endings import Endings
from hostler.forges.forgejo.history import ForgejoHistory
from hostler.forges.forgejo.runs import Runs
from hostler.forges.history import JobHistory
from hostler.forges.inference import inferred_end, is_inferred_end
from hostler.forges.port import Usual
from hostler.forges.workflow_events import origin_of
from hostler.guest.launch import Launch
from hostler.settings import Url
from hostler.util.http_client import Reply

MAX_CANDIDATES = 200  # running jobs that are tried, to find the one that a runner holds
TRIES_IN_A_POLL = 16  # the same, for all runners together
TRIES_TIMEOUT = 3.0  # the poll's other jobs wait meanwhile
NAME_KEPT_FOR = 30.0
POLLED_PAGES = 4  # of the scope's runners, and one more for every 25 of ours
POLLED_BY_ID = 8
RUNNERS_TIMEOUT = 8.0
TOO_MANY_RUNNERS = "the scope has so many runners that a poll reads only some of ours"


class ForgejoConfig(ActConfig):
    runner_version: str = "12.13.1"
    """The version of forgejo-runner that a machine downloads if its image has none."""
    runner_mirror: Url = "https://code.forgejo.org/forgejo/runner/releases/download"
    """Where to download the runner. It must serve `vVERSION/forgejo-runner-VERSION-linux-ARCH`."""

    @field_validator("reruns")
    @classmethod
    def _no_reruns(cls, reruns: int) -> int:
        if reruns:
            raise ValueError("must be 0: Forgejo has no API to re-run a job")
        return reruns


class Forgejo(ActForge[ForgejoConfig]):
    Config = ForgejoConfig
    product = "Forgejo"
    oldest = (15, 0)
    schemes = ("docker", "lxc")
    usual = Usual(
        ("docker", "ubuntu-latest"),
        "ghcr.io/catthehacker/ubuntu:act-24.04",
        isolates_jobs=True,
        needs_cache=True,
    )

    def __init__(
        self, name: str, config: ForgejoConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        # A fence goes by the name, so it must not stay unknown, nor outlive a transfer for long.
        self._repos = Lookups("", NAME_KEPT_FOR if self._fences else inf)
        self._runs = Runs(self._api)
        self._endings = Endings(self._runs.tasks_page, installation.notes, f"forgejo/{name}/tasks")
        self._refused: FIFOCache[tuple[str, int], None] = FIFOCache(MAX_REMEMBERED)  # runner, task

    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        # The list is never partial, so `recheck` needs no request.
        jobs = await self._list_jobs()
        await self._learn_names(jobs)
        demand = Demand(tuple(map(self._report, jobs)), True, True)
        try:
            async with asyncio.timeout(RUNNERS_TIMEOUT):
                demand = await self._with_runners(demand)
        except Unavailable as error:
            demand = replace(demand, problem=str(error))
        except TimeoutError:
            demand = replace(demand, problem="the runners take too long to read")
        self._note_holders(demand)
        self._running_jobs.asked_about(recheck)
        found = await self._find_jobs(demand.runners, jobs)
        demand = replace(demand, jobs=tuple(found.get(job.id, job) for job in demand.jobs))
        demand = await self._running_jobs.completed(demand)
        ours = [job for job in jobs if self._offers.fit(job.labels)]
        return replace(
            demand, jobs=(*demand.jobs, *await self._endings.after(demand, ours, recheck))
        )

    async def _read_job(self, job: JobReport) -> JobReport | None:
        return self._fate(job, await self._list_jobs())

    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        jobs = await self._list_jobs() if job or runner.handle else []
        _, presence = await self._read_runner(runner)
        if runner.handle and presence is Presence.BUSY:
            # Another runner may take its job, but one that is at work can have no other.
            for own in jobs:
                if own.handle == runner.handle and own.state is JobState.RUNNING:
                    return presence, self._running_jobs.hold(runner, self._report(own))
        if job is None:
            asks = presence is Presence.BUSY and not runner.handle and self._has_cache(runner)
            return presence, await self._find_job(runner) if asks else None
        fresh = self._fate(job, jobs)
        if is_inferred_end(fresh) and may_hold(runner, presence, job):
            fresh = self._running_jobs.hold(runner, job)
        elif is_inferred_end(fresh):
            fresh = await self._concluded(fresh)
        return presence, fresh

    def _has_cache(self, runner: RunnerRef) -> bool:
        return runner.pool in self.pools and self.pools[runner.pool].has_cache

    async def _find_job(self, runner: RunnerRef) -> JobReport | None:
        """Find the job of a busy runner that has no handle, as the cache needs to know it."""
        if (known := self._running_jobs.job_of(runner)) or not runner.credentials:
            return known
        with suppress(Unregistered, AdapterError):
            for candidate in self._untried(runner, await self._list_jobs()):
                if job := await self._try(runner, candidate):
                    return job
        return None

    async def _find_jobs(
        self, reports: Sequence[RunnerReport], jobs: Sequence[wire.Job]
    ) -> dict[str, JobReport]:
        """Find the jobs of some busy runners without a handle, so that their cost has a name."""
        found, left, known = dict[str, JobReport](), TRIES_IN_A_POLL, self._running_jobs
        busy = (known.runners.get(one.name) for one in reports if one.presence is Presence.BUSY)
        with suppress(TimeoutError):
            async with asyncio.timeout(TRIES_TIMEOUT):
                for runner in filter(None, busy):
                    if runner.handle or known.job_of(runner) or not left:
                        continue
                    with suppress(Unregistered, AdapterError):
                        for candidate in self._untried(runner, jobs)[:left]:
                            left -= 1
                            if job := await self._try(runner, candidate):
                                found[job.id] = job
                                break
        return found

    def _untried(self, runner: RunnerRef, jobs: Sequence[wire.Job]) -> list[wire.Job]:
        """Each task is tried only once, since a try makes the runner read as busy for 10 s."""
        taken = {(job.id, job.handle) for job in self._running_jobs.jobs()}
        free = [
            job for job in self._candidates(runner, jobs) if (str(job.id), job.handle) not in taken
        ]
        return [job for job in free if (runner.name, job.task_id) not in self._refused]

    async def _try(self, runner: RunnerRef, job: wire.Job) -> JobReport | None:
        """Return the job as this runner's, if the forge lets the runner ask about its log."""
        if await self._rpc.log_length(job.task_id, runner.credentials) is not None:
            return self._running_jobs.hold(runner, self._report(job))
        self._refused[runner.name, job.task_id] = None
        return None

    async def _concluded(self, job: JobReport) -> JobReport:
        """Return an ended job with its conclusion, if `grow_on_oom` may need that.

        It costs a request. Forgejo re-runs nothing, and no later run gains from a pull request.
        """
        if job.origin is Origin.PULL_REQUEST or not self._offers.fit_with_shapes(job.labels):
            return job
        task = await self._runs.task_of(job)
        if task and (job.origin or origin_of(task.event)) is Origin.REPOSITORY:
            return replace(job, conclusion=task.conclusion, origin=Origin.REPOSITORY)
        return job

    async def _register(self, runner: RunnerRef) -> Registration:
        # It takes no labels: the runner declares them as it starts.
        description = f"For one job, by hostler, in the pool {self.pool_of(runner).name}"
        request = {"name": runner.name, "description": description, "ephemeral": True}
        path = self._runners_route(runner.repo)
        reply = await self._write("POST", path, follow=not runner.repo, json=request, allow=[405])
        if reply.status >= 400:
            await self._check_server()
            raise self._not_found(reply)
        return reply.parse(NewRunner).registration()

    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        attempt = job.id, job.handle, JobState.RUNNING
        listed = (j for j in await self._list_jobs() if (str(j.id), j.handle, j.state) == attempt)
        if not (running := next(listed, None)) or not runner.credentials:
            return True
        try:
            await self._rpc.fail_task(running.task_id, runner.credentials, runner.cause)
        except Unregistered:
            if job.runner == runner.name or runner.handle == job.handle != "":
                return await self._cancel_run(running)
        return True

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        raise CannotRerun("Forgejo has no API to run a job again")

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        attempt = job.id, job.handle, JobState.RUNNING
        for listed in await self._list_jobs():
            if (str(listed.id), listed.handle, listed.state) == attempt:
                repo = await self._read_repo(listed.repo_id)
                run = await self._runs.read(listed, repo.full_name)
                return cache_scope(repo, run) if run else None
        return None

    def launch(self, runner: RunnerRef) -> Launch:
        return launch.launch(self._runner_setup(self.pool_of(runner)), runner)

    async def trial(self, pool: PoolView) -> str:
        return launch.trial(self._runner_setup(pool))

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        # Forgejo sends nothing about jobs, but a push or a finished run often brings some.
        self._verified(headers, body)
        return ()

    async def history(self, history: JobHistory) -> None:
        await ForgejoHistory(self._api, history).read(self._scope)

    @classmethod
    def cannot_install_webhook(cls, scope: str) -> str:
        return "forgejo sends no webhook for a job, and is polled"

    def _runner_setup(self, pool: PoolView) -> RunnerSetup:
        return launch.runner_setup(self.config, pool, self._targets(pool))

    def _report(self, job: wire.Job) -> JobReport:
        return job.report(self._repo_of(job), self._runs.of(job))

    def _repo_of(self, job: wire.Job) -> str:
        return self._scope_name.now if self._scope.kind == "repo" else self._repos[job.repo_id]

    def _fate(self, job: JobReport, jobs: Sequence[wire.Job]) -> JobReport:
        """Return the job as the list shows it, or as ended if the list lacks it."""
        listed = next((other for other in jobs if str(other.id) == job.id), None)
        return self._report(listed) if listed else inferred_end(job)

    async def _list_jobs(self) -> list[wire.Job]:
        return (await self._get(f"{self._runners_route()}/jobs")).parse(wire.Jobs).root or []

    async def _with_runners(self, demand: Demand) -> Demand:
        """Add runners' statuses to a poll, since Forgejo's jobs do not name their runners.

        A long list is sorted by last contact. Only its first pages are read, and a few more of our
        runners by id.
        """
        ours = self._running_jobs.runners
        reports: dict[str, RunnerReport] = {}
        for page in range(1, POLLED_PAGES + len(ours) // 25 + 1):
            batch, total = await self._runners_page("", page, MAX_PAGE_SIZE)
            reports.update((str(listed.id), report_of(listed)) for listed in batch)
            if not batch or len(reports) >= total:
                break
        else:
            unseen = [one for one in ours.values() if not one.repo and one.ref not in reports]
            asked = random.sample(unseen, min(len(unseen), POLLED_BY_ID))
            for found in filter(None, await asyncio.gather(*map(self._look_up, asked))):
                reports[str(found.id)] = report_of(found)
            if len(unseen) > len(asked):
                demand = replace(demand, problem=TOO_MANY_RUNNERS)
        of_repos = await self._repo_runners.listed(self._reports)
        return replace(demand, runners=(*reports.values(), *of_repos))

    def _note_holders(self, demand: Demand) -> None:
        """Pair each busy runner with the job of its handle, which is the only one it can have."""
        running = {job.handle: job for job in demand.jobs if job.state is JobState.RUNNING}
        for report in demand.runners:
            runner = self._running_jobs.runners.get(report.name)
            busy = report.presence is Presence.BUSY
            if busy and runner and runner.handle and runner.handle in running:
                self._running_jobs.hold(runner, running[runner.handle])

    async def _list_runners(self, repo: str = "") -> Listing[Listed]:
        return await read_all(partial(self._runners_page, repo))

    async def _runners_page(self, repo: str, page: int, size: int) -> tuple[Sequence[Listed], int]:
        reply = await self._get(self._runners_route(repo), page_params(page, size))
        total = reply.headers.get("X-Total-Count", "")
        if not total.isdecimal() or len(total) > 9:
            await self._check_server()
            raise reply.garbled("it has no X-Total-Count header")
        return reply.parse(wire.Runners).root, int(total)

    def _parse_runner(self, reply: Reply) -> Listed:
        return reply.parse(wire.Runner)

    async def _release(self, runner: RunnerRef, found: Listed) -> bool:
        if not runner.credentials:
            return found.presence is Presence.BUSY
        if isinstance(found, wire.Runner) and not found.labels:
            return False
        candidates = self._candidates(runner, await self._list_jobs())
        with suppress(Unregistered):
            for job in candidates:
                if await self._rpc.fail_task(job.task_id, runner.credentials, runner.cause):
                    return True
        return False

    def _candidates(self, runner: RunnerRef, jobs: Sequence[wire.Job]) -> list[wire.Job]:
        """Return the running jobs that may be this runner's, with the newest first.

        No job names its runner, but the forge refuses a runner every task but its own.
        """
        pool = self.pools.get(runner.pool)
        offer = runner.labels or (pool and self.offer(pool))
        candidates = [
            job
            for job in jobs
            if job.state is JobState.RUNNING
            and runner.handle in ("", job.handle)
            and (not offer or job.labels <= offer)
        ]
        return sorted(candidates, key=lambda job: -job.task_id)[:MAX_CANDIDATES]

    async def _cancel_run(self, lost: wire.Job) -> bool:
        """Cancel a lost job's whole run, or return False while the run has other live jobs.

        This is the last resort, for a job whose runner someone has deleted.
        """
        if not (lost.run_id and (repo := self._repo_of(lost))):
            return True
        run = f"/api/v1/repos/{repo}/actions/runs/{lost.run_id}"
        reply = await self._api.call("GET", f"{run}/jobs", allow=[403, 404])
        if reply.status != 200:
            return True
        jobs = reply.parse(wire.Jobs).root or []
        if any(job.id != lost.id and job.status in ("waiting", "running") for job in jobs):
            return False
        await self._write("POST", f"{run}/cancel", allow=[403, 405])
        return True

    async def _read_repo(self, repo_id: int) -> wire.Repository:
        reply = await self._api.call("GET", f"/api/v1/repositories/{repo_id}")
        return reply.parse(wire.Repository)

    async def _learn_names(self, jobs: Sequence[wire.Job]) -> None:
        async def repo_name(repo_id: int) -> str:
            return (await self._read_repo(repo_id)).full_name

        if self._scope.kind != "repo":
            await self._repos.learn_each((job.repo_id for job in jobs), repo_name)
        named = [(job, repo) for job in jobs if (repo := self._repo_of(job))]
        ours = [pair for pair in named if self._offers.fit(pair[0].labels)]
        await asyncio.gather(self._runs.learn([*ours, *named]), self._runs.learn_tasks(ours))

    async def _check_permissions(self) -> None:
        await self._list_jobs()
        await self._check_may_delete()
