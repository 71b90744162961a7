"""The values that cross the adapters' ports: what adapters are asked about, and
what they answer.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from hostler.core.spec import Labels
from hostler.util.sharing import shared


class JobState(StrEnum):
    BLOCKED = "blocked"  # on `needs`, an approval or the like: not demand
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"


CANCELLED = ("cancelled", "canceled")  # as the forges spell that conclusion
FAILED = ("failure", "failed")


class Origin(StrEnum):
    """Whose code a job runs, as its forge says."""

    UNKNOWN = ""
    REPOSITORY = "repository"  # a push, a schedule or a dispatch
    PULL_REQUEST = "pull_request"  # or a merge request, or any event that may run a stranger's code


@dataclass(frozen=True, slots=True)
class JobReport:
    """What a forge says about one job."""

    id: str
    state: JobState
    # What a runner must offer, as the forge compares it. Any other rule of the forge's becomes a
    # label in brackets, such as "(untagged)", which `Forge.offer` gives to the pools that meet it.
    labels: Labels = frozenset()
    runner: str = ""  # the name of the runner that has or had it
    handle: str = ""  # where the forge can tie a runner to this job alone
    attempt: int = 0  # only where it rises before a re-run under the same id is queued
    repo: str = ""
    run: str = ""
    workflow: str = ""
    name: str = ""
    url: str = ""
    conclusion: str = ""
    counted: bool = False  # its demand arrives as a count, so this report is only history
    created_at: float | None = None  # Unix time, by the forge: it was not queued before this
    origin: Origin = Origin.UNKNOWN
    ran: tuple[float, float] | None = None  # once it is done: its start and end, in Unix time
    scheduled: bool = False  # the forge's own timer started its run

    def __post_init__(self) -> None:
        for name in ("labels", "repo", "run", "workflow", "name"):
            object.__setattr__(self, name, shared(getattr(self, name)))


class Presence(StrEnum):
    """A runner's status, as its forge shows it."""

    OFFLINE = "offline"
    IDLE = "idle"  # as far as the forge's flags go, which proves nothing
    BUSY = "busy"
    UNDELIVERED = "undelivered"  # the forge gave it a job, of which it has never reported a line
    GONE = "gone"  # no longer registered, but a job that it holds can still finish
    SPENT = "spent"  # the forge has ended any job that it held, and will give it no other


UNREGISTERED = (Presence.GONE, Presence.SPENT)


@dataclass(frozen=True, slots=True)
class RunnerReport:
    """What a forge says about one registration."""

    name: str
    presence: Presence
    ref: str = ""  # the forge's id for it
    repo: str = ""  # if it is registered with one repository of a wider scope
    # If the list has them, spelled as in `JobReport.labels`. Only other runners' are used.
    labels: Labels = field(default=frozenset(), compare=False)


@dataclass(frozen=True, slots=True)
class Demand:
    """One read of a forge's jobs. A job missing from an incomplete part is left as it was."""

    jobs: tuple[JobReport, ...] = ()
    queued_complete: bool = False  # every queued job in the scope is here
    running_complete: bool = False  # and every running one
    runners: tuple[RunnerReport, ...] = ()  # for forges whose jobs do not name their runner
    problem: str = ""  # why a part failed, if one did
    # Repositories that this read left out, as `JobReport.repo` spells them. Their jobs are left as
    # they were, and the two flags above speak of the rest of the scope.
    unread: tuple[str, ...] = ()
    # Jobs that wait for others of their run. Each is needed only once, while that run is new.
    blocked: tuple[JobReport, ...] = ()


@dataclass(frozen=True, slots=True)
class Registration:
    """What a forge returns for a new runner: its id there, and its credentials."""

    ref: str
    # Good for this one runner, and erased with it.
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class RunnerRef:
    """One of our runners, as its forge's adapter needs it."""

    name: str
    pool: str = ""  # empty for an orphan; may name a pool that has left the config
    ref: str = ""  # empty until registered, and for good when that reply was lost
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    handle: str = ""
    cause: str = ""  # why hostler ended or lost its job, in words for the job's own log
    closed: bool = False  # it has been cordoned
    repo: str = ""  # it is registered with this repository alone, and not with the whole scope
    # For a shape: the labels that it has in place of its pool's, as in `JobReport.labels`.
    labels: Labels = frozenset()
    shape_image: str = ""  # and the image that replaces its pool's, if the shape names one
    shape: str = ""  # as in `MachineRef`
    link: str = ""  # the URL of its job's page, if any, for `launch` to put in that job's log


class Power(StrEnum):
    """A machine's state, as its provider shows it."""

    STARTING = "starting"
    RUNNING = "running"
    SUSPENDED = "suspended"  # where the provider cannot tell it from STOPPED, it says STOPPED
    STOPPED = "stopped"
    DELETING = "deleting"
    NO_CAPACITY = "no_capacity"  # accepted, but there is nowhere to run it
    BROKEN = "broken"  # it will never run


class Shortage(StrEnum):
    """What a machine ran out of."""

    MEMORY = "memory"
    DISK = "disk"


class Usage(NamedTuple):
    """What one job used, as its machine measured it. Sizes are in bytes; None is not measured."""

    seconds: float = 0.0  # over which it was measured
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    disk: int | None = None
    oom_kills: int | None = None  # processes that the kernel killed for lack of memory
    memory_limit: int | None = None  # what it could have had
    cpu_limit: float | None = None


@dataclass(frozen=True, slots=True)
class Sighting:
    """What a provider says about one machine."""

    id: str
    power: Power
    ref: str = ""  # the provider's id for it
    detail: str = ""  # an exit code, or the cause of a failure
    doomed: bool = False  # the provider has given notice that it will take the machine back
    shortage: Shortage | None = None  # why it has stopped, where the provider knows
    final: bool = False  # it has halted, is still paid for, and no hostler will start it again
    exit_code: int | None = None  # of a machine that has stopped, where the provider has one
    # It waits for room that the provider may still add, so its boot has not begun. With NO_CAPACITY
    # it is given up only if the pool has room on another provider.
    unplaced: bool = False


@dataclass(frozen=True, slots=True)
class MachineRef:
    """One of our machines, as its provider's adapter needs it."""

    id: str
    pool: str = ""
    ref: str = ""  # empty when the create's reply was lost: find it by `id`
    shape: str = ""  # tells apart the machines of one pool that are not interchangeable


class FaultKind(StrEnum):
    """The five kinds of adapter error. Each has its own first backoff delay."""

    NO_CAPACITY = "no_capacity"
    THROTTLED = "throttled"
    MISCONFIGURED = "misconfigured"
    UNAVAILABLE = "unavailable"
    OUTCOME_UNKNOWN = "outcome_unknown"


@dataclass(frozen=True, slots=True)
class Fault:
    """An adapter's error, as data that the core can be told."""

    kind: FaultKind
    message: str
    retry_after: float = 0.0
