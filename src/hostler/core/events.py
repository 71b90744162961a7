"""Everything that the core can be told. `began` is when a read was sent, on the core's clock."""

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
    Sighting,
)
from hostler.core.spec import Labels, Spec


@dataclass(frozen=True, slots=True)
class Event:
    pass


@dataclass(frozen=True, slots=True)
class Failed(Event):
    """A call failed or timed out."""

    action: ForgeCall | ProviderCall
    fault: Fault


# From forges.


@dataclass(frozen=True, slots=True)
class JobsHinted(Event):
    """Pushed news, which may be late, doubled or out of order. With no jobs: read now."""

    forge: str
    jobs: tuple[JobReport, ...] = ()


@dataclass(frozen=True, slots=True)
class DemandCounted(Event):
    """How many jobs wait for a runner with these labels, from a forge that gives no list."""

    forge: str
    waiting: Mapping[Labels, int]
    jobs: tuple[JobReport, ...] = ()  # news that came with the count


@dataclass(frozen=True, slots=True)
class DemandRead(Event):
    forge: str
    began: float
    demand: Demand


@dataclass(frozen=True, slots=True)
class RunnersListed(Event):
    forge: str
    began: float
    runners: tuple[RunnerReport, ...]


@dataclass(frozen=True, slots=True)
class RunnerEvent(Event):
    runner: str


@dataclass(frozen=True, slots=True)
class RunnerRegistered(RunnerEvent):
    registration: Registration


@dataclass(frozen=True, slots=True)
class RunnerRead(RunnerEvent):
    began: float
    presence: Presence
    job: JobReport | None = None


@dataclass(frozen=True, slots=True)
class DoorAnswered(RunnerEvent):
    closed: bool  # false: the forge refused, because the runner is busy


@dataclass(frozen=True, slots=True)
class RunnerDeregistered(RunnerEvent):
    unused: bool  # it was still registered and had never had a job


@dataclass(frozen=True, slots=True)
class LossHandled(RunnerEvent):
    done: bool  # false: the forge does not allow it yet


# From providers.


@dataclass(frozen=True, slots=True)
class MachinesListed(Event):
    provider: str
    began: float
    sightings: tuple[Sighting, ...]


@dataclass(frozen=True, slots=True)
class MachineEvent(Event):
    machine: str


@dataclass(frozen=True, slots=True)
class MachineChanged(MachineEvent):
    """A provider's watch says that the machine is worth reading."""


@dataclass(frozen=True, slots=True)
class MachineCreated(MachineEvent):
    ref: str


@dataclass(frozen=True, slots=True)
class MachineRead(MachineEvent):
    began: float
    sighting: Sighting | None


@dataclass(frozen=True, slots=True)
class DeleteAccepted(MachineEvent):
    gone: bool  # false: it is on its way out


@dataclass(frozen=True, slots=True)
class MachineSuspended(MachineEvent):
    pass


@dataclass(frozen=True, slots=True)
class MachineResumed(MachineEvent):
    pass


# From guests.


@dataclass(frozen=True, slots=True)
class GuestEnrolled(MachineEvent):
    """A guest trades its boot token for a key of its own. A second key is `Refused`."""

    key_digest: str


@dataclass(frozen=True, slots=True)
class GuestSeen(MachineEvent):
    """A ready guest called: for the first time, or after a restart, a ping or `GuestLost`."""


@dataclass(frozen=True, slots=True)
class GuestLost(MachineEvent):
    """A guest has stopped calling."""


@dataclass(frozen=True, slots=True)
class GuestFailed(MachineEvent):
    """The machine could not be made ready."""

    detail: str


@dataclass(frozen=True, slots=True)
class RunnerReported(MachineEvent):
    """Sent on each change, and again after a restart."""

    runner: str
    had_job: bool = False
    exit_code: int | None = None  # set once it and all that it started have ended
    detail: str = ""  # its last output


@dataclass(frozen=True, slots=True)
class SlotCleared(MachineEvent):
    lease: str


# From callers and operators. These raise `Refused` or `NoCapacity`, and then change nothing.


@dataclass(frozen=True, slots=True)
class LeaseRequest(Event):
    pool: str
    key: str


@dataclass(frozen=True, slots=True)
class Reserve(LeaseRequest):
    ttl: float


@dataclass(frozen=True, slots=True)
class Unreserve(LeaseRequest):
    pass


@dataclass(frozen=True, slots=True)
class Acquire(LeaseRequest):
    """Wait for a slot, in the place that the key reserved or else at the back."""

    ttl: float
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Replace(LeaseRequest):
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Release(LeaseRequest):
    """Give up whatever the key has: a slot, a wait or a reservation."""


@dataclass(frozen=True, slots=True)
class Renew(LeaseRequest):
    pass


@dataclass(frozen=True, slots=True)
class Suspend(LeaseRequest):
    pass


@dataclass(frozen=True, slots=True)
class Resume(LeaseRequest):
    pass


@dataclass(frozen=True, slots=True)
class HealthReported(MachineEvent):
    pool: str
    healthy: bool


@dataclass(frozen=True, slots=True)
class RemoveMachine(MachineEvent):
    """Remove it once its jobs have ended or, with `force`, now."""

    force: bool = False


@dataclass(frozen=True, slots=True)
class SetPoolMode(Event):
    pool: str
    mode: Literal["active", "paused", "draining"]


# From the runtime.


@dataclass(frozen=True, slots=True)
class Noted(Event):
    """Something for the history, which changes nothing: evidence, or who asked for what."""

    kind: str
    message: str
    pool: str = ""
    machine: str = ""
    lease: str = ""
    runner: str = ""
    job: str = ""


@dataclass(frozen=True, slots=True)
class Reconfigured(Event):
    """Raises `ConfigError` if it drops a forge or provider that still has runners or machines."""

    spec: Spec


@dataclass(frozen=True, slots=True)
class ClockStepped(Event):
    """The core's clock is steady. Schedules follow the wall clock, which is `offset` ahead."""

    offset: float


@dataclass(frozen=True, slots=True)
class ShuttingDown(Event):
    """Start nothing more, and empty the pools that ask for it."""
