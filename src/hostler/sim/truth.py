"""What really is. The core never sees these, and all their times are the world's."""

from dataclasses import dataclass, field
from math import inf

from hostler.core.reports import JobReport, JobState, Presence, Sighting
from hostler.core.spec import Labels, PoolSpec


@dataclass(slots=True, eq=False)
class TrueJob:
    id: str
    name: str  # the same when it is run again
    forge: str
    labels: Labels
    duration: float
    repo: str
    state: JobState = JobState.BLOCKED
    since: float = 0.0
    conclusion: str = ""
    runner: "TrueRunner | None" = None
    withheld: bool = False  # listed as queued, but given to no runner
    hidden_until: float = -inf  # the forge shows no change before then
    shown: list[tuple[float, JobReport]] = field(default_factory=list)
    told_at: float = inf  # since when the core has had good word that it is queued
    last_hooked: JobState | None = None  # by a webhook that was true when it arrived
    misreported: bool = False  # some news of it was false by the time it arrived
    courted_since: float = inf  # since when a runner of ours has always been there for it


@dataclass(slots=True, eq=False)
class TrueRunner:
    """A registration, and the program that uses it."""

    name: str
    forge: str
    pool: PoolSpec
    labels: Labels
    handle: str
    repo: str = ""  # it is registered with that one alone
    ref: str = ""
    registered: bool = False
    door_closed: bool = False
    contacted: bool = False
    job: TrueJob | None = None  # from the moment that the forge chooses it
    stale: tuple[float, float, Presence] = (inf, inf, Presence.IDLE)  # from, until, what shows

    machine: "TrueMachine | None" = None
    slot: int = 0
    launched_at: float = inf  # when we first asked for it to run
    alive: bool = False
    had_job: bool = False  # as its guest sees it
    unreached: bool = False  # the answer that gave it its job was lost
    notice: str = ""  # why its job is about to end
    exit_code: int | None = None

    # What the core has been told.
    known_used: bool = False
    idle_readings: list[float] = field(default_factory=list)  # unbroken, by when they began
    wanted_at: float = -inf  # as warm capacity
    dismissed: bool = False  # we have begun to remove it
    shown_online_at: float = inf  # when the core was first told so
    shown_busy: bool = False  # so it is no longer warm capacity
    reported_lost: bool = False  # we have asked for its job to be failed

    @property
    def running_job(self) -> TrueJob | None:
        job = None if self.unreached else self.job
        if job and self.alive and job.state is JobState.RUNNING and job.runner is self:
            return job
        return None


@dataclass(slots=True, eq=False)
class TrueMachine:
    """Everything for which a create was committed, whether or not it came to exist."""

    id: str
    provider: str
    pool: PoolSpec  # as it was when the machine was made
    decided_at: float
    ordered_at: float
    price: float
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
    powered_at: float = inf  # since when it has run without a break

    key: str = ""
    ready: bool = False
    cut_off: bool = False  # from hostler, though not from the forge
    runners: dict[int, TrueRunner] = field(default_factory=dict)  # the last in each slot
    tenants: dict[int, str] = field(default_factory=dict)  # callers' leases, until cleared
    directories: dict[int, str] = field(default_factory=dict)  # where each of those works
    uses: int = 0
    tenant: str = ""  # the first that it served

    # What the core has done or been told.
    blemished: bool = False  # a fault or an operator has given cause to be rid of it
    forced: bool = False
    dismissed: bool = False  # its delete was committed
    call_failed: bool = False  # so it may be here for long yet
    parked: bool = False  # from the decision to suspend it until it is ready again
    kept: bool = False  # failed, and held for a look
    written_off_at: float = inf  # from then on the core has no cause to count it
    known_bad: str = ""
    known_lost: bool = False
    health_failures: int = 0
    leases: dict[str, int] = field(default_factory=dict)  # slots by lease
    landings: int = 0
    idle_since: float = inf

    @property
    def sighting(self) -> Sighting | None:
        return self.shown[-1][1] if self.shown else None

    @property
    def reachable(self) -> bool:
        return self.running and self.ready and not self.cut_off
