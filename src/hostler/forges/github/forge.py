"""The forge port on GitHub, in either mode: scale sets, or webhooks backed by polling."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from cachetools import FIFOCache
from yarl import URL

from hostler.adapters import CacheScope, Installation, Pools, PoolView, Resource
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
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown
from hostler.forges.github import advice, launch, payloads, webhook_setup
from hostler.forges.github.auth import Api
from hostler.forges.github.cache_scopes import CacheScopes
from hostler.forges.github.config import GitHubConfig, GitHubPool
from hostler.forges.github.history import read_history
from hostler.forges.github.jobs import Jobs
from hostler.forges.github.listener import Listener, keep_listening
from hostler.forges.github.messages import withdrawn
from hostler.forges.github.old_sets import OldSets
from hostler.forges.github.poller import Poller
from hostler.forges.github.pool_sets import PoolSets
from hostler.forges.github.rate_limits import Clock
from hostler.forges.github.registry import Registry, Removal, RestRegistry, group_name, pool_options
from hostler.forges.github.releases import Releases
from hostler.forges.github.repo_registry import RepoRegistry
from hostler.forges.github.scale_sets import ScaleSets
from hostler.forges.github.service import Service
from hostler.forges.github.session import Session, Vanished
from hostler.forges.github.set_records import SetRecords
from hostler.forges.github.set_registry import SetRegistry
from hostler.forges.history import JobHistory
from hostler.forges.inference import HeldJobs, inferred_end, is_inferred_end
from hostler.forges.job_labels import Offers, base_of
from hostler.forges.port import Emit, Forge, ForgeTraits, Usual
from hostler.forges.repo_runners import RepoRunners, named_repos
from hostler.forges.scope_name import ScopeName
from hostler.forges.webhook_verification import parse_model, verify_hmac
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
        self._cache_scopes = CacheScopes(self._api, self._jobs)
        self._scope_name = ScopeName(name, self._api.scope.kind, self._api.scope.name)
        offers = Offers(pools, self.offer)
        self._poller = Poller(self._api, self._jobs, name, offers, self._scope_name)
        self._held = HeldJobs(installation.prefix)
        self._releases = Releases(self._api)
        self.scale_sets = sets = ScaleSets(Service(self._api))
        records = SetRecords(installation.notes, name)
        self._old_sets = OldSets(self._api, sets, installation, records)
        self._sets = PoolSets(self._api, sets, installation, records) if config.scale_sets else None
        self._registry = (
            SetRegistry(self._api, sets, self._sets) if self._sets else RestRegistry(self._api)
        )
        self._repo_runners = RepoRunners()
        # The job that each of our runners has taken, by the runner's name.
        self._taken: FIFOCache[str, JobReport] = FIFOCache(MAX_REMEMBERED)

    @property
    def traits(self) -> ForgeTraits:
        return ForgeTraits(
            settle=60.0,  # GitHub takes back an assignment that is not picked up in that time
            recheck_after=300.0,
            concurrency=4,
            timeout=120.0,
            single_repo=self._api.scope.kind == "repo",
            notice_allowance=20.0,
            advertises=self.config.scale_sets,
            cordon_deletes=True,
            takes_shapes=True,
        )

    def offer(self, pool: PoolView) -> Labels:
        if not 1 <= len(pool.labels) <= MAX_LABELS:
            raise ValueError(f"a GitHub runner needs from 1 to {MAX_LABELS} labels")
        for label in pool.labels:
            if not 0 < len(label) <= 256 or "," in label or label.startswith("("):
                raise ValueError(f"{label[:40]!r} cannot be a label on GitHub")
        if pool.docker == "runner":
            raise ValueError(
                "GitHub's runner cannot keep an engine from its jobs, which run on the machine "
                'itself; set docker = "host" or "private"'
            )
        if group_name(self.config, pool) and self._api.scope.kind == "repo":
            raise ValueError("a repository has no runner groups; remove `runner_group`")
        if self._sets is None:
            if pool_options(pool).scale_set:
                raise ValueError('`scale_set` needs mode = "scale_set" on the forge')
            return payloads.folded(pool.labels)
        name = self._sets.name(pool)
        for other in self.pools.values():
            if other.name != pool.name and self._sets.name(other).casefold() == name.casefold():
                owner = other.menu_of or other.name
                raise ValueError(f"pool {owner} also has the scale set {name}; rename one")
        return payloads.folded((*self._sets.labels(pool), f"(scale set {name})"))

    def cannot_fence(self, pool: PoolView) -> str:
        if self._sets:
            return (
                "a scale set takes the jobs of its whole scope; use a forge with scope = "
                '"repo:OWNER/NAME", a runner group for some repositories, or mode = "webhook"'
            )
        if self._api.scope.kind == "enterprise":
            return 'an enterprise has no runners for one repository; use scope = "org:NAME"'
        if group_name(self.config, pool):
            return "a runner for one repository is in no runner group; remove `runner_group`"
        return ""

    def shaped(self, pool: PoolView, runner: RunnerRef) -> PoolView:
        if self._sets:  # a runner has its set's labels, and can have no others
            for view in self.pools.values():
                if pool.name in (view.name, view.menu_of) and self.offer(view) == runner.labels:
                    return view
            raise Misconfigured(f"the menu of pool {pool.name} no longer has this runner's shape")
        # As the pool spells them, since GitHub may not fold all letters as Python does.
        spelled, labels = {label.casefold(): label for label in pool.labels}, []
        for label in sorted(runner.labels):
            base = label if label in spelled else base_of(label)
            labels.append(spelled.get(base, base) + label.removeprefix(base))
        return replace(pool, labels=tuple(labels))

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
        job = self._poller.on_webhook(event.report())
        self._note([job])
        return [job]

    @cached_property
    def _listeners(self) -> dict[str, Listener]:
        """Return each pool's scale set listener, by the pool's name. Empty in webhook mode."""
        pools = self.pools.values() if self._sets else ()
        url, clock = self.config.url, self._api.clock
        return {pool.name: Listener(self.name, url, self.offer(pool), clock) for pool in pools}

    def advertise(self, pool: str, capacity: int) -> None:
        if listener := self._listeners.get(pool):
            listener.advertise(capacity)

    async def watch(self, emit: Emit) -> None:
        async def note_and_emit(update: JobsHinted | DemandCounted) -> None:
            self._note(update.jobs)
            await emit(update)

        with suppress(AdapterError):
            await self._releases.table()  # so that the first job's machine shares its download
        duties = {
            listener: partial(self._listen, self.pools[pool], note_and_emit)
            for pool, listener in self._listeners.items()
        }
        # It goes on when the pools' own sets fail.
        retiring = self._old_sets.start(self._listeners, note_and_emit)
        try:
            await keep_listening(duties)
            await asyncio.shield(retiring)
        except asyncio.CancelledError:
            await self._old_sets.stop()
            raise

    async def _listen(self, pool: PoolView, emit: Emit) -> None:
        assert self._sets is not None
        try:
            scale_set = await self._sets.of(pool)
            async with Session(self.scale_sets, scale_set, self.installation) as session:
                await self._listeners[pool.name].listen(session, emit)
        except Vanished:
            self._sets.forget(pool)
            raise

    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        errors = [listener.error for listener in self._listeners.values() if listener.error]
        if errors and len(errors) == len(self._listeners):
            raise errors[0].with_traceback(None)
        polled = await self._poller.poll([job for job in recheck if not withdrawn(job)])
        demand = self._held.guarded(polled)
        self._note(demand.jobs)
        # By now GitHub would have assigned it again.
        cancelled = tuple(inferred_end(job) for job in recheck if withdrawn(job))
        problem = str(errors[0]) if errors else demand.problem
        return replace(demand, jobs=demand.jobs + cancelled, problem=problem)

    async def job(self, job: JobReport) -> JobReport | None:
        fresh = await self._refreshed(job)
        ours = job.runner.startswith(f"{self.installation.prefix}-")
        if fresh and is_inferred_end(fresh) and ours:
            return (await self.runner(RunnerRef(job.runner), job))[1]
        self._note([fresh] if fresh else [])
        return fresh

    async def _refreshed(self, job: JobReport) -> JobReport | None:
        return next(iter(await self._jobs.refresh([job])), None)

    def _note(self, jobs: Sequence[JobReport]) -> None:
        """Remember which jobs our runners have taken."""
        self._held.note(jobs)
        self._cache_scopes.note(jobs)
        for job in jobs:
            if job.runner.startswith(f"{self.installation.prefix}-"):
                # A re-run copies its finished jobs, runner and all, under new ids.
                self._taken.setdefault(job.runner, job)

    # Runners.

    async def runners(self) -> Sequence[RunnerReport]:
        of_repos = self._repo_runners.listed
        scope = await self._registry.listed(f"{self.installation.prefix}-")
        await self._learn_scope_name()
        return [*scope, *await of_repos(lambda repo: RepoRegistry(self._api, repo).listed())]

    async def _learn_scope_name(self) -> None:
        """Read the new name of a renamed repository scope.

        A renamed organisation just answers 404.
        """
        api = self._api
        if api.scope.kind == "repo" and (api.redirected or self._scope_name.has_changed):
            with suppress(AdapterError):
                self._scope_name.seen((await api.get(api.scope.path, payloads.Repo)).full_name)
                api.redirected = False

    def _registry_of(self, runner: RunnerRef) -> Registry:
        self._repo_runners.note(runner)
        return RepoRegistry(self._api, runner.repo) if runner.repo else self._registry

    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        registry = self._registry_of(runner)
        ref = runner.ref or await registry.find(runner.name)
        presence = await registry.presence(ref, runner.name) if ref else Presence.GONE
        known = self._taken.get(runner.name, job)
        fresh = await self._refreshed(known) if known else None
        if not known and presence is Presence.BUSY:
            fresh = await self._job_for_cache(runner)
        if fresh and is_inferred_end(fresh) and presence is not Presence.GONE:
            fresh = None  # GitHub removes a runner as its job ends
        self._note([fresh] if fresh else [])
        if presence is Presence.GONE and not (fresh or self._sets):
            await self._registry.prove_visible()
        at_work = fresh and fresh.runner == runner.name and fresh.state is JobState.RUNNING
        if at_work and presence is not Presence.GONE:
            presence = Presence.BUSY  # whatever its flag says
        return presence, fresh

    async def _job_for_cache(self, runner: RunnerRef) -> JobReport | None:
        pool = self.pools.get(runner.pool)
        if not (pool and pool.has_cache):
            return None
        return await self._cache_scopes.job_of(runner.name, runner.labels or self.offer(pool))

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        return await self._cache_scopes.of(job)

    async def register(self, runner: RunnerRef) -> Registration:
        pool = self.pool_of(runner)
        downloads = await self._releases.table()
        registry = self._registry_of(runner)
        try:
            made = await registry.register(runner.name, pool)
        finally:
            registry.expect_ours()
        try:
            credentials = launch.credentials(made.encoded_jit_config) | {"downloads": downloads}
        except (ValueError, TypeError):
            raise OutcomeUnknown("GitHub's config for the runner cannot be read") from None
        return Registration(str(made.runner.id), {k: v for k, v in credentials.items() if v})

    async def close_door(self, runner: RunnerRef) -> bool:
        return await self._remove(runner) is not Removal.BUSY

    async def deregister(self, runner: RunnerRef) -> bool:
        self._held.forget(runner.name)
        used = self._taken.pop(runner.name, None) is not None
        if used and runner.pool:
            # GitHub removes it with its job's end. If not, orphan collection removes it.
            return False
        # One that is refused as busy also goes with its job, which GitHub ends in time.
        return await self._remove(runner) is Removal.REMOVED and not used

    async def _remove(self, runner: RunnerRef) -> Removal:
        registry = self._registry_of(runner)
        if runner.ref and not await registry.has(runner.ref, runner.name):
            return Removal.ABSENT
        ref = runner.ref or await registry.find(runner.name)
        return await registry.remove(ref) if ref else Removal.ABSENT

    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        return await self._jobs.fail(runner.name, job)

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        return await self._jobs.rerun(jobs)

    # Machines.

    def launch(self, runner: RunnerRef) -> Launch:
        pool = self.pools.get(runner.pool) or PoolView(runner.pool)
        return launch.render(runner.credentials, self.config.runner or "", pool, runner.link)

    def needs(self, pool: PoolView) -> Needs:
        return launch.needs(self.config.runner or "", self._releases.known)

    async def trial(self, pool: PoolView) -> str:
        addresses = list(self.config.runner_addresses)
        if self._sets:
            tenant = await self.scale_sets.service.connect()
            addresses.append(f"{URL(tenant.url).origin()}/")
        return launch.trial(self.config.runner or "", await self._releases.table(), pool, addresses)

    # The forge as a whole.

    async def check(self) -> None:
        await self._registry.prove_visible()
        await self._learn_scope_name()
        await self._api.registration_token()
        for pool in self.pools.values():
            await self._registry.check(pool)
        for repo in named_repos(self.pools):
            if self._api.scope.kind == "org" and self._api.scope.holds(repo, ""):
                await RepoRegistry(self._api, repo).prove_visible()
        await self._releases.check()
        if self.config.reruns or not self._sets:
            await self._jobs.check(write=self.config.reruns > 0)

    async def advice(self) -> Sequence[str]:
        return [
            *(
                said
                for pool in self.pools.values()
                if not pool.menu_of
                for said in advice.on_settings(self.config, pool)
            ),
            *await advice.on_groups(self._api, self.pools),
            *advice.on_cache(self._api, self.pools),
            *self._releases.advice(),
            *self._scope_name.advice(),
        ]

    async def history(self, history: JobHistory) -> None:
        await read_history(self._api, history)

    @classmethod
    def cannot_install_webhook(cls, scope: str) -> str:
        return (
            f"github has no API for a job webhook on {scope}"
            if scope.partition(":")[0] == "enterprise"
            else ""
        )

    async def webhooks(self) -> Sequence[Resource]:
        return await webhook_setup.listed(self._api)

    async def install_webhook(self, url: str, secret: str) -> str:
        await webhook_setup.install(self._api, url, secret)
        return ""

    async def resources(self) -> Sequence[Resource]:
        return await self._old_sets.resources()

    async def leave(self) -> Sequence[str]:
        return await self._old_sets.delete_all()

    async def close(self) -> None:
        await self._old_sets.stop()
        await self._poller.close()
        await self._api.close()
        await self.scale_sets.service.close()
