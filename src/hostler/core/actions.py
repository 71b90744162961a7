"""What the core asks for. Each is carried out only after its step is committed.

Every call to a forge or provider is answered exactly once, by the event that it names or by
`Failed`, unless hostler stops first. Commands for guests are safe to repeat.
"""

from dataclasses import dataclass

from hostler.core.reports import JobReport, MachineRef, RunnerRef


@dataclass(frozen=True, slots=True)
class Action:
    reason: str


@dataclass(frozen=True, slots=True)
class ProviderCall(Action):
    provider: str


@dataclass(frozen=True, slots=True)
class ListMachines(ProviderCall):
    """Answer: `MachinesListed`."""


@dataclass(frozen=True, slots=True)
class MachineCall(ProviderCall):
    machine: MachineRef


@dataclass(frozen=True, slots=True)
class CreateMachine(MachineCall):
    """Sent once for each id. Answer: `MachineCreated`."""

    forge: str = ""
    runner: RunnerRef | None = None  # for a machine that boots with its one job
    steady: bool = False  # not on capacity that can be taken back


@dataclass(frozen=True, slots=True)
class ReadMachine(MachineCall):
    """Answer: `MachineRead`."""


@dataclass(frozen=True, slots=True)
class DeleteMachine(MachineCall):
    """Answer: `DeleteAccepted`."""

    failed: bool = False  # its console is worth keeping first


@dataclass(frozen=True, slots=True)
class SuspendMachine(MachineCall):
    """Answer: `MachineSuspended`."""


@dataclass(frozen=True, slots=True)
class ResumeMachine(MachineCall):
    """Answer: `MachineResumed`."""


@dataclass(frozen=True, slots=True)
class ForgeCall(Action):
    forge: str


@dataclass(frozen=True, slots=True)
class ReadDemand(ForgeCall):
    """Answer: `DemandRead`."""

    recheck: tuple[JobReport, ...] = ()  # to be read by id unless the lists show them


@dataclass(frozen=True, slots=True)
class ListRunners(ForgeCall):
    """Answer: `RunnersListed`."""


@dataclass(frozen=True, slots=True)
class RunnerCall(ForgeCall):
    runner: RunnerRef


@dataclass(frozen=True, slots=True)
class RegisterRunner(RunnerCall):
    """Sent once for each name. Answer: `RunnerRegistered`."""


@dataclass(frozen=True, slots=True)
class ReadRunner(RunnerCall):
    """Answer: `RunnerRead`."""

    job: JobReport | None = None  # the job that we believe it has


@dataclass(frozen=True, slots=True)
class CordonRunner(RunnerCall):
    """Answer: `CordonAnswered`."""


@dataclass(frozen=True, slots=True)
class DeregisterRunner(RunnerCall):
    """Answer: `RunnerDeregistered`."""


@dataclass(frozen=True, slots=True)
class FailJob(RunnerCall):
    """Answer: `LossHandled`."""

    job: JobReport


@dataclass(frozen=True, slots=True)
class RerunJobs(RunnerCall):
    """The lost jobs of one run. Answer: `LossHandled`."""

    jobs: tuple[JobReport, ...]


@dataclass(frozen=True, slots=True)
class Advertise(Action):
    """How many of the forge's jobs the pool can run now, running ones included. No answer."""

    forge: str
    pool: str
    capacity: int


@dataclass(frozen=True, slots=True)
class GuestCommand(Action):
    machine: str


@dataclass(frozen=True, slots=True)
class StartRunner(GuestCommand):
    """Start it unless it was ever started. The guest then sends `RunnerReported`."""

    slot: int
    forge: str
    runner: RunnerRef


@dataclass(frozen=True, slots=True)
class StopRunner(GuestCommand):
    """Stop it, and never start it. Answer: `RunnerReported`, with its exit or with its job."""

    slot: int
    runner: str
    only_if_idle: bool


@dataclass(frozen=True, slots=True)
class SendNotice(GuestCommand):
    """Say why the runner's job is about to end, for that job's log. No answer."""

    runner: str
    text: str


@dataclass(frozen=True, slots=True)
class ClearSlot(GuestCommand):
    """End whatever a caller left running in the slot. Answer: `SlotCleared`."""

    slot: int
    lease: str
    directory: str


@dataclass(frozen=True, slots=True)
class PingGuest(GuestCommand):
    """Make the guest call afresh. Answer: `GuestSeen` when it does, `GuestLost` after 5 s."""
