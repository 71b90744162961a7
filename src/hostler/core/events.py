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
    Shortage,
    Sighting,
)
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
    """Pushed news, which may be late, doubled or out of order. With no jobs: read now."""

    forge: str
    jobs: tuple[JobReport, ...] = ()


@dataclass(slots=True)
class DemandCounted(Event):
    """How many jobs wait for a runner with these labels, from a forge that gives no list."""

    forge: str
    waiting: Mapping[Labels, int]
    jobs: tuple[JobReport, ...] = ()  # news that came with the count


@dataclass(slots=True)
class JobsRead(Event):
    """Jobs of a long read, sent ahead of its `DemandRead` so that no one step is long."""

    forge: str
    began: float
    jobs: tuple[JobReport, ...]


@dataclass(slots=True)
class DemandRead(Event):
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
    """A provider's watch says that the machine is worth reading."""


@dataclass(slots=True)
class MachineCreated(MachineEvent):
    ref: str


@dataclass(slots=True)
class MachineRead(MachineEvent):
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
    """A ready guest called: for the first time, or after a restart, a ping or `GuestLost`."""


@dataclass(slots=True)
class GuestLost(MachineEvent):
    """A guest has stopped calling."""


@dataclass(slots=True)
class GuestFailed(MachineEvent):
    """The machine could not be made ready."""

    detail: str


@dataclass(slots=True)
class RunnerReported(MachineEvent):
    """Sent on each change, and again after a restart."""

    runner: str
    had_job: bool = False
    exit_code: int | None = None  # set once it and all that it started have ended
    detail: str = ""  # its last output
    shortage: Shortage | None = None  # what the guest found after a bad exit


@dataclass(slots=True)
class ConsoleRead(MachineEvent):
    """A machine that cannot call home has halted, and its console says that its runner failed."""

    exit_code: int
    shortage: Shortage | None = None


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
    ttl: float


@dataclass(slots=True)
class Unreserve(LeaseRequest):
    pass


@dataclass(slots=True)
class Acquire(LeaseRequest):
    """Wait for a slot, in the place that the key reserved or else at the back."""

    ttl: float
    timeout: float | None = None


@dataclass(slots=True)
class Replace(LeaseRequest):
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
    """Remove it once its jobs have ended or, with `force`, now."""

    force: bool = False


@dataclass(slots=True)
class SetPoolMode(Event):
    pool: str
    mode: Literal["active", "paused", "draining"]


# From the runtime.


@dataclass(slots=True)
class Noted(Event):
    """Something for the history, which changes nothing: evidence, or who asked for what."""

    kind: str
    message: str
    pool: str = ""
    machine: str = ""
    lease: str = ""
    runner: str = ""
    job: str = ""


@dataclass(slots=True)
class Reconfigured(Event):
    """Raises `ConfigError` if it drops a forge or provider that still has runners or machines."""

    spec: Spec


@dataclass(slots=True)
class ClockStepped(Event):
    """The core's clock is steady. Schedules follow the wall clock, which is `offset` ahead."""

    offset: float


@dataclass(slots=True)
class Interrupted(Event):
    """Until now, callers may have been unable to renew their leases."""


@dataclass(slots=True)
class ShuttingDown(Event):
    """Start nothing more, and empty the pools that ask for it."""
