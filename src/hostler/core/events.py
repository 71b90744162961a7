"""Everything that the core can be told.

An event's `began` is when its read was sent, on the core's clock. The core uses it so that a slow
answer never overrides newer evidence.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hostler.core.actions import ForgeCall, ProviderCall
from hostler.core.reports import (
    Demand,
    Fault,
    JobReport,
    Presence,
    Registration,
    RunnerReport,
    Shortage,
    Sighting,
    Usage,
)
from hostler.core.sizes import Size
from hostler.core.spec import Labels, Spec


@dataclass(slots=True)
class Event:
    pass


@dataclass(slots=True)
class Failed(Event):
    """A call failed or timed out."""

    action: ForgeCall | ProviderCall
    fault: Fault


# From forges.


@dataclass(slots=True)
class JobsHinted(Event):
    """A webhook notification, which may be late, repeated or out of order.

    With no jobs, it asks for a poll at once.
    """

    forge: str
    jobs: tuple[JobReport, ...] = ()


@dataclass(slots=True)
class DemandCounted(Event):
    """How many jobs wait for each set of labels, from a forge that gives no list."""

    forge: str
    waiting: Mapping[Labels, int]
    jobs: tuple[JobReport, ...] = ()  # reports that came with the count


@dataclass(slots=True)
class JobsRead(Event):
    """Some jobs of a long poll, sent ahead of its `DemandRead` so that no one step is long."""

    forge: str
    began: float
    jobs: tuple[JobReport, ...]


@dataclass(slots=True)
class DemandRead(Event):
    """The result of a poll for jobs."""

    forge: str
    began: float
    demand: Demand


@dataclass(slots=True)
class RunnersListed(Event):
    forge: str
    began: float
    runners: tuple[RunnerReport, ...]


@dataclass(slots=True)
class RunnerEvent(Event):
    runner: str


@dataclass(slots=True)
class RunnerRegistered(RunnerEvent):
    registration: Registration


@dataclass(slots=True)
class RunnerRead(RunnerEvent):
    began: float
    presence: Presence
    job: JobReport | None = None


@dataclass(slots=True)
class CordonAnswered(RunnerEvent):
    closed: bool  # false: the forge refused, because the runner is busy


@dataclass(slots=True)
class RunnerDeregistered(RunnerEvent):
    unused: bool  # it was still registered and had never had a job


@dataclass(slots=True)
class LossHandled(RunnerEvent):
    done: bool  # false: the forge does not allow it yet
    refusal: str = ""  # why it never will


# From providers.


@dataclass(slots=True)
class MachinesListed(Event):
    provider: str
    began: float
    sightings: tuple[Sighting, ...]


@dataclass(slots=True)
class MachineEvent(Event):
    machine: str


@dataclass(slots=True)
class MachineChanged(MachineEvent):
    """A provider's watch has seen the machine change, so the core reads it by id."""


@dataclass(slots=True)
class MachineCreated(MachineEvent):
    ref: str
    size: Size | None = None


@dataclass(slots=True)
class MachineRead(MachineEvent):
    """The result of a read by id. `sighting` is None if the provider has no such machine."""

    began: float
    sighting: Sighting | None


@dataclass(slots=True)
class DeleteAccepted(MachineEvent):
    gone: bool  # false: it is on its way out


@dataclass(slots=True)
class MachineSuspended(MachineEvent):
    pass


@dataclass(slots=True)
class MachineResumed(MachineEvent):
    pass


# From guests.


@dataclass(slots=True)
class GuestEnrolled(MachineEvent):
    """A guest trades its boot token for a key of its own. A second key is `Refused`."""

    key_digest: str


@dataclass(slots=True)
class GuestSeen(MachineEvent):
    """A ready guest has connected: for the first time, or after a restart, a ping or a loss."""


@dataclass(slots=True)
class GuestLost(MachineEvent):
    """A guest has stopped polling."""


@dataclass(slots=True)
class GuestFailed(MachineEvent):
    """The machine's bootstrap script or ready command has failed."""

    detail: str


@dataclass(slots=True)
class RunnerReported(MachineEvent):
    """A guest's report on one runner. It is sent on each change, and after a restart."""

    runner: str
    had_job: bool = False
    exit_code: int | None = None  # set once it and all that it started have ended
    detail: str = ""  # its last output
    shortage: Shortage | None = None  # what the guest found after a bad exit
    usage: Usage | None = None  # comes with the exit


@dataclass(slots=True)
class ConsoleRead(MachineEvent):
    """A machine with no guest has halted, and its console says how its runner ended."""

    exit_code: int
    shortage: Shortage | None = None
    usage: Usage | None = None


@dataclass(slots=True)
class SlotCleared(MachineEvent):
    lease: str


# From callers and operators. These raise `Refused` or `NoCapacity`, and then change nothing.


@dataclass(slots=True)
class LeaseRequest(Event):
    pool: str
    key: str


@dataclass(slots=True)
class Reserve(LeaseRequest):
    """Hold capacity for a key, without creating a machine for it yet."""

    ttl: float
    shape: str = ""  # a label, with or without its base


@dataclass(slots=True)
class Unreserve(LeaseRequest):
    pass


@dataclass(slots=True)
class Acquire(LeaseRequest):
    """Wait for a slot, in the position that the key reserved or else at the back."""

    ttl: float
    timeout: float | None = None
    shape: str = ""


@dataclass(slots=True)
class Replace(LeaseRequest):
    """Give up the key's slot, and wait for another without losing its position."""

    timeout: float | None = None


@dataclass(slots=True)
class Release(LeaseRequest):
    """Give up whatever the key has: a slot, a wait or a reservation."""


@dataclass(slots=True)
class Renew(LeaseRequest):
    pass


@dataclass(slots=True)
class Suspend(LeaseRequest):
    pass


@dataclass(slots=True)
class Resume(LeaseRequest):
    pass


@dataclass(slots=True)
class HealthReported(MachineEvent):
    pool: str
    healthy: bool


@dataclass(slots=True)
class RemoveMachine(MachineEvent):
    """Remove a machine once its jobs have ended or, with `force`, now."""

    force: bool = False


@dataclass(slots=True)
class SetPoolMode(Event):
    pool: str
    mode: Literal["active", "paused", "draining"]


# From the runtime.


@dataclass(slots=True)
class Noted(Event):
    """A line for the history, such as who asked for what. It changes nothing else."""

    kind: str
    message: str
    pool: str = ""
    machine: str = ""
    lease: str = ""
    runner: str = ""
    job: str = ""


@dataclass(slots=True)
class Reconfigured(Event):
    """A new config. It raises `ConfigError` if it would abandon live machines or runners."""

    spec: Spec


@dataclass(slots=True)
class ClockStepped(Event):
    """The wall clock is now `offset` ahead of the core's steady one. Schedules follow it."""

    offset: float


@dataclass(slots=True)
class Interrupted(Event):
    """hostler has been unresponsive until now, so callers may have been unable to renew."""


@dataclass(slots=True)
class ShuttingDown(Event):
    """Start nothing more, and empty the pools that have `delete_on_shutdown`."""
