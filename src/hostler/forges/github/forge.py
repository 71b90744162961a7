"""The forge port, in either mode: scale sets, or webhooks with polling behind them."""

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.events import DemandCounted, JobsHinted
from hostler.core.reports import (
    Demand,
    JobReport,
    JobState,
    Presence,
    Registration,
    RunnerRef,
    RunnerReport,
)
from hostler.core.spec import Labels
from hostler.errors import Misconfigured
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.budget import Clock
from hostler.forges.github.config import GitHubConfig, GitHubPool
from hostler.forges.github.demand import Poller
from hostler.forges.github.jobs import Jobs, ended
from hostler.forges.github.launch import needs, render
from hostler.forges.github.listener import Listener, listen_to_all, withdrawn
from hostler.forges.github.registry import Removal, RestRegistry, group_name, pool_options
from hostler.forges.github.releases import Releases
from hostler.forges.github.scale_sets import ScaleSets
from hostler.forges.github.session import Session
from hostler.forges.port import Emit, Forge, ForgeTraits, Usual
from hostler.forges.webhooks import parse_model, verify_hmac
from hostler.guest.launch import Launch, Needs

MAX_LABELS = 100
MAX_REMEMBERED = 20_000  # runners


class GitHub(Forge[GitHubConfig]):
    Config = GitHubConfig
    PoolOptions = GitHubPool
    # With a label of GitHub's hosted runners, the two would share jobs.
    usual = Usual(labels=("hostler",), image="ghcr.io/actions/actions-runner:latest")

    def __init__(
        self,
        name: str,
        config: GitHubConfig,
        installation: Installation,
        pools: Pools,
        *,
        clock: Clock = time.time,
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config, clock)
        self._jobs = Jobs(self._api)
        self._poller = Poller(self._api, self._jobs, name, self._fits)
        self._releases = Releases(self._api)
        self._sets = ScaleSets(self._api, installation.name) if config.scale_sets else None
        self._registry = self._sets or RestRegistry(self._api)
        self._taken: OrderedDict[str, JobReport] = OrderedDict()  # by the name of our runner

    @property
    def traits(self) -> ForgeTraits:
        return ForgeTraits(
            settle=60.0,  # GitHub takes back an assignment that is not picked up in that time
            recheck_after=300.0,
            concurrency=4,
            timeout=120.0,
            single_repo=self._api.scope.kind == "repo",
        )

    def offer(self, pool: PoolView) -> Labels:
        if not 1 <= len(pool.labels) <= MAX_LABELS:
            raise ValueError(f"a GitHub runner needs from 1 to {MAX_LABELS} labels")
        for label in pool.labels:
            if not 0 < len(label) <= 256 or "," in label or label.startswith("("):
                raise ValueError(f"{label[:40]!r} cannot be a label on GitHub")
        if group_name(self.config, pool) and self._api.scope.kind == "repo":
            raise ValueError("a repository has no runner groups; remove `runner_group`")
        if self._sets is None:
            if pool_options(pool).scale_set:
                raise ValueError('`scale_set` needs mode = "scale_set" on the forge')
            return payloads.folded(pool.labels)
        name = self._sets.name(pool)
        for other in self.pools.values():
            if other.name != pool.name and self._sets.name(other).casefold() == name.casefold():
                raise ValueError(f"pool {other.name} also has the scale set {name}; rename one")
        return payloads.folded((*pool.labels, f"(scale set {name})"))

    @cached_property
    def _offers(self) -> list[Labels]:
        return [self.offer(pool) for pool in self.pools.values()]

    def _fits(self, job: JobReport) -> bool:
        return any(job.labels <= offer for offer in self._offers)

    # Demand.

    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        signature = headers.get("x-hub-signature-256")
        verify_hmac(self.config.webhook_secret, body, signature, "sha256=")
        # A scale set already counts its jobs, under other ids.
        if headers.get("x-github-event") != "workflow_job" or self._sets:
            return None
        event = parse_model(payloads.JobEvent, body, headers.get("content-type", ""))
        if not self._poller.ours(event):
            return None
        job = event.report()
        self._poller.heard(job)
        self._note([job])
        return [job]

    @cached_property
    def _listeners(self) -> list[Listener]:
        if (sets := self._sets) is None:
            return []
        url, us = self.config.url, self.installation
        return [
            Listener(self.name, url, self.offer(pool), Session(sets, pool, us))
            for pool in self.pools.values()
        ]

    async def watch(self, emit: Emit) -> None:
        async def note_and_emit(news: JobsHinted | DemandCounted) -> None:
            self._note(news.jobs)
            await emit(news)

        await listen_to_all(self._listeners, note_and_emit)

    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        errors = [listener.error for listener in self._listeners if listener.error]
        if errors and len(errors) == len(self._listeners):
            raise errors[0].with_traceback(None)
        demand = await self._poller.poll([job for job in recheck if not withdrawn(job)])
        self._note(demand.jobs)
        # By now GitHub would have assigned it again.
        cancelled = tuple(ended(job) for job in recheck if withdrawn(job))
        problem = str(errors[0]) if errors else demand.problem
        return replace(demand, jobs=demand.jobs + cancelled, problem=problem)

    async def job(self, job: JobReport) -> JobReport | None:
        fresh = await self._jobs.refresh([job])
        self._note(fresh)
        return next(iter(fresh), None)

    def _note(self, jobs: Sequence[JobReport]) -> None:
        for job in jobs:
            if job.runner.startswith(f"{self.installation.prefix}-"):
                # A re-run copies its finished jobs, runner and all, under new ids.
                self._taken.setdefault(job.runner, job)
                if len(self._taken) > MAX_REMEMBERED:
                    self._taken.popitem(last=False)

    # Runners.

    async def runners(self) -> Sequence[RunnerReport]:
        return await self._registry.listed()

    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        ref = runner.ref or await self._registry.find(runner.name)
        presence = await self._registry.presence(ref) if ref else Presence.GONE
        known = self._taken.get(runner.name, job)
        fresh = await self.job(known) if known else None
        if presence is Presence.GONE and not (fresh or self._sets):
            await self._registry.prove_visible()
        at_work = fresh and fresh.runner == runner.name and fresh.state is JobState.RUNNING
        if at_work and presence is not Presence.GONE:
            presence = Presence.BUSY  # whatever its flag says
        return presence, fresh

    async def register(self, runner: RunnerRef) -> Registration:
        if (pool := self.pools.get(runner.pool)) is None:
            raise Misconfigured(f"pool {runner.pool} does not serve this forge")
        downloads = await self._releases.table()
        made = await self._registry.register(runner.name, pool)
        credentials = {"jit_config": made.encoded_jit_config, "downloads": downloads}
        return Registration(str(made.runner.id), {k: v for k, v in credentials.items() if v})

    async def close_door(self, runner: RunnerRef) -> bool:
        return await self._remove(runner) is not Removal.BUSY

    async def deregister(self, runner: RunnerRef) -> bool:
        used = self._taken.pop(runner.name, None) is not None
        if used and runner.pool:
            # GitHub removes it with its job's end. If not, the sweep finds it and asks again.
            return False
        # One that is refused as busy also goes with its job, which GitHub ends in time.
        return await self._remove(runner) is Removal.REMOVED and not used

    async def _remove(self, runner: RunnerRef) -> Removal:
        ref = runner.ref or await self._registry.find(runner.name)
        return await self._registry.remove(ref) if ref else Removal.ABSENT

    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        return await self._jobs.fail(runner.name, job)

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        return await self._jobs.rerun(jobs)

    def launch(self, runner: RunnerRef) -> Launch:
        config, downloads = (runner.credentials.get(k, "") for k in ("jit_config", "downloads"))
        pool = self.pools.get(runner.pool) or PoolView(runner.pool)
        return render(config, self.config.runner or "", downloads, pool)

    def needs(self, pool: PoolView) -> Needs:
        return needs(self.config.runner or "", self._releases.known)

    async def check(self) -> None:
        await self._registry.prove_visible()
        await self._api.registration_token()
        for pool in self.pools.values():
            await self._registry.check(pool)
        await self._releases.check()
        if self.config.reruns or not self._sets:
            await self._jobs.check(write=self.config.reruns > 0)

    async def close(self) -> None:
        await self._api.close()
        if self._sets:
            await self._sets.service.close()
