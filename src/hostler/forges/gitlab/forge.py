"""The forge port on GitLab, for one project, group or instance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from hostler.adapters import CacheScope, Installation, Pools, PoolView, Resource
from hostler.core.reports import Demand, JobReport, Presence, Registration, RunnerRef, RunnerReport
from hostler.core.spec import Labels
from hostler.forges import webhook_verification
from hostler.forges.gitlab import labels, webhook_setup, wire
from hostler.forges.gitlab.advice import advice
from hostler.forges.gitlab.api import Api
from hostler.forges.gitlab.check import check
from hostler.forges.gitlab.config import USUAL_IMAGE, GitLabConfig, GitLabPoolOptions
from hostler.forges.gitlab.executor import check_executor
from hostler.forges.gitlab.history import read_history
from hostler.forges.gitlab.jobs import Jobs
from hostler.forges.gitlab.launch import launch, needs, trial
from hostler.forges.gitlab.poller import Poller
from hostler.forges.gitlab.registrations import Registrations
from hostler.forges.history import JobHistory
from hostler.forges.inference import HeldJobs
from hostler.forges.port import Forge, ForgeTraits, Usual
from hostler.forges.repo_runners import RepoRunners
from hostler.guest.launch import Launch, Needs

NOTICE_ALLOWANCE = 20.0  # the guest's 10 s between TERM and KILL, and time for its report


class GitLab(Forge[GitLabConfig]):
    Config = GitLabConfig
    PoolOptions = GitLabPoolOptions
    usual = Usual(("ubuntu-latest",), USUAL_IMAGE, isolates_jobs=True, needs_cache=True)

    def __init__(
        self, name: str, config: GitLabConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config, name, installation.notes)
        self._jobs = Jobs(self._api, labels.Labeller(self._api, pools))
        self._poller = Poller(self._api, self._jobs)
        self._registrations = Registrations(self._api, self._jobs, installation.prefix)
        self._held = HeldJobs(installation.prefix)
        self._repo_runners = RepoRunners()

    @property
    def traits(self) -> ForgeTraits:
        return ForgeTraits(
            single_repo=self.config.scope_kind == "project",
            notice_allowance=NOTICE_ALLOWANCE,
            may_lose_jobs=True,
            closes_when_busy=True,  # in case a machine could not revoke its token
            takes_shapes=True,
        )

    def offer(self, pool: PoolView) -> Labels:
        check_executor(pool)
        return labels.offer(pool)

    def shaped(self, pool: PoolView, runner: RunnerRef) -> PoolView:
        changes: dict[str, object] = {"run_untagged": labels.UNTAGGED in runner.labels}
        if runner.shape_image and pool.docker == "runner":
            changes["image"] = runner.shape_image
        options = labels.options_of(pool).model_copy(update=changes)
        return replace(pool, labels=labels.as_tags(runner.labels), options=options)

    def cannot_fence(self, pool: PoolView) -> str:
        return ""

    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        return self._held.guarded(await self._poller.read(recheck))

    async def job(self, job: JobReport) -> JobReport | None:
        return await self._jobs.read(job)

    async def runners(self) -> Sequence[RunnerReport]:
        busy = self._poller.busy_runners()
        of_repo = partial(self._registrations.list_all, busy)
        return [
            *await self._registrations.list_when_due(busy),
            *await self._repo_runners.listed(of_repo),
        ]

    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        self._repo_runners.note(runner)
        presence, fresh = await self._registrations.read(runner, job)
        self._held.note([fresh] if fresh else [])
        return presence, fresh

    async def register(self, runner: RunnerRef) -> Registration:
        pool = self.pool_of(runner)
        self._repo_runners.note(runner)
        return await self._registrations.create(runner.name, pool, runner.repo)

    async def close_door(self, runner: RunnerRef) -> bool:
        await self._registrations.pause(runner)
        return True

    async def deregister(self, runner: RunnerRef) -> bool:
        self._held.forget(runner.name)
        return await self._registrations.delete(runner)

    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        return await self._jobs.cancel(runner.name, job)

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        return await self._jobs.retry(jobs)

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        return await self._jobs.cache_scope(job)

    def launch(self, runner: RunnerRef) -> Launch:
        pool = self.pool_of(runner) if runner.pool in self.pools else None
        return launch(self.config, runner, pool)

    def needs(self, pool: PoolView) -> Needs:
        return needs(self.config, pool)

    async def trial(self, pool: PoolView) -> str:
        return trial(self.config, pool)

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        webhook_verification.verify_token(self.config.webhook_secret, headers.get("x-gitlab-token"))
        if webhook_verification.parse_model(wire.WebhookKind, body).object_kind != "build":
            return None
        # It does not carry the job's tags, so all that it can do is prompt a read.
        webhook = webhook_verification.parse_model(wire.JobWebhook, body)
        if webhook.build_status != "created" and self._poller.projects.wake(webhook.project_id):
            return ()
        return None

    async def check(self) -> None:
        await check(self._api, self._registrations)

    async def advice(self) -> Sequence[str]:
        return [*await advice(self._api, self.pools), *self._api.scope_name.advice()]

    async def history(self, history: JobHistory) -> None:
        await read_history(self._api, history)

    @classmethod
    def cannot_install_webhook(cls, scope: str) -> str:
        return f"gitlab has no API for a job webhook on {scope}" if scope == "instance" else ""

    async def webhooks(self) -> Sequence[Resource]:
        return await webhook_setup.listed(self._api)

    async def install_webhook(self, url: str, secret: str) -> str:
        await webhook_setup.install(self._api, url, secret)
        return ""

    async def close(self) -> None:
        await self._poller.close()
        await self._api.close()
