"""The forge port: what hostler needs from a CI server. One adapter serves one scope.

To add a forge, subclass `Forge`, set its `Config`, and name the class in the entry point group
`hostler.forges`. `hostler.testing.forge_conformance` tests it against these rules.

Errors. An async method raises only the five kinds of `AdapterError` in `hostler.errors`. A write
whose answer was lost raises `OutcomeUnknown`; a failed read raises `Unavailable`. The message names
what a person must fix, and never holds a secret. Any other exception is logged as a bug.

Retries. A method neither retries nor sleeps, because the core decides when to try again. hostler
cancels a call after `ForgeTraits.timeout`. It may repeat any call but `register`, also from a new
process, so an adapter must work from its arguments and from what the forge says.

Rate limits. An adapter limits its own requests, and says in `Demand.problem` what it left unread.

Reads. A read changes no job. It changes no runner either, except to repeat a cordon that the forge
has undone.

Ends of jobs. A job gets a `conclusion` only when the forge states one. An end that is inferred,
from a 404 or from a list that lacks the job, has none. It must not be reported while the runner's
registration shows the job as running.

Identity. A forge that is restored from a backup gives out its ids again. So in every method, a
runner that has the given `ref` and another name is not the runner that is meant.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import Field

from hostler.adapters import CacheScope, Installation, Pools, PoolView, Resource
from hostler.core.events import DemandCounted, JobsHinted
from hostler.core.reports import Demand, JobReport, Presence, Registration, RunnerRef, RunnerReport
from hostler.core.spec import Labels
from hostler.errors import CannotRerun, Misconfigured
from hostler.forges.history import JobHistory
from hostler.guest.launch import Launch, Needs
from hostler.settings import Duration, FilePath, Repos, Secret, Settings, Url, Words


class ForgeConfig(Settings):
    """The keys that every [forges.NAME] table has."""

    kind: str
    """`"github"`, `"gitea"`, `"forgejo"`, `"gitlab"`, or the kind of an installed plugin."""
    url: Url
    """The forge's address."""
    scope: str
    """Whose jobs to serve, such as `"org:acme"`, `"repo:acme/app"` or `"instance"`. Each kind of
    forge has its own scopes."""
    webhook_secret: Secret | None = None
    """The secret of the webhook that the forge sends to `POST /hooks/NAME`. Without it, hostler
    refuses webhooks for this forge."""
    webhook_url: Url | None = None
    """The webhook's URL, by which `hostler teardown` tells it from another hostler's.
    `hostler init` writes it. Default: one that leads to `server.url` or to this host."""
    poll: Duration = Field(default=5.0, gt=0)
    """How often hostler reads the forge's queue. Unless it is set, Gitea and Forgejo are read up to
    five times a second while people are at work."""
    ca_file: FilePath | None = None
    """The path of the certificate of a private CA that signed the forge's. The machines of the
    forge's pools trust it too."""
    plain_http: bool = False
    """Allow `http://` beyond loopback in `url` and `runner_url`. The forge's token then travels
    unencrypted."""
    runner: str | None = None
    """The path of the runner program on the machine; for GitHub, of the directory that holds
    `run.sh`. Default: the image's runner, or else a verified download."""
    runner_url: Url | None = None
    """The forge's address as machines reach it, if they cannot use `url`. GitHub does not take it.
    Default: the value of `url`."""
    max_runners: int | None = Field(default=None, ge=0)
    """The most runners that hostler may have at this forge, over all pools. Default: no limit."""
    reruns: int = Field(default=0, ge=0, le=5)
    """How many times to run a job again after its machine or runner died under it. At most 5."""
    settle: Duration | None = None
    """The longest that the forge can take to deliver a job after assigning it. hostler waits this
    long between cordoning a runner and stopping it. Default: depends on `kind`."""
    allow: Repos = ()
    """The only owners or repositories whose jobs get a machine, such as `["acme", "labs/app-*"]`.
    Default: all in the scope."""
    deny: Repos = ()
    """Owners or repositories whose jobs get no machine, even if `allow` matches them."""
    served_elsewhere: Words = ()
    """Labels that other runners serve, such as `["windows-*"]`. A job with one that no pool fits is
    no problem. hostler also learns such labels from the forge's runners and their jobs."""
    max_per_owner: int | None = Field(default=None, ge=1)
    """The most jobs of one owner that hostler starts runners for at once. Default: no limit."""
    max_per_repo: int | None = Field(default=None, ge=1)
    """The most jobs of one repository that hostler starts runners for at once. Default: no
    limit."""


@dataclass(frozen=True, slots=True)
class ForgeTraits:
    """How a forge behaves, as far as the core and the runtime must know. Times are in seconds."""

    settle: float = 10.0  # the longest that an assignment can take to reach its runner
    sweep_interval: float = 60.0  # between calls of `runners`
    # The shortest time between polls while people are at work, unless the config has a `poll`.
    # Only for a forge with no rate limit.
    quick_poll: float = inf
    recheck_after: float = 60.0  # a job that no read has mentioned for so long is read by id
    concurrency: int = 8  # calls at once of each sort: registrations, lists, reads and removals
    timeout: float = 60.0  # of one call, all its pages included
    single_repo: bool = False  # the scope is one repository
    # How long a runner may stay once the forge has ended its job, if that is less than `settle`.
    exit_allowance: float = inf
    # How long a runner that hostler stops in a job needs to put the reason in the job's log.
    # 0 where the adapter writes it there itself, from `RunnerRef.cause`.
    notice_allowance: float = 0.0
    # A runner that has been idle so long beside a queued job that fits it will never get that job.
    deaf_after: float = inf
    # The forge counts a job as assigned even if its answer never reached the runner. Set this only
    # if the launch has `stop_drains`, since hostler then stops a runner that shows no job.
    may_lose_jobs: bool = False
    # Cordoning a runner deletes it, which cancels a job that the forge has just assigned to it.
    cordon_deletes: bool = False
    # A runner's credentials could fetch a second job, so it is cordoned once it has its first.
    closes_when_busy: bool = False
    # `register` and `launch` honour `RunnerRef.labels`, so its pools may have shapes.
    takes_shapes: bool = False
    advertises: bool = False  # the adapter wants calls of `Forge.advertise`


@dataclass(frozen=True, slots=True)
class Usual:
    """The defaults from which `hostler init` and a one-line `hostler run` make a pool."""

    labels: tuple[str, ...] = ("ubuntu-latest",)
    image: str = ""  # that jobs run in
    # Its runner can put each job in a container, and keep the engine from the job.
    isolates_jobs: bool = False
    # It has `cache_scope`, and no cache of its own, so its jobs get one of hostler's unasked.
    needs_cache: bool = False
    next_stage: int = 0  # of a pool on Docker, where an idle machine costs only some memory


C = TypeVar("C", bound=ForgeConfig)

# Hands an event to the core. It returns after the commit, so the event may then be acknowledged.
Emit = Callable[[JobsHinted | DemandCounted], Awaitable[None]]


class Forge(ABC, Generic[C]):
    """An adapter for one scope of a forge, such as an organisation.

    Lifetime. hostler makes an adapter whenever it checks a config, so the constructor does no I/O
    and needs no event loop, and many adapters are only asked the synchronous methods. For one that
    comes into use, hostler calls `check`, `watch` and the other methods at the same time, on one
    event loop, and `close` last. A reload that changes the forge's keys or its pools replaces the
    adapter, and the old one may still be finishing its calls. What must outlive an adapter goes in
    `installation.notes`.
    """

    Config: ClassVar[type[ForgeConfig]]  # the keys of [forges.NAME]
    PoolOptions: ClassVar[type[Settings]] = Settings  # the keys of [pools.POOL.forge.NAME]
    usual: ClassVar[Usual] = Usual()

    def __init__(self, name: str, config: C, installation: Installation, pools: Pools) -> None:
        self.name = name
        self.config = config
        self.installation = installation
        self.pools = pools  # those that serve this forge

    @property
    def traits(self) -> ForgeTraits:
        """Return the forge's traits. They may depend on the config, and on nothing else."""
        return ForgeTraits()

    @abstractmethod
    def offer(self, pool: PoolView) -> Labels:
        """Return the labels that the pool's runners offer, spelled as in `JobReport.labels`.

        A job fits the pool if its labels are a subset of these. Raise `ValueError`, with the
        remedy, if this forge cannot use the pool's settings; that becomes an error in the config.
        Does no I/O.
        """

    def cannot_fence(self, pool: PoolView) -> str:
        """Return why the pool's runners cannot each be registered with one repository, or "".

        The text includes the remedy. After "", every call about a runner must honour
        `RunnerRef.repo`, so that the forge itself gives that runner no other repository's job. Does
        no I/O.
        """
        return "this kind of forge has no runners for one repository; narrow its `scope`"

    def pool_of(self, runner: RunnerRef) -> PoolView:
        """Return the pool from which to register and launch a runner: its own, or its shape's.

        Raises `Misconfigured` if the config no longer has it. Does no I/O.
        """
        if (pool := self.pools.get(runner.pool)) is None:
            raise Misconfigured(f"the pool {runner.pool} does not serve the forge {self.name}")
        return self.shaped(pool, runner) if runner.labels else pool

    def shaped(self, pool: PoolView, runner: RunnerRef) -> PoolView:
        """Return the pool with the runner's own labels and image in place of its own.

        `offer` of the result holds `runner.labels`, and no other label that a job can name.
        Override this if a pool's labels are not written as jobs spell them. Does no I/O.
        """
        image = runner.shape_image or pool.image
        return replace(pool, labels=tuple(sorted(runner.labels)), image=image)

    @abstractmethod
    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        """Return the scope's queued and running jobs. Called every `poll` seconds, or sooner.

        `recheck` holds known jobs that no read has mentioned lately. Report each in whatever state
        it has, or leave it out if the rate limit does not allow the read; it will be asked for
        again.

        Set `queued_complete` or `running_complete` only if no such job is missing, since the core
        then takes a missing job to have moved on. A repository that fails or hangs goes in
        `Demand.unread`, and must hold up no other. Raise only if nothing could be read.

        If the forge lists jobs that wait for others of their run, put those of new runs in
        `Demand.blocked`, so that machines can be ready for them.

        A job's `repo`, `workflow` and `name` identify it from run to run, so spell them alike here
        and in webhooks. Leave `workflow` and `origin` empty until they are known.
        """

    @abstractmethod
    async def job(self, job: JobReport) -> JobReport | None:
        """Read one job afresh, given its last report. `hostler why` uses this.

        Return a report with the same id. A job that no longer exists is DONE with no conclusion.
        Return None if the token may not read the job.
        """

    @abstractmethod
    async def runners(self) -> Sequence[RunnerReport]:
        """List the scope's registered runners, for orphan collection.

        Called every `ForgeTraits.sweep_interval`. Runners whose names do not begin with
        `installation.prefix` may be left out. The list may be incomplete: the core concludes
        nothing from a missing runner. Raise `Throttled` to put off a list that costs too many
        requests.
        """

    @abstractmethod
    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        """Read one runner afresh, and return its presence and its job.

        `job` is the job that the core believes the runner has, if any. Return the job that the
        runner does have or, failing that, the present state of `job`; None if neither is known.
        Find the runner by name if `runner.ref` is empty.

        The core decides from this answer whether a machine may be deleted, so use the best evidence
        that the forge has, and no cache. A runner that is not registered is GONE, or SPENT if no
        job of its own can still be running. Raise if the forge's answer leaves that in doubt.
        """

    @abstractmethod
    async def register(self, runner: RunnerRef) -> Registration:
        """Register a runner for one job, under `runner.name`, with just the labels of `pool_of`.

        Return the forge's id for the runner, and the credentials that `launch` needs. They come
        back in every later `RunnerRef`, and go to the machine, so they must be good for this runner
        alone.

        After `OutcomeUnknown` hostler does not use the name again; it calls `deregister` with an
        empty `ref`. Raise `NoCapacity` if the scope may have no more runners.
        """

    @abstractmethod
    async def close_door(self, runner: RunnerRef) -> bool:
        """Cordon the runner: stop new assignments without interrupting a running job.

        GitHub deletes the runner (see `ForgeTraits.cordon_deletes`), Gitea and Forgejo replace its
        labels, and GitLab pauses it. Return False if the forge refuses because the runner is busy,
        and True otherwise, also if the runner is already gone. Safe to repeat.
        """

    @abstractmethod
    async def deregister(self, runner: RunnerRef) -> bool:
        """Remove the runner from the forge, by name if `ref` is empty. Safe to repeat.

        Return True only if the runner was registered and had never had a job. One that is already
        gone is no error.

        If a job that the runner still holds would hang after the removal, fail that job first,
        since only the runner's credentials can. A runner that the forge removes by itself may be
        left to the forge, unless it is an orphan, which has an empty `pool`.
        """

    @abstractmethod
    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        """End a job whose machine died, if the forge still shows it on this runner.

        Where the forge allows it, write `runner.cause` to the job's log. Return True when nothing
        is left to do, also if the job has ended or is another runner's. Return False to be asked
        again later. Safe to repeat.

        A forge that can only cancel a whole run, as GitHub, does so once every live job of the run
        has been given here. The core asks until the answer is True, so the adapter may count those
        jobs in memory.
        """

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        """Run these jobs of one run again, and as few others as the forge allows. Optional.

        Each was lost with its machine, or failed by itself for lack of memory. Its report is from
        when it ran, so read its state afresh.

        Return False to be asked again later, as when the run has not ended yet, and True when
        nothing is left to do. The call may be repeated after a lost answer, and should then start
        no job twice. Raise `CannotRerun` if this forge, or its version, never will run them again.
        """
        raise CannotRerun(f'a forge of kind "{self.config.kind}" cannot run a job again')

    async def cache_scope(self, job: JobReport) -> CacheScope | None:
        """Return the cache entries that a running job may use, or None for none. Optional.

        Called once for each runner, when its job first calls the cache. When in doubt about whose
        code the job runs, give it a ref that only its own run has. Raise `Misconfigured`, naming
        the permission, if the token may not read what is needed.
        """
        return None

    @abstractmethod
    def launch(self, runner: RunnerRef) -> Launch:
        """Return the scripts by which a machine starts this runner and tells whether it has a job.

        `runner` has the `ref` and credentials from `register`. It is also called with made-up ones
        when a config is checked. Every secret in the script must be in `Launch.secrets`. Does no
        I/O, and may be called many times for one runner.
        """

    def needs(self, pool: PoolView) -> Needs:
        """Return the tools and downloads that runners need on this pool's machines. Does no I/O."""
        return Needs()

    async def trial(self, pool: PoolView) -> str:
        """Return a shell script that tests the runner program on a trial machine, or "" for none.

        `hostler check --live` runs it as it would a launch, after the bootstrap script. It starts
        the runner program, calls the forge, and registers nothing. It exits 0 if a runner could
        connect from there; otherwise its last lines say why not.
        """
        return ""

    def advertise(self, pool: str, capacity: int) -> None:
        """Take note of how many of this forge's jobs the pool can run, running ones included.

        Called only with `ForgeTraits.advertises`: when hostler starts or reloads, and whenever the
        number changes. Does no I/O and raises nothing; `watch` passes the number on to the forge.
        """
        return None

    @abstractmethod
    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        """Verify and parse one webhook delivery. Does no I/O.

        Header names are in lower case, and `body` is as it was sent. Verify before parsing, with
        the helpers in `webhook_verification.py`. Return the jobs that the delivery reports, an
        empty sequence to ask for a poll at once, or None if it is of no interest. Deliveries may be
        late, doubled or out of order.

        Raise `BadSignature` if the delivery is not proven to be the forge's, which includes a
        config with no `webhook_secret`. Raise `BadPayload` if it cannot be parsed.
        """

    async def watch(self, emit: Emit) -> None:
        """Pass the forge's pushed events to `emit` until cancelled. Optional.

        It has no time limit, and may retry and sleep. After an error it is called again, with
        backoff. If it returns, it is not called again.
        """
        return None

    @abstractmethod
    async def check(self) -> None:
        """Prove that the server is of the right kind, and that the token can do the work.

        Called when the adapter comes into use, and by `hostler check --live`. Raise `Misconfigured`
        with the remedy. It must register no runner and change no job. A failure is reported, and
        does not stop other calls, so they must not rely on this one. For warnings, see
        `advice.Advises`.
        """

    async def history(self, history: JobHistory) -> None:
        """Add the scope's finished jobs since `history.since` to `history`. Optional.

        `hostler trace export` calls it once, on an adapter with no pools, and then `close`. It only
        reads, and should work with a token that may only read. It has no time limit, and may wait:
        pass each request through `history.with_retries`. Add jobs as they are read, since those are
        saved even if a later request raises. Use `history.note` for a repository that cannot be
        read.
        """
        raise Misconfigured(f'a forge of kind "{self.config.kind}" cannot be exported from')

    @classmethod
    def cannot_install_webhook(cls, scope: str) -> str:
        """Return why `install_webhook` cannot work on this scope, or "" if it can.

        `hostler init` asks before there is a config, so `scope` has not been validated. An adapter
        that has `install_webhook` must override this too.
        """
        return "this kind of forge cannot install a webhook"

    async def install_webhook(self, url: str, secret: str) -> str:
        """Make the forge send the scope's job events to `url`, signed with `secret`. Optional.

        `hostler init` calls it, and then `close`. Safe to repeat: an earlier webhook for the same
        URL is updated or replaced, so that exactly one remains and has the new secret. Return a
        remark for the operator, or "". Raise `Misconfigured`, naming the permission, if the token
        may not do it.
        """
        raise Misconfigured(self.cannot_install_webhook(self.config.scope))

    async def webhooks(self) -> Sequence[Resource]:
        """Return every webhook of the scope, whoever made it, with its URL as its name. Optional.

        `hostler teardown` picks out this installation's.
        """
        return ()

    async def resources(self) -> Sequence[Resource]:
        """Return what `leave` would remove, for `hostler teardown`. Optional."""
        return ()

    async def leave(self) -> Sequence[str]:
        """Remove what the adapter keeps on the forge, such as GitHub's scale sets. Optional.

        Called once before `close`, when a one-line `hostler run` ends or a reload drops the forge,
        and not at an ordinary stop. Return a sentence for each thing that had to stay.
        """
        return ()

    async def close(self) -> None:
        """Close connections and end background tasks, within two seconds.

        It is the last call, and may be the only one.
        """
        return None


AnyForge = Forge[Any]
