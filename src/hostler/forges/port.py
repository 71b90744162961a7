"""What hostler needs from a forge. One adapter serves one scope.

Calls raise only the five kinds of `AdapterError`, and neither retry nor sleep: the core decides
when to try again. A name that a person must mend goes in the message; a secret never does.

An adapter rations its own requests, and says in `Demand.problem` what it left unread. A read
changes no job, and no runner but to repeat a `close_door` that the forge has undone.

Only the forge's own word gives a job a `conclusion`. An end that is inferred, from a 404 or a
list, has none, and is not reported while the runner's registration shows the job as running.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import Field

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.events import DemandCounted, JobsHinted
from hostler.core.reports import Demand, JobReport, Presence, Registration, RunnerRef, RunnerReport
from hostler.core.spec import Labels
from hostler.guest.launch import Launch, Needs
from hostler.settings import Duration, FilePath, Repos, Secret, Settings, Url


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
    poll: Duration = Field(default=5.0, gt=0)
    """How often hostler reads the forge's queue."""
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
    max_per_owner: int | None = Field(default=None, ge=1)
    """The most jobs of one owner that hostler starts runners for at once. Default: no limit."""
    max_per_repo: int | None = Field(default=None, ge=1)
    """The most jobs of one repository that hostler starts runners for at once. Default: no
    limit."""


@dataclass(frozen=True, slots=True)
class ForgeTraits:
    settle: float = 10.0  # the longest that an assignment can be in flight
    sweep_interval: float = 60.0
    recheck_after: float = 60.0
    concurrency: int = 8  # calls at once
    timeout: float = 60.0  # of one call, all its pages included
    single_repo: bool = False  # the scope is one repository
    # How long a runner may stay once the forge has ended its job, if that is less than `settle`.
    exit_allowance: float = inf
    # How long a runner that hostler stops in a job needs to put the reason in the job's log.
    # 0 where the adapter writes it there itself, from `RunnerRef.cause`.
    notice_allowance: float = 0.0
    # A runner that listens so long beside a queued job that fits it will never get that job.
    deaf_after: float = inf
    # The forge counts a job as given though its answer never reached the runner. Set it only if
    # the launch has `stop_drains`, since hostler then stops a runner that shows no job.
    may_lose_jobs: bool = False
    # Closing a runner's door deletes it, which cancels a job that the forge has just given it.
    door_deletes: bool = False
    # A runner's credentials could fetch a second job, so its door is closed once it has its first.
    closes_when_busy: bool = False
    advertises: bool = False  # it wants calls of `Forge.advertise`


@dataclass(frozen=True, slots=True)
class Usual:
    """What a forge's own users expect, from which `hostler init` and the one line make a pool."""

    labels: tuple[str, ...] = ("ubuntu-latest",)
    image: str = ""  # that jobs run in
    # Its runner can put each job in a container, and keep the engine from the job.
    isolates_jobs: bool = False


C = TypeVar("C", bound=ForgeConfig)

# Returns once the news is committed, so it may then be acknowledged.
Emit = Callable[[JobsHinted | DemandCounted], Awaitable[None]]


class Forge(ABC, Generic[C]):
    """Making one does no I/O, and needs no event loop."""

    Config: ClassVar[type[ForgeConfig]]
    PoolOptions: ClassVar[type[Settings]] = Settings
    usual: ClassVar[Usual] = Usual()

    def __init__(self, name: str, config: C, installation: Installation, pools: Pools) -> None:
        self.name = name
        self.config = config
        self.installation = installation
        self.pools = pools  # those that serve this forge

    @property
    def traits(self) -> ForgeTraits:
        return ForgeTraits()

    @abstractmethod
    def offer(self, pool: PoolView) -> Labels:
        """The pool's labels as `JobReport.labels` spells them. `ValueError` if it is unusable."""

    def cannot_fence(self, pool: PoolView) -> str:
        """Why this pool's runners cannot be registered with one repository each, and the remedy.

        Empty if they can. Every call about a runner must then honour `RunnerRef.repo`, so that
        the forge itself gives it no other repository's job. Does no I/O.
        """
        return "this kind of forge has no runners for one repository; narrow its `scope`"

    @abstractmethod
    async def demand(self, recheck: Sequence[JobReport] = ()) -> Demand:
        """Queued and running jobs, and those of `recheck` whatever their state, if it can.

        A repository that fails or hangs goes in `Demand.unread`, and holds up no other.
        """

    @abstractmethod
    async def job(self, job: JobReport) -> JobReport | None:
        """Read a job by id. One that no longer exists is DONE; None if we may not read it."""

    @abstractmethod
    async def runners(self) -> Sequence[RunnerReport]:
        """The scope's registrations. A missing one proves nothing, and others' may be left out."""

    @abstractmethod
    async def runner(
        self, runner: RunnerRef, job: JobReport | None = None
    ) -> tuple[Presence, JobReport | None]:
        """The best fresh evidence on one runner, and on the job that it has or was thought to.

        A forge that is restored from a backup gives its ids again. So in this and every other call,
        a runner with this `ref` and another name is not this one.
        """

    @abstractmethod
    async def register(self, runner: RunnerRef) -> Registration:
        """Register a one-job runner under `runner.name`, with its pool's labels and no others."""

    @abstractmethod
    async def close_door(self, runner: RunnerRef) -> bool:
        """Keep new jobs from it without ending one, but see `door_deletes`. False if it is busy."""

    @abstractmethod
    async def deregister(self, runner: RunnerRef) -> bool:
        """Remove it, by name if `ref` is empty. True if it was there and had never had a job.

        Where a job that it still holds would then hang, that job is failed first, since its
        credentials are the only way to. One that the forge removes by itself may be left to the
        forge, but not a leak, which has no `pool`.
        """

    @abstractmethod
    async def fail_job(self, runner: RunnerRef, job: JobReport) -> bool:
        """End a job whose machine died, if it still runs there. False: not yet, ask again.

        A forge that can end only a whole run is told to once every live job in it has been given
        here. The core asks until the answer is True, so the adapter may count them in memory.
        """

    async def rerun(self, jobs: Sequence[JobReport]) -> bool:
        """Run these lost jobs of one run again. False: not yet, ask again."""
        return True

    @abstractmethod
    def launch(self, runner: RunnerRef) -> Launch:
        """How a guest starts this runner, and tells whether it has a job."""

    def needs(self, pool: PoolView) -> Needs:
        """What its runners need of this pool's machines. Does no I/O."""
        return Needs()

    async def trial(self, pool: PoolView) -> str:
        """Shell for a trial machine that starts the runner program and calls the forge with it.

        It runs as a launch does, after the preparation, and registers nothing. It exits 0 if a
        runner could connect from there; otherwise its last lines say why not. Empty for no test.
        """
        return ""

    def advertise(self, pool: str, capacity: int) -> None:
        """Take note of how many of this forge's jobs the pool can run now, running ones included.

        Called as hostler starts or reloads, and whenever the number changes. Does no I/O.
        """
        return None

    @abstractmethod
    def webhook(self, headers: Mapping[str, str], body: bytes) -> Sequence[JobReport] | None:
        """Verify and parse a delivery. None: of no interest. Empty: worth a read now.

        Header names are in lower case. Raises `BadSignature`, also when no secret is set, or
        `BadPayload`.
        """

    async def watch(self, emit: Emit) -> None:
        """Push news until cancelled, where the forge can. Called again after an error."""
        return None

    @abstractmethod
    async def check(self) -> None:
        """Prove that this is the right kind of server and that the token can do the work."""

    async def leave(self) -> Sequence[str]:
        """Remove what the adapter keeps on the forge, which hostler may never serve again.

        Called before `close`, when the one line ends or the config drops the forge. Returns a
        sentence for each thing that had to stay.
        """
        return ()

    async def close(self) -> None:
        """Let go of connections."""
        return None


AnyForge = Forge[Any]
