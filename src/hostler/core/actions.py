"""What the core asks the runtime to do. An action is carried out only after its step is committed.

Every call to a forge or provider is answered exactly once, by the event that its docstring names or
by `Failed`, unless hostler stops first. Commands for guests are safe to repeat.
"""

from dataclasses import dataclass

from hostler.core.reports import JobReport, MachineRef, RunnerRef
from hostler.core.sizes import Size


@dataclass(frozen=True, slots=True)
class Action:
    reason: str


@dataclass(frozen=True, slots=True)
class ProviderCall(Action):
    provider: str


@dataclass(frozen=True, slots=True)
class ListMachines(ProviderCall):
    """List the provider's machines that carry our name. Answer: `MachinesListed`."""


@dataclass(frozen=True, slots=True)
class MachineCall(ProviderCall):
    machine: MachineRef


@dataclass(frozen=True, slots=True)
class CreateMachine(MachineCall):
    """Create a machine. It is sent once for each id. Answer: `MachineCreated`."""

    forge: str = ""
    runner: RunnerRef | None = None  # for a machine that boots with its one job
    steady: bool = False  # not on capacity that can be taken back
    sizes: tuple[Size, ...] = ()  # these two are as in `MachineRequest`
    shape_image: str = ""


@dataclass(frozen=True, slots=True)
class RebuildMachine(CreateMachine):
    """Create a machine by rebuilding the server that its `ref` names. Answer: `MachineCreated`."""


@dataclass(frozen=True, slots=True)
class ReadMachine(MachineCall):
    """Read one machine by id. Answer: `MachineRead`."""


@dataclass(frozen=True, slots=True)
class DeleteMachine(MachineCall):
    """Delete a machine. It may be sent again. Answer: `DeleteAccepted`."""

    failed: bool = False  # its console is worth keeping first


@dataclass(frozen=True, slots=True)
class SuspendMachine(MachineCall):
    """Suspend a machine, and keep its disk. Answer: `MachineSuspended`."""


@dataclass(frozen=True, slots=True)
class ResumeMachine(MachineCall):
    """Start a suspended machine. Answer: `MachineResumed`."""


@dataclass(frozen=True, slots=True)
class ForgeCall(Action):
    forge: str


@dataclass(frozen=True, slots=True)
class ReadDemand(ForgeCall):
    """Poll the forge's queued and running jobs. Answer: `DemandRead`."""

    recheck: tuple[JobReport, ...] = ()  # to be read by id unless the lists show them


@dataclass(frozen=True, slots=True)
class ListRunners(ForgeCall):
    """List the forge's runners. Answer: `RunnersListed`."""


@dataclass(frozen=True, slots=True)
class RunnerCall(ForgeCall):
    runner: RunnerRef


@dataclass(frozen=True, slots=True)
class RegisterRunner(RunnerCall):
    """Register a one-job runner. It is sent once for each name. Answer: `RunnerRegistered`."""


@dataclass(frozen=True, slots=True)
class ReadRunner(RunnerCall):
    """Read one runner, and its job, by id. Answer: `RunnerRead`."""

    job: JobReport | None = None  # the job that we believe it has


@dataclass(frozen=True, slots=True)
class CordonRunner(RunnerCall):
    """Stop the forge from giving the runner a new job. Answer: `CordonAnswered`."""


@dataclass(frozen=True, slots=True)
class DeregisterRunner(RunnerCall):
    """Remove a finished runner from its forge. Answer: `RunnerDeregistered`."""


@dataclass(frozen=True, slots=True)
class FailJob(RunnerCall):
    """Fail a job that its runner can no longer finish. Answer: `LossHandled`."""

    job: JobReport


@dataclass(frozen=True, slots=True)
class RerunJobs(RunnerCall):
    """Run the lost jobs of one run again. Answer: `LossHandled`."""

    jobs: tuple[JobReport, ...]


@dataclass(frozen=True, slots=True)
class Advertise(Action):
    """Tell the forge how many jobs the pool can run now, running ones included. No answer."""

    forge: str
    pool: str
    capacity: int


@dataclass(frozen=True, slots=True)
class GuestCommand(Action):
    machine: str


@dataclass(frozen=True, slots=True)
class StartRunner(GuestCommand):
    """Start a runner, unless it was ever started. The guest then sends `RunnerReported`."""

    slot: int
    forge: str
    runner: RunnerRef


@dataclass(frozen=True, slots=True)
class StopRunner(GuestCommand):
    """Stop a runner, or keep it from starting. Answer: `RunnerReported`, with its exit or job."""

    slot: int
    runner: str
    only_if_idle: bool


@dataclass(frozen=True, slots=True)
class SendNotice(GuestCommand):
    """Tell the guest why a runner's job is about to end, for that job's log. No answer."""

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
    """Make the guest reconnect. Answer: `GuestSeen` when it does, or `GuestLost` in 5 to 30 s."""
