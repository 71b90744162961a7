"""What is really true in the simulated world.

The core never sees this, and times are the world's.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from hostler.core.engine import Core
from hostler.core.model.records import Lease
from hostler.core.reports import JobReport, JobState, Presence, Sighting
from hostler.core.shapes import subpool_name
from hostler.core.sizes import Size
from hostler.core.spec import ForgeSpec, Labels, PoolSpec, Spec, WarmRule
from hostler.sim.model.disk import Disk
from hostler.sim.model.forge_profiles import ForgeProfile
from hostler.sim.model.scenario import Work
from hostler.virtual.clock import Clock

ROUNDING = 1e-3


@dataclass(slots=True, eq=False)
class TrueJob:
    id: str
    name: str  # the same when it is run again
    forge: str
    labels: Labels
    duration: float
    repo: str
    work: Work | None = None
    run: str = ""  # if that has stages
    needs: "TrueJob | None" = None  # until that ends
    state: JobState = JobState.BLOCKED
    since: float = 0.0
    conclusion: str = ""
    runner: "TrueRunner | None" = None
    withheld: bool = False  # listed as queued, but given to no runner
    hidden_until: float = -inf  # the forge shows no change before then
    shown: list[tuple[float, JobReport]] = field(default_factory=list)
    only_in: str = ""  # the one pool whose runner group admits it
    out_of_sight: bool = False  # its repository has left the token's reach
    unnamed: bool = False  # the forge does not say which runner has it
    former: "TrueRunner | None" = None  # had it before its id was used again
    last_notified: JobState | None = None  # by a webhook that was true when it arrived
    awaited_since: float = inf  # since when a runner of ours has always been there for it

    # What the core has been told; see `known`.
    first_told_at: float = inf  # that it is queued
    last_told_at: float = -inf
    retold_at: float = -inf  # that it is queued, after it had left the queue or seemed to
    told_at: float = inf  # since when it has had good word of that
    misled_at: float = -inf  # when it last had cause to think that a queued job is not
    told_running: bool = False
    passed_by: int = 0  # runners that may have been retired for not getting it
    false_end_at: float = -inf  # when an earlier attempt's end was told of during this one

    @property
    def latest_turn(self) -> float:
        """The latest time from which the core may have counted its wait."""
        told_at = self.last_told_at if self.told_at == inf else self.told_at
        return max(self.first_told_at, self.retold_at, told_at)


@dataclass(slots=True, eq=False)
class TrueRunner:
    """A registration at a forge, and the runner program that uses it."""

    name: str
    forge: str
    pool: PoolSpec
    labels: Labels
    handle: str
    repo: str = ""  # it is registered with that one alone
    registered_at: float = inf  # when that was asked for
    shape: str = ""  # as in the core's records
    ref: str = ""
    registered: bool = False
    cordoned: bool = False
    contacted: bool = False
    job: TrueJob | None = None  # from the moment that the forge chooses it
    stale: tuple[float, float, Presence] = (inf, inf, Presence.IDLE)  # from, until, what shows

    machine: "TrueMachine | None" = None
    host: "TrueMachine | None" = None  # where we have asked for it to run
    slot: int = 0
    launched_at: float = inf  # when we first asked for it to run
    alive: bool = False
    had_job: bool = False  # as its guest sees it
    unreached: bool = False  # the answer that gave it its job was lost
    notice: str = ""  # why its job is about to end
    exit_code: int | None = None
    out_of_memory: bool = False
    jobless_since: float = inf  # the forge has taken its job away, and it runs on

    # What the core has been told.
    known_used: bool = False
    named_at: float = inf  # as its job's runner
    unreadable_until: float = -inf  # a call about it has failed, and the next may wait so long
    failed_until: float = -inf  # it came to a bad end, which is cause to be rid of its machine
    over: bool = False  # it no longer counts against `max_runners`
    idle_readings: list[float] = field(default_factory=list)  # unbroken, by when they began
    wanted_at: float = -inf  # as warm capacity
    dismissed: bool = False  # we have begun to remove it
    retired: bool = False  # that has been decided, and judged
    shown_online_at: float = inf  # when the core was first told so
    shown_busy: bool = False  # so it is no longer warm capacity
    reported_lost: bool = False  # we have asked for its job to be failed

    @property
    def subpool(self) -> str:
        return subpool_name(self.pool.name, self.shape)

    @property
    def running_job(self) -> TrueJob | None:
        job = None if self.unreached else self.job
        if job and self.alive and job.state is JobState.RUNNING and job.runner is self:
            return job
        return None


@dataclass(slots=True, eq=False)
class TrueMachine:
    """A machine whose create was committed, whether or not it came to exist."""

    id: str
    provider: str
    pool: PoolSpec  # as it was when the machine was made
    decided_at: float
    ordered_at: float
    price: float
    template: str
    ref: str = ""  # of its server, which a rebuild passes on
    shape: str = ""  # as in the core's records
    choices: tuple[Size, ...] = ()  # all that its provider may make of it
    size: Size | None = None  # and what that has made
    image: str = ""  # that its shape names
    paid_since: float = inf  # when that was ordered, by hostler's clock
    rebuilt_from: "TrueMachine | None" = None
    rebuilt_as: "TrueMachine | None" = None
    boot_runner: TrueRunner | None = None
    sent: bool = False
    uncertain_until: float = -inf  # its create may yet land, as far as we can know
    exists: bool = False
    readable_at: float = inf
    shown: list[tuple[float, Sighting | None]] = field(default_factory=list)
    running: bool = False
    suspended: bool = False
    deleting: bool = False
    doomed: bool = False
    denied_until: float = -inf  # its provider says that it has no such machine
    powered_at: float = inf  # since when it has run without a break

    key: str = ""
    ready: bool = False
    cut_off: bool = False  # from hostler, though not from the forge
    cut_off_at: float = inf
    runners: dict[int, TrueRunner] = field(default_factory=dict)  # the last in each slot
    tenants: dict[int, str] = field(default_factory=dict)  # callers' leases, until cleared
    directories: dict[int, str] = field(default_factory=dict)  # where each of those works
    uses: int = 0
    tenant: str = ""  # the first that it served

    # What the core has done or been told.
    faults: dict[str, float] = field(default_factory=dict)  # for which it may go, until when
    left_for: str = ""  # the true cause for which it was drained or deleted
    answered: bool = False  # its create
    size_told: bool = False
    known_ready: bool = False
    unanswered_at: float = inf  # when its create failed with an unknown outcome
    unsure_until: float = -inf  # the provider has given cause to doubt that it exists
    failed_runners: list[TrueRunner] = field(default_factory=list)
    forgotten_at: float = inf
    forced: bool = False
    dismissed: bool = False  # its delete was committed
    call_failed: bool = False  # so it may be here for long yet
    parked: bool = False  # from the decision to suspend it until it is ready again
    was_parked: bool = False  # when it was drained, which then ends its leases
    kept: bool = False  # failed, and kept for inspection
    written_off_at: float = inf  # from then on the core has no cause to count it
    removed: bool = False  # by an operator
    known_bad: str = ""
    known_lost: bool = False
    health_failures: int = 0
    leases: dict[str, int] = field(default_factory=dict)  # slots by lease
    landings: int = 0
    idle_since: float = inf

    @property
    def subpool(self) -> str:
        return subpool_name(self.pool.name, self.shape)

    @property
    def sighting(self) -> Sighting | None:
        return self.shown[-1][1] if self.shown else None

    @property
    def reachable(self) -> bool:
        return self.running and self.ready and not self.cut_off

    @property
    def dead(self) -> bool:
        return not (self.running or self.suspended)

    @property
    def failed(self) -> bool:
        """Whether it never worked, or has stopped before it did any work."""
        return not self.uses and (
            self.dead or not (self.ready or self.runners) or bool(self.failed_runners)
        )

    @property
    def unready(self) -> bool:
        """Whether it is to stay, but hostler cannot hand it out yet."""
        return not self.left_for and (not self.known_ready or self.parked or self.known_lost)


class TrueForge:
    """A forge's jobs and registrations as they really are, and as its API lists them."""

    def __init__(self, spec: ForgeSpec, profile: ForgeProfile) -> None:
        self.spec, self.profile = spec, profile
        self.jobs: dict[str, TrueJob] = {}
        self.queue: list[TrueJob] = []
        self.listed: dict[str, JobReport] = {}  # shown as queued or running
        self.registered: dict[str, TrueRunner] = {}
        self.listening: dict[str, TrueRunner] = {}
        self.advertised: dict[str, int] = {}  # by pool
        self.count_is_late = False  # so the last one may stand for jobs that others have replaced


class TrueCaller(ABC):
    """What a program that uses the lease API has been promised, and what it holds."""

    def __init__(self, pool: str, key: str, shape: str) -> None:
        self.pool, self.key, self.shape = pool, key, shape
        self.admitted_at_step: float = inf  # the step at which it was admitted
        self.waiting_since = inf  # on the core's clock
        self.landed = False  # a slot has been chosen for this wait
        self.avoids: TrueMachine | None = None
        self.place: tuple[TrueMachine, int] | None = None
        self.working = False  # on its slot: to take that away is to end a running job
        self.vanished = False
        self.finished = False

    @property
    def waits(self) -> bool:
        return self.waiting_since < inf and not self.landed

    @property
    def needs_a_slot(self) -> bool:
        """Whether it has no slot yet, or one that may be gone or is not yet granted."""
        if self.place is None or not self.landed or self.waiting_since < inf:
            return True
        return self.place[0].dead or bool(self.place[0].left_for)

    @abstractmethod
    def sees(self, lease: Lease) -> None:
        """Learn of a grant or an end from the caller's lease, which has just been committed."""


class TrueController:
    """The hostler process as the world sees it: its config, its clocks and what it has stored."""

    core: Core

    def __init__(self, clock: Clock, spec: Spec) -> None:
        self.clock = clock
        self.spec = spec  # the one in force
        self.up = self.stopping = False
        self.started_at = inf
        self.steps = 0
        self.skew = 0.0  # the core's clock less the world's
        self.disk = Disk()
        self._earlier_skews: list[tuple[float, float]] = []  # each with when it ended
        self._wall_error = 0.0

    @property
    def wall(self) -> float:
        return self.clock.now + self._wall_error

    def may_seem_since(self, then: float) -> float:
        """Return the time since then, plus what restarts added on the core's clock."""
        jumps = (self.skew - skew for until, skew in self._earlier_skews if until >= then)
        return self.clock.now - then + max((0.0, *jumps)) + ROUNDING

    def gained_between(self, start: float, end: float) -> float:
        """Return how far the core's clock jumped forward at the restarts in that time."""
        skews = [*self._earlier_skews, (inf, self.skew)]
        return sum(
            max(0.0, after - before)
            for (at, before), (_, after) in pairwise(skews)
            if start <= at <= end
        )

    def warm_rule(self, pool: PoolSpec) -> WarmRule:
        """Return the pool's warm rule at this moment of hostler's wall clock."""
        timetable = pool.warm.timetable
        return (timetable and timetable.rule_at(self.wall)[0]) or pool.warm.rule
