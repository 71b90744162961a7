"""The answers that `why` gives. The names here are those of the API's JSON."""

from dataclasses import dataclass, field
from enum import StrEnum

MAX_SUBJECT = 600  # even if each character is four escaped bytes, it fits in a request line
MIN_ID_SUFFIX = 4  # of a machine's id, where it stands for the whole


class Cause(StrEnum):
    """The answer in one stable word. docs/reference/why.md says what each means."""

    # The job is not demand.
    UNSEEN = "unseen"
    BLOCKED = "blocked"
    NO_POOL = "no_pool"
    SHAPE_REFUSED = "shape_refused"
    DENIED = "denied"
    # A limit that someone set.
    PAUSED = "paused"
    POOL_CAP = "pool_cap"
    PROVIDER_CAP = "provider_cap"
    FORGE_CAP = "forge_cap"
    SHARE_CAP = "share_cap"
    BUDGET = "budget"
    RATE_LIMIT = "rate_limit"
    # Something fails.
    FORGE_REFUSES = "forge_refuses"
    FORGE_UNREACHABLE = "forge_unreachable"
    NO_CAPACITY = "no_capacity"
    CREATE_FAILS = "create_fails"
    NEVER_CALLED_HOME = "never_called_home"
    SETUP_FAILS = "setup_fails"
    MACHINE_FAILS = "machine_fails"
    RUNNER_FAILS = "runner_fails"
    NOT_GIVEN = "not_given"
    STATE_UNWRITABLE = "state_unwritable"
    STALLED = "stalled"
    # The parts of an ordinary wait.
    NOTICING = "noticing"
    DOWNTIME = "downtime"
    ROOM = "room"
    BOOTING = "booting"
    RUNNER_START = "runner_start"
    # Nothing waits.
    ELSEWHERE = "elsewhere"
    ENDED = "ended"
    CANCELLED = "cancelled"
    FAILED = "failed"
    STOPPED = "stopped"
    LOST = "lost"
    OUT_OF_MEMORY = "out_of_memory"
    BUSY = "busy"
    RESERVED = "reserved"
    WARM = "warm"
    IDLE = "idle"
    SUSPENDED = "suspended"
    KEPT = "kept"
    DRAINING = "draining"
    DELETE_FAILS = "delete_fails"
    REMOVED = "removed"


@dataclass(frozen=True, slots=True)
class Finding:
    """A cause in words, with what the operator can do about it."""

    cause: Cause
    summary: str
    advice: str = ""
    failing_pool: str = ""  # its last failed machine has the evidence
    failing_since: float = 0.0


@dataclass(frozen=True, slots=True)
class Wait:
    """The parts of a wait, in seconds.

    `noticing` is an upper bound, and null where nothing bounds it.
    """

    noticing: float | None
    room: float
    booting: float
    runner_start: float
    total: float


@dataclass(frozen=True, slots=True)
class Holder:
    """A job or a caller's lease that had a slot under the cap at which another waited."""

    job: str  # empty for a lease, and for a job that its forge has not named
    lease: str  # a caller's key
    repo: str
    name: str  # as in `Answer`
    pool: str
    machine: str
    seconds: float  # of that wait


@dataclass(frozen=True, slots=True)
class Used:
    """What a job used. Sizes are in bytes, and null is not measured."""

    seconds: float
    cpu_seconds: float | None
    peak_memory: int | None
    disk: int | None
    oom_kills: int | None
    memory_limit: int | None
    cpu_limit: float | None
    summary: str


@dataclass(frozen=True, slots=True)
class Entry:
    """A recorded decision, as a line of an answer's timeline."""

    at: float
    kind: str
    message: str
    warning: bool
    pool: str
    machine: str
    lease: str
    runner: str
    job: str


@dataclass(slots=True)
class Answer:
    kind: str  # job, lease, machine or pool
    id: str
    state: str
    cause: Cause
    summary: str
    advice: str = ""
    name: str = ""  # a job's repository, workflow and name, or a lease's key
    url: str = ""
    pool: str = ""
    machine: str = ""
    wait: Wait | None = None
    room_cause: Cause = Cause.ROOM  # what the wait's `room` was mostly spent on
    downtime: float = 0.0  # the seconds of the wait in which hostler was not running
    outcome: str = ""  # of a job that is over; see `outcomes.py`
    held_by: list[Holder] = field(default_factory=list)
    usage: Used | None = None
    console_of: str = ""  # the machine that `console` comes from
    console: list[str] = field(default_factory=list)
    timeline: list[Entry] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # further jobs that the question matches
