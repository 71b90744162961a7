"""The records that the core keeps.

A field made with `volatile` is forgotten at a restart, and every other field is stored. A record's
`live` turns false when the core drops it, and the store then keeps it as history only.
"""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hostler.core.model.problem_keys import ProblemKey
from hostler.core.model.reasons import NO_MESSAGE, Message
from hostler.core.reports import (
    JobReport,
    JobState,
    MachineRef,
    Origin,
    Power,
    Presence,
    RunnerRef,
    Usage,
)
from hostler.core.shapes import subpool_name
from hostler.core.sizes import GB, Size
from hostler.core.spec import Labels

if TYPE_CHECKING:
    from hostler.core.model.state import Queue, Quota

T = TypeVar("T")
NEVER = -inf


def volatile(default: T) -> T:
    """Declare a field that is not stored."""
    return field(default=default, repr=False, metadata={"volatile": True})


def stored_as(key: str, default: T) -> T:
    """Declare a field that the store keeps under another name."""
    return field(default=default, metadata={"stored_as": key})


def tenant_name(forge: str = "", repo: str = "") -> str:
    """Return the name of a tenant: one repository, or all lease API callers together.

    A machine that is used more than once can be dedicated to the first tenant that uses it.
    """
    return f"{forge}/{repo}"


CALLERS = tenant_name()


class MachineState(StrEnum):
    CREATING = "creating"
    BOOTING = "booting"
    READY = "ready"
    SUSPENDING = "suspending"
    SUSPENDED = "suspended"
    RESUMING = "resuming"
    DRAINING = "draining"
    DELETING = "deleting"
    GONE = "gone"


ON_THE_WAY = (MachineState.CREATING, MachineState.BOOTING, MachineState.RESUMING)
PARKED = (MachineState.SUSPENDING, MachineState.SUSPENDED)
ASLEEP = (MachineState.SUSPENDING, MachineState.SUSPENDED, MachineState.RESUMING)
LEAVING = (MachineState.DRAINING, MachineState.DELETING, MachineState.GONE)


class LeaseState(StrEnum):
    RESERVED = "reserved"
    WAITING = "waiting"
    HELD = "held"
    SUSPENDED = "suspended"
    RELEASING = "releasing"
    ENDED = "ended"


class RunnerState(StrEnum):
    REGISTERING = "registering"
    STARTING = "starting"
    LISTENING = "listening"
    RETIRING = "retiring"
    WORKING = "working"
    FINISHED = "finished"


class Retirement(StrEnum):
    """How far a runner has come from taking jobs to being stopped."""

    OPEN = "open"  # the forge may still give it a job
    CORDONED = "cordoned"
    STOPPING = "stopping"
    # The forge dropped it before any cordon, as it does after a job. So its slot counts as used.
    VANISHED = "vanished"
    STOPPING_VANISHED = "stopping_vanished"


VANISHED_PHASES = (Retirement.VANISHED, Retirement.STOPPING_VANISHED)


class Cleanup(StrEnum):
    """What is left to do at the forge for a finished runner, in order."""

    AWAIT_END = "await_end"  # it ended in order: the forge's next reports should confirm that
    VERIFY = "verify"  # it ended badly: learn whether a job was left behind
    FAIL_JOB = "fail_job"
    DEREGISTER = "deregister"
    RERUN = "rerun"
    DONE = "done"


class Ending(StrEnum):
    """Why a caller's lease ended."""

    RELEASED = "released"
    TIMED_OUT = "timed_out"
    EXPIRED = "expired"  # not renewed, or held past `max_job_time`
    LOST = "lost"  # its machine or pool went away


class Contribution(NamedTuple):
    """What one machine adds to its pool's and its provider's counts."""

    supply: int = 0
    rank: int = -1  # how many slots are taken, if it could take a lease now
    idle: bool = False
    parked: bool = False
    resumable: int = 0
    leaving: bool = False
    cost: float = 0.0
    kept: bool = False
    dedicated: int = 0  # free slots for one tenant
    tenant: str = ""  # that one, while there are any
    fallback: bool = False
    unanswered: bool = False  # its create is under way
    uncertain: bool = False  # that has had an unknown outcome
    rebuilt: bool = False  # it is supply that nobody asked for, and has not been used


class Category(Enum):
    """Which of the state's indexes holds a lease or a runner."""

    PENDING_ADMISSION = auto()
    RESERVED = auto()
    WAITING = auto()
    ON_MACHINE = auto()
    WANTED = auto()
    SPARE = auto()
    PINNED = auto()
    WORKING = auto()
    FLAGGED_BUSY = auto()


UNCOUNTED = Contribution()  # known by identity: the machine is in no count yet


class InPool:
    """A record that belongs to a pool and, if it has a shape, to one of that pool's subpools."""

    __slots__ = ()
    pool: str
    shape: str  # the subpool's key; see `accounting/subpools.py`

    @property
    def subpool(self) -> str:
        return subpool_name(self.pool, self.shape) if self.shape else self.pool


@dataclass(slots=True, eq=False)
class Machine(InPool):
    """A machine that hostler has decided to create, until its provider no longer has it."""

    id: str
    pool: str  # empty for an orphan that is being deleted
    provider: str
    state: MachineState
    since: float
    reason: Message
    created_at: float
    slots: int = 1
    max_uses: int = 1
    calls_home: bool = True
    template: str = ""
    price: float = 0.0
    ref: str = ""
    sent_at: float | None = None  # when its create was sent
    confirmed_at: float | None = stored_as("landed_at", None)  # when we first knew that it exists
    ready_at: float | None = None
    resumed_at: float | None = None
    idle_since: float = 0.0
    uses: int = 0
    health_failures: int = 0
    key_digest: str = ""
    delete_accepted_at: float | None = None
    observed: bool = stored_as("sighted", False)  # a later 404 is then no lag
    failed: bool = False  # it, or a runner on it, came to a bad end
    kept_until: float | None = None  # for inspection; None until that is decided
    unknown_runners: tuple[str, ...] = stored_as("strays", ())  # after a restore from a backup
    doomed: bool = False  # the provider has given notice that it will take it back
    dedicated_to: str = ""  # a `tenant_name`; no other may use it
    guard: str = ""  # its source's, when it was made
    fallback: bool = False  # of an earlier config, and kept until the new one works; see `drift`
    exit_code: int | None = None  # as its provider gave it when it stopped
    paid_since: float | None = None  # if it is rebuilt: when its server's first create was sent
    rebuilt_as: str = ""  # the machine that its server has become
    shape: str = ""
    size: Size | None = None  # the most that it can be, until its provider has said
    judged_by: str = ""  # a runner that has ended: the machine has failed if its job has
    billing_period: float = 0.0  # its provider's, at its last move

    only_runner: "Runner | None" = volatile(None)  # if agentless; the console may outlast it
    calling: bool = volatile(False)  # one provider call at a time
    call_failures: int = volatile(0)
    throttled_until: float = volatile(NEVER)  # while leases were parked on it
    unplaced_at: float = volatile(NEVER)  # when it was last seen to wait for room
    next_call_at: float = volatile(NEVER)
    called_at: float = volatile(NEVER)
    needs_refresh: bool = volatile(False)  # it is to be read by id
    power: Power | None = volatile(None)
    uncertain: bool = volatile(False)  # its create has an unknown outcome
    uncertain_since: float = volatile(NEVER)
    resume_accepted: bool = volatile(False)
    connected: bool = volatile(False)  # its guest is in touch
    connected_at: float = volatile(NEVER)  # when its guest last connected anew
    disconnected_since: float = volatile(NEVER)
    silent: bool = volatile(False)  # out of touch for too long to count on
    observed_at: float = volatile(NEVER)  # when the last read that showed it began
    denied_at: float | None = volatile(None)  # since when reads deny it; see `missing_machines`
    ping_due: bool = volatile(False)
    contribution: Contribution = volatile(UNCOUNTED)

    @property
    def live(self) -> bool:
        return self.state is not MachineState.GONE

    @property
    def halted_in_order(self) -> bool:
        """Whether its guest has halted it with no error, as one does that hostler has left."""
        was_left = self.ready_at is not None and self.connected_at == NEVER
        return self.calls_home and self.exit_code == 0 and was_left

    def as_ref(self) -> MachineRef:
        return MachineRef(self.id, self.pool, self.ref, self.shape)

    def paid_ahead(self, now: float, period: float) -> float:
        """Return the seconds that are paid for in vain if the machine is gone at `now`."""
        if not period or self.confirmed_at is None or self.rebuilt_as:
            return 0.0
        return -(now - (self.paid_since or self.confirmed_at)) % period


@dataclass(slots=True, eq=False)
class Lease(InPool):
    """A claim on one slot, for a runner or for a caller of the lease API."""

    id: str
    pool: str
    state: LeaseState
    since: float
    reason: Message
    created_at: float
    sequence: int = field(metadata={"stored_as": "place"})  # lower goes first
    forge: str = ""  # set when it is for a runner
    key: str = ""  # set while a caller owns it
    admitted: bool = True  # false: a caller still waits for the pool to have headroom
    machine: str = ""
    slot: int = 0
    avoid: str = ""  # the machine that `replace` gave up
    tenancy: str = ""  # a new name for each slot after its first
    ttl: float = 0.0
    asked_at: float = 0.0  # when its caller began to wait
    timeout: float = 0.0
    confirmed: bool = True  # false: held, but the machine has yet to answer
    waking: bool = False  # suspended, and its caller wants it back
    outcome: Ending = Ending.RELEASED  # how it will end, while its slot is being cleared
    ending: Ending | None = None  # LOST may be set while it lives, and keeps its position
    repo: str = ""  # the one repository that its runner will serve, in a fenced pool
    shape: str = ""

    renewed_at: float = volatile(NEVER)
    answered: bool = volatile(False)  # its heartbeat
    command_sent: bool = volatile(False)
    category: Category | None = volatile(None)

    @property
    def live(self) -> bool:
        return self.state is not LeaseState.ENDED

    @property
    def tenant(self) -> str:
        return tenant_name(self.forge, self.repo)

    @property
    def directory(self) -> str:
        """The name under which the guest keeps this lease's files and commands."""
        return self.tenancy or self.id

    @property
    def granted(self) -> bool:
        """Whether its caller may use the slot."""
        return self.state is LeaseState.HELD and self.confirmed and self.ending is None


@dataclass(slots=True, eq=False)
class Runner(InPool):
    """A one-job runner, from its registration until it is cleaned up at its forge."""

    id: str  # also its name at the forge
    forge: str
    pool: str
    state: RunnerState
    since: float
    reason: Message
    created_at: float
    lease: str = ""
    machine: str = ""
    offer: Labels = frozenset()
    calls_home: bool = True
    # Kept here so that they outlive the pool's entry in the config.
    max_job_time: float = 0.0
    agentless_confirmation: float = stored_as("blind_confirmation", 0.0)
    ref: str = ""
    credentials: dict[str, str] = field(default_factory=dict, repr=False)
    pin: str = ""  # the one job that it can take
    handle: str = ""
    job: str = ""
    working_at: float | None = None
    uncounted: float = 0.0  # time across restarts, when the clock cannot be trusted
    retirement: Retirement = Retirement.OPEN
    cordoned_at: float | None = stored_as("door_closed_at", None)
    cordoned_early: bool = stored_as("closed_early", False)  # while offline; a start may undo it
    was_busy: bool = False  # the forge has said so, though nothing names a job
    spent_at: float | None = None  # when we learned that the forge has ended its job
    stop_sent_at: float | None = None
    cleanup: Cleanup | None = None
    lost: bool = False  # its machine died under its job
    lost_job: dict[str, Any] = field(default_factory=dict)  # outlives that job's own record
    may_have_failed: bool = stored_as("suspected", False)  # it ended with no sign of a job
    exit_code: int | None = None
    cause: Message = NO_MESSAGE  # for the log of a job that it leaves unfinished
    stop_reason: Message = NO_MESSAGE  # set once hostler has begun to end its job; see `job_stops`
    stopping_since: float = 0.0
    deleted_by_cordon: bool = stored_as("cordoned", False)  # asked for, and not refused
    repo: str = ""  # it is registered with this repository alone; see `fences`
    own_timeout: bool = False  # its job may pass `max_job_time` while the forge still runs it
    provider: str = ""  # its machine's
    superseded: bool = False  # the forge has given its job's id to another runner
    claim_settled: bool = False  # the job that it took has left the queue; see `claims`
    shape: str = ""
    size: Size | None = None  # its machine's
    shape_image: str = ""
    outgrown: bool = False  # its job is to be run again with more memory
    price: float = 0.0  # of its slot
    usage: Usage | None = None  # of its job
    out_of_memory: bool = False  # the kernel killed a step, the runner or the machine for memory

    calling: bool = volatile(False)  # one forge call at a time
    call_failures: int = volatile(0)
    next_call_at: float = volatile(NEVER)
    command_sent: bool = volatile(False)  # to its guest, for its present state
    needs_refresh: bool = volatile(False)  # it is to be read by id
    presence: Presence | None = volatile(None)
    presence_at: float = volatile(NEVER)  # when the read behind `presence` began
    read_at: float = volatile(NEVER)  # the same, for the last read by id
    window_broken_at: float = volatile(NEVER)  # its last busy reading or failed read
    spare_since: float | None = volatile(None)  # no job or warm target wants it
    idle_since: float | None = volatile(None)  # the start of its unbroken not-busy readings
    confirmed_idle: bool = volatile(False)  # by a whole window of them, before any cordon
    online_at: float = volatile(inf)  # when the forge first showed it so
    delivered: bool = volatile(False)  # its guest has reported a job
    stop_tried: bool = volatile(False)  # its guest has been told to stop it, unless it has one
    undelivered_at: float = volatile(NEVER)  # when the last read began that said so
    in_rerun: bool = volatile(False)  # a request to run its lost job again is under way
    cordon_attempts: int = volatile(0)  # to close it during its job
    notified: bool = volatile(False)  # its guest has been sent a notice
    category: Category | None = volatile(None)

    @property
    def live(self) -> bool:
        return self.cleanup is not Cleanup.DONE

    @property
    def is_stopping(self) -> bool:
        """Whether its job is over or is being ended, so that only its exit is awaited."""
        over = self.spent_at is not None or bool(self.stop_reason)
        return over and self.state is not RunnerState.FINISHED

    @property
    def memory_limit(self) -> int | None:
        """The bytes that its job could have had: as measured, or else by its machine's size."""
        stated = round(self.size.ram * GB) if self.size else None
        return (self.usage and self.usage.memory_limit) or stated or None

    def as_ref(self) -> RunnerRef:
        closed = self.retirement is not Retirement.OPEN
        known = self.id, self.pool, self.ref, self.credentials, self.handle, self.cause, closed
        labels = self.offer if self.shape else frozenset()
        return RunnerRef(*known, self.repo, labels, self.shape_image, self.shape)


@dataclass(slots=True, eq=False)
class Job:
    """A job that a forge has shown, whether or not any pool fits it."""

    id: str  # "<forge>/<the forge's id>"
    forge: str
    ref: str
    state: JobState
    since: float
    created_at: float  # when we first saw it
    labels: Labels = frozenset()
    sequence: int = stored_as("place", 0)
    queued_at: float | None = None
    started_at: float | None = None
    runner: str = ""
    handle: str = ""
    attempt: int = 0
    repo: str = ""
    run: str = ""
    workflow: str = ""
    name: str = ""
    url: str = ""
    conclusion: str = ""
    counted: bool = False  # its demand arrives as a count
    anonymous: bool = False  # it stands for one of such a count
    missed_assignments: int = stored_as("strikes", 0)  # by runners that listened for it
    held_until: float | None = None  # not demand until then
    live: bool = True
    ready_at: float | None = None  # the earliest that it can have been queued
    duplicate_of: str = ""  # another forge's record of the same job, which is the one that counts
    former_runner: str = ""  # had it before its id was queued again
    tried_in: tuple[str, ...] = ()  # pools whose runners were not given it; see `unassigned_jobs`
    origin: Origin = Origin.UNKNOWN
    ran: tuple[float, float] | None = None  # its start and end, by the forge's clock
    scheduled: bool = False

    seen_at: float = volatile(NEVER)  # when the newest evidence was gathered
    listed_at: float = volatile(NEVER)  # when the last read that showed it began
    checked_at: float = volatile(NEVER)  # when we last asked for it by id
    provisional: bool = volatile(False)  # only a webhook says so
    needs_refresh: bool = volatile(False)  # the next read is to ask about it
    # Since when reads have not shown it as running, though a runner of ours has it.
    disputed_at: float | None = volatile(None)
    refusal: Message = volatile(NO_MESSAGE)  # why a list or a cap keeps it from being demand
    quotas: "tuple[Quota, ...]" = volatile(())  # those that it counts against
    blocked_by: "Quota | None" = volatile(None)  # the quota that it waits at
    queue: "Queue | None" = volatile(None)  # set while it is demand
    ram: float = volatile(0.0)  # the GB that it is known to need; see `memory_floors`

    @property
    def read_at(self) -> float:
        """When a poll or a read by id last confirmed its state. A webhook does not count."""
        return NEVER if self.provisional else self.seen_at

    @property
    def waits_since(self) -> float:
        """Its turn at a shared cap. After a missed assignment it goes to the back."""
        return self.since if self.missed_assignments or self.queued_at is None else self.queued_at

    def as_report(self) -> JobReport:
        return JobReport(
            self.ref, self.state, self.labels, self.runner, self.handle, self.attempt,
            self.repo, self.run, self.workflow, self.name, self.url, self.conclusion, self.counted,
            origin=self.origin, scheduled=self.scheduled,
        )  # fmt: skip


@dataclass(slots=True, eq=False)
class Problem:
    """Something that an operator should know. One that counts failures is also a backoff."""

    id: ProblemKey
    message: Message
    since: float
    failures: int = 0
    failed_at: float = 0.0
    until: float = 0.0
    live: bool = True
    fault: str = ""  # the kind of its latest failure, where an adapter named one
    latest_at: float = 0.0  # its latest failure, even one that counted as one with an earlier


@dataclass(slots=True, eq=False)
class Memo:
    """A small named value that must survive restarts. `value` is plain JSON data."""

    id: str
    value: Any
    live: bool = True


Record = Machine | Lease | Runner | Job | Problem | Memo


@dataclass(slots=True)  # not frozen, which would triple the cost of making one
class Decision:
    """Something that was decided or learned, with its reason and the records that it concerns."""

    at: float
    kind: str  # a few stable words, such as "machine.creating"
    message: Message
    pool: str = ""
    machine: str = ""
    lease: str = ""
    runner: str = ""
    job: str = ""
    warning: bool = False
