"""The forge port on Gitea."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from pydantic import Field

from hostler.adapters import CacheScope, Installation, Pools, PoolView, Resource
from hostler.core.reports import Demand, JobReport, JobState, Presence, Registration, RunnerRef
from hostler.errors import AdapterError, CannotRerun, Misconfigured, Unavailable
from hostler.forges import webhook_verification
from hostler.forges.act.config import ActConfig
from hostler.forges.act.forge import ActForge, Listed, may_hold, page_params
from hostler.forges.act.paging import Listing, read_all
from hostler.forges.act.rpc import Unregistered
from hostler.forges.act.runner_setup import RunnerSetup
from hostler.forges.blocked_jobs import BlockedJobs
from hostler.forges.gitea import blocked, launch, webhook_setup, wire
from hostler.forges.gitea.endings import Endings
from hostler.forges.gitea.history import GiteaHistory
from hostler.forges.gitea.reruns import Reruns
from hostler.forges.gitea.runs import Runs
from hostler.forges.history import JobHistory
from hostler.forges.inference import inferred_end, is_inferred_end
from hostler.forges.port import ForgeTraits, Usual
from hostler.guest.launch import Launch
from hostler.settings import Duration, Url
from hostler.util.http_client import Reply
from hostler.util.text import printable

MAX_RECHECKS = 8  # in one read of demand
MAX_TASK_PAGES = 40
VERSION_KEPT_FOR = 600.0
MAX_WARNED_OF = 1000  # jobs without labels, by name


class GiteaConfig(ActConfig):
    poll: Duration = Field(default=5.5, gt=0)
    """How often hostler reads the queue. If you leave it out, this is only the pace at rest, which
    costs Gitea as many requests as one idle runner does."""
    runner_version: str = "3.3.0"
    """The version of the runner that a machine downloads if its image has none."""
    runner_mirror: Url = "https://dl.gitea.com"
    """Where to download the runner. It must serve `NAME/VERSION/NAME-VERSION-linux-ARCH`."""


class Gitea(ActForge[GiteaConfig]):
    Config = GiteaConfig
    product = "Gitea"
    oldest = (1, 25)
    schemes = ("docker",)
    usual = Usual(
        ("ubuntu-latest",),
        "docker.gitea.com/runner-images:ubuntu-latest",
        isolates_jobs=True,
        needs_cache=True,
        next_stage=4,
    )

    def __init__(
        self, name: str, config: GiteaConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._runs = Runs(self._api, self._scope.route)
        self._reruns = Reruns(self._api, self._write)
        self._endings = Endings(self._page_of_jobs)
        self._blocked = BlockedJobs()
        self._owner = self._scope.name  # for the scope "user", learned with the first read
        self._registration_token = ""
        self._token_lock = asyncio.Lock()
        self._version: tuple[tuple[int, ...], float] = (), -inf  # and when it was read
        self._warned_of: set[tuple[str, str]] = set()

    @property
    def traits(self) -> ForgeTraits:
        deaf_after = launch.RESTART_FOR + 15.0
        return replace(super().traits, deaf_after=deaf_after, may_lose_jobs=True)

    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        if self._scope.kind == "user" and not self._owner:
            self._owner = await self._login()
        try:
            # One list for both, so that a job which starts meanwhile is not missed.
            listing = await self._list_jobs("queued", "in_progress")
            problem = listing.problem
        except Unavailable as error:
            problem = str(error)
        if problem:
            # In pages, since a very long queue may be too much for one answer.
            listing = await self._list_jobs("queued", at_once=False)
        self._blocked.begin((job.run_id for job in listing.items), self._blocked_jobs)
        await self._learn_runs(listing.items)
        jobs = {str(job.id): self._report(job) for job in listing.items}
        for caller in await self._callers(listing.items):
            jobs[caller] = replace(jobs[caller], state=JobState.BLOCKED)
        await self._warn_of_hidden_labels(listing.items)
        self._running_jobs.asked_about(recheck)
        for job in listing.items:
            if job.state is JobState.RUNNING and self._is_ours(job.runner_name):
                runner = RunnerRef(job.runner_name, ref=str(job.runner_id))
                self._running_jobs.hold(runner, jobs[str(job.id)])
        flags = listing.complete, listing.complete and not problem
        demand = await self._running_jobs.completed(
            Demand((*jobs.values(),), *flags, problem=problem)
        )
        shown = (*demand.jobs, *await self._unlisted(demand, recheck))
        return replace(demand, jobs=shown, blocked=await self._blocked.take())

    async def close(self) -> None:
        await self._blocked.close()
        await super().close()

    async def _blocked_jobs(self, runs: set[int]) -> list[JobReport]:
        return [self._report(job) for job in await blocked.of_runs(self._page_of_jobs, runs)]

    async def _unlisted(self, demand: Demand, recheck: Sequence[JobReport]) -> list[JobReport]:
        """Read the jobs that have left the lists, and those of `recheck` that are not in them."""
        endings, shown = self._endings, {job.id for job in demand.jobs}
        endings.follow(filter(self._may_be_ours, demand.jobs), demand.running_complete)
        endings.unread.update({job.id: job for job in recheck})
        for number in shown & endings.unread.keys():
            del endings.unread[number]
        finished = [job for job in await endings.listed(MAX_RECHECKS) if str(job.id) not in shown]
        await self._learn_by_id(finished)
        for job in finished:
            endings.note(self._report(job))
        due = dict.fromkeys([*(job.id for job in recheck), *endings.unread])
        due_now = [number for number in due if number in endings.unread][:MAX_RECHECKS]
        asked = [endings.unread.pop(number) for number in due_now]
        fresh = filter(None, await asyncio.gather(*map(self._recheck, asked)))
        return [*map(self._report, finished), *fresh]

    def _may_be_ours(self, job: JobReport) -> bool:
        return self._is_ours(job.runner) if job.runner else bool(self._offers.fit(job.labels))

    async def _read_job(self, job: JobReport) -> JobReport | None:
        if not job.repo:
            return None
        path = f"/api/v1/repos/{job.repo}/actions/jobs/{job.id}"
        reply = await self._get_if_allowed(path)
        if not reply:
            return None
        if reply.status == 404:
            # We may not see its repository, or another has that name or, after a restore, its id.
            return inferred_end(job) if await self._is_absent(job) else None
        found = reply.parse(wire.Job)
        await self._learn_by_id([found])
        self._endings.note(report := self._report(found))
        return report

    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        fresh = await self._read_job(job) if job else None
        found, presence = await self._read_runner(runner)
        # The busy flag is false just after a job is taken, and whenever the runner is slow.
        ours = fresh and fresh.state is JobState.RUNNING and fresh.runner == runner.name
        held = fresh if ours else found and await self._held_by(found)
        if not held and job and may_hold(runner, presence, job):
            unlisted = is_inferred_end(fresh) if fresh else await self._is_absent(job)
            held = job if unlisted else None
        if not held or presence is Presence.SPENT:
            if found and runner.closed and launch.RESTARTS in runner.credentials:
                await self.close_door(runner)  # at a restart it declares its labels again
            return presence, fresh
        held = self._running_jobs.hold(runner, held)
        if not found:
            return presence, held
        unheard = presence is not Presence.BUSY and await self._has_no_log(runner, held)
        return Presence.UNDELIVERED if unheard else Presence.BUSY, held

    async def _register(self, runner: RunnerRef) -> Registration:
        request = {
            "name": runner.name,
            "labels": sorted(self.offer(self.pool_of(runner))),
            "ephemeral": True,
            "token": await self._get_registration_token(runner.repo),
        }
        marks = {launch.RESTARTS: "1"} if await self._is_before(1, 27) else {}
        reply = await self._rpc.call("Register", request)
        if reply.status == 200:
            made = reply.parse(wire.Registered).runner.registration()
            self._endings.runner_names[made.ref] = runner.name
            return replace(made, credentials={**made.credentials, **marks})
        if "registration token" in reply.message:
            self._registration_token = ""
            raise Unavailable(f"{reply.summary}; the next try uses the new token")
        raise reply.error()

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        run = await self._runs.read(job)
        return run.cache_scope if run else None

    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        if runner.credentials and job.repo:
            with suppress(Unregistered):
                async for task in self._running_tasks(job):
                    if await self._rpc.fail_task(task, runner.credentials, runner.cause):
                        break
        return True

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        if await self._is_before(1, 26):
            raise CannotRerun("Gitea before 1.26 has no API to run a job again")
        return not jobs or await self._reruns.rerun(jobs)

    def launch(self, runner: RunnerRef) -> Launch:
        return launch.launch(self._runner_setup(self.pool_of(runner)), runner)

    async def trial(self, pool: PoolView) -> str:
        return launch.trial(self._runner_setup(pool))

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        payload = self._verified(headers, body)
        if headers.get("x-gitea-event") != "workflow_job":
            return None
        event = webhook_verification.parse_model(wire.JobEvent, payload)
        if self._scope.kind != "instance":
            if not self._owner:
                return ()
            repo = event.repository.full_name.lower()
            if self._owner.lower() not in (repo, repo.partition("/")[0]):
                return None
        job = event.workflow_job
        if job.state is JobState.QUEUED and not job.labels:
            return ()  # only the rest of its run shows whether it wants a runner
        self._endings.note(report := self._report(job))
        if job.run_id not in self._runs:
            # Its size may depend on its workflow, which the poll that this asks for will learn.
            if job.state is JobState.QUEUED and self._offers.fit_with_shapes(report.labels):
                return ()
            if job.state is JobState.DONE and job.runner_id and self._offers.fit(report.labels):
                self._endings.unread[report.id] = report  # for its workflow
        return [report]

    async def advice(self) -> Sequence[str]:
        said = await super().advice()
        if self._fences or await self._get_if_allowed("/api/v1/repos/search?limit=1"):
            return said
        return (
            *said,
            "the token lacks read:repository, so a job whose machine dies shows as running until"
            " Gitea's own time-out; make a token that has it too",
        )

    async def history(self, history: JobHistory) -> None:
        await GiteaHistory(self._api, history).read(self._scope)

    @classmethod
    def cannot_install_webhook(cls, scope: str) -> str:
        return ""

    async def webhooks(self) -> Sequence[Resource]:
        return await webhook_setup.listed(self._api, self._scope)

    async def install_webhook(self, url: str, secret: str) -> str:
        await webhook_setup.install(self._api, self._scope, url, secret)
        return webhook_setup.ALLOWED_HOSTS

    def _runner_setup(self, pool: PoolView) -> RunnerSetup:
        return launch.runner_setup(self.config, pool, self._targets(pool))

    def _report(self, job: wire.Job) -> JobReport:
        report = job.report(self._runs[job.run_id])
        is_done = job.state is JobState.DONE
        return replace(report, runner=self._endings.runner_of(job)) if is_done else report

    async def _page_of_jobs(self, status: str, page: int, size: int) -> wire.Jobs:
        params = [("status", status), *page_params(page, size)]
        return (await self._get(f"{self._scope.route}/actions/jobs", params)).parse(wire.Jobs)

    def _runner_was_deleted(self, runner: RunnerRef) -> None:
        self._endings.runner_spent(runner)

    async def _list_jobs(self, *statuses: str, at_once: bool = True) -> Listing[wire.Job]:
        async def read(page: int, size: int) -> tuple[Sequence[wire.Job], int]:
            params = [*(("status", status) for status in statuses), *page_params(page, size)]
            found = (await self._get(f"{self._scope.route}/actions/jobs", params)).parse(wire.Jobs)
            return found.jobs or (), found.total_count

        return await read_all(read, at_once=at_once)

    async def _list_runners(self, repo: str = "") -> Listing[Listed]:
        async def read(page: int, size: int) -> tuple[Sequence[Listed], int]:
            reply = await self._get(self._runners_route(repo), page_params(page, size))
            found = reply.parse(wire.Runners)
            return found.runners or (), found.total_count

        return await read_all(read)

    def _parse_runner(self, reply: Reply) -> Listed:
        return reply.parse(wire.Runner)

    async def _is_before(self, *version: int) -> bool:
        """Return whether the server is older than this version.

        An unnumbered build counts as new.
        """
        if time.monotonic() > self._version[1] + VERSION_KEPT_FOR:
            self._version = await self._check_server(), time.monotonic()
        return () < self._version[0] < version

    async def _callers(self, jobs: Sequence[wire.Job]) -> list[str]:
        """Return the ids of queued jobs that only call a reusable workflow, and need no runner.

        From 1.27, Gitea lists such a job with its children's status and no label.
        """
        queued = [job for job in jobs if job.state is JobState.QUEUED]
        runs = {job.run_id for job in queued if job.labels}
        found = [str(job.id) for job in queued if not job.labels and job.run_id in runs]
        return [] if found and await self._is_before(1, 27) else found

    async def _warn_of_hidden_labels(self, jobs: Sequence[wire.Job]) -> None:
        """Warn once of each job that Gitea before 1.27 lists with no labels.

        No pool can be chosen for such a job, since Gitea gives it to whichever runner asks.
        """
        new = {(job.repo, job.name) for job in jobs if not job.labels} - self._warned_of
        if not new or len(self._warned_of) >= MAX_WARNED_OF or not await self._is_before(1, 27):
            return
        self._warned_of |= new
        (repo, name), more = min(new), f" and {len(new) - 1} more" if len(new) > 1 else ""
        message = (
            f"Gitea lists no labels for the job {name[:100]} of {repo}{more}, so any pool may run "
            "it; if it calls a reusable workflow, give the calling job a `runs-on` too, or upgrade "
            "Gitea to 1.27"
        )
        logging.getLogger("hostler").warning(printable(message), extra={"kind": "job.unlabelled"})

    def _scope_is_called(self, name: str) -> None:
        if self._scope_name.seen(name):
            self._owner, self._registration_token = name, ""

    async def _has_no_log(self, runner: RunnerRef, job: JobReport) -> bool:
        """Return whether the job's log is empty, which means that its runner never received it.

        A runner sends its first lines within seconds of getting a job.
        """
        if runner.credentials and job.repo:
            with suppress(Unregistered):
                async for task in self._running_tasks(job):
                    if (lines := await self._rpc.log_length(task, runner.credentials)) is not None:
                        return not lines
        return False

    async def _recheck(self, job: JobReport) -> JobReport | None:
        with suppress(AdapterError, TimeoutError):
            async with asyncio.timeout(5):
                return await self.job(job)
        return None

    async def _is_absent(self, job: JobReport) -> bool:
        """Return whether a complete list of the live jobs lacks this one."""
        listing = await self._list_jobs("waiting", "queued", "in_progress")
        return listing.complete and all(str(other.id) != job.id for other in listing.items)

    async def _held_by(self, runner: Listed) -> JobReport | None:
        """Return the running job that names this runner, if any."""
        listing = await self._list_jobs("in_progress")
        for job in listing.items:
            if job.runner_id == runner.id:
                return self._report(job)
        if not listing.complete and runner.presence is not Presence.BUSY:
            raise Unavailable(listing.problem or "the running jobs changed while they were read")
        return None

    async def _release(self, runner: RunnerRef, found: Listed) -> bool:
        if held := await self._held_by(found) or self._running_jobs.job_of(runner):
            await self.fail_job(runner, held)
        return held is not None or found.presence is Presence.BUSY

    async def _running_tasks(self, job: JobReport) -> AsyncIterator[int]:
        """Yield the ids of the tasks that may be this job's, newest first.

        Gitea does not say which.
        """
        for page in range(1, MAX_TASK_PAGES + 1):
            path = f"/api/v1/repos/{job.repo}/actions/tasks?page={page}&limit=50"
            reply = await self._get_if_allowed(path)
            tasks = reply.parse(wire.Tasks).workflow_runs if reply and reply.status == 200 else ()
            if not tasks:
                return
            for task in tasks:
                if task.status in ("running", "cancelling") and job.name in ("", task.name):
                    yield task.id

    async def _get_if_allowed(self, path: str) -> Reply | None:
        """Read a repository's route, or return None if the token lacks read:repository."""
        reply = await self._api.call("GET", path, allow=[403, 404])
        return None if reply.status == 403 else reply

    async def _learn_runs(self, jobs: Sequence[wire.Job]) -> None:
        await self._runs.learn_live(jobs)
        await self._learn_by_id(jobs)

    async def _learn_by_id(self, jobs: Sequence[wire.Job]) -> None:
        unknown = (self._report(job) for job in jobs if job.run_id not in self._runs)
        await self._runs.learn_by_id([job for job in unknown if self._offers.fit(job.labels)])

    async def _get_registration_token(self, repo: str = "") -> str:
        async def ask() -> str:
            path = f"{self._runners_route(repo)}/registration-token"
            reply = await self._write("POST", path, follow=not repo, write=False)
            if reply.status == 404:
                raise self._not_found(reply)
            return reply.parse(wire.RegistrationToken).token

        # The first request for a scope makes its token, and two at once would make two.
        async with self._token_lock:
            # A repository's is not kept, since it would follow that to another name or owner.
            if repo or self._scope.kind == "repo":
                return await ask()
            self._registration_token = self._registration_token or await ask()
            return self._registration_token

    async def _check_permissions(self) -> None:
        await self._get(
            f"{self._scope.route}/actions/jobs", [("status", "queued"), *page_params(1, 1)]
        )
        self._registration_token = ""
        await self._get_registration_token()
        if self.config.reruns and await self._is_before(1, 26):
            raise Misconfigured(
                f"{self.config.url} cannot re-run a job by API; upgrade it to Gitea 1.26 or later,"
                " or remove `reruns`"
            )
