"""Maps each action to the adapter method that carries it out, and to the event that answers it."""

from enum import Enum, auto

from hostler.core import actions as do
from hostler.core import events
from hostler.core.events import Event
from hostler.core.reports import Fault, FaultKind
from hostler.errors import (
    AdapterError,
    CannotRerun,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.forges.port import AnyForge
from hostler.providers.port import AnyProvider

Call = do.ForgeCall | do.ProviderCall


class Lane(Enum):
    """A concurrency group. Each has its own limit, so slow deletes never delay a create."""

    START = auto()
    POLL = auto()
    READ = auto()
    END = auto()

    @property
    def writes(self) -> bool:
        """Whether calls in this lane change something at the forge or provider."""
        return self in (Lane.START, Lane.END)


# The name is the adapter's method, and labels the call's metrics.
CALLS: dict[type[Call], tuple[str, Lane]] = {
    do.CreateMachine: ("create", Lane.START),
    do.RebuildMachine: ("rebuild", Lane.START),
    do.ResumeMachine: ("resume", Lane.START),
    do.RegisterRunner: ("register", Lane.START),
    do.ListMachines: ("list", Lane.POLL),
    do.ReadDemand: ("demand", Lane.POLL),
    do.ListRunners: ("runners", Lane.POLL),
    do.ReadMachine: ("get", Lane.READ),
    do.ReadRunner: ("runner", Lane.READ),
    do.DeleteMachine: ("delete", Lane.END),
    do.SuspendMachine: ("suspend", Lane.END),
    do.CordonRunner: ("close_door", Lane.END),
    do.DeregisterRunner: ("deregister", Lane.END),
    do.FailJob: ("fail_job", Lane.END),
    do.RerunJobs: ("rerun", Lane.END),
}

_KINDS: dict[type[AdapterError], FaultKind] = {
    NoCapacity: FaultKind.NO_CAPACITY,
    Throttled: FaultKind.THROTTLED,
    Misconfigured: FaultKind.MISCONFIGURED,
    Unavailable: FaultKind.UNAVAILABLE,
    OutcomeUnknown: FaultKind.OUTCOME_UNKNOWN,
}


def fault_of(error: BaseException) -> Fault | None:
    """Convert one of the five errors that an adapter may raise. Return None for any other."""
    for sort, kind in _KINDS.items():
        if isinstance(error, sort):
            return Fault(kind, str(error), getattr(error, "retry_after", 0.0))
    return None


async def ask_provider(provider: AnyProvider, call: do.ProviderCall, began: float) -> Event:
    """Make a provider call and return its event. The executor itself handles creates."""
    match call:
        case do.ListMachines():
            return events.MachinesListed(call.provider, began, tuple(await provider.list()))
        case do.ReadMachine(machine=machine):
            return events.MachineRead(machine.id, began, await provider.get(machine))
        case do.DeleteMachine(machine=machine):
            return events.DeleteAccepted(machine.id, await provider.delete(machine))
        case do.SuspendMachine(machine=machine):
            await provider.suspend(machine)
            return events.MachineSuspended(machine.id)
        case do.ResumeMachine(machine=machine):
            await provider.resume(machine)
            return events.MachineResumed(machine.id)
    raise TypeError(f"no provider call for {type(call).__name__}")


async def ask_forge(forge: AnyForge, call: do.ForgeCall, began: float) -> Event:
    """Make a forge call and return its event. `began` is when the call was sent."""
    match call:
        case do.ReadDemand():
            return events.DemandRead(call.forge, began, await forge.demand(call.recheck))
        case do.ListRunners():
            return events.RunnersListed(call.forge, began, tuple(await forge.runners()))
        case do.RegisterRunner(runner=runner):
            return events.RunnerRegistered(runner.name, await forge.register(runner))
        case do.ReadRunner(runner=runner):
            return events.RunnerRead(runner.name, began, *await forge.runner(runner, call.job))
        case do.CordonRunner(runner=runner):
            return events.CordonAnswered(runner.name, await forge.close_door(runner))
        case do.DeregisterRunner(runner=runner):
            return events.RunnerDeregistered(runner.name, await forge.deregister(runner))
        case do.FailJob(runner=runner):
            return events.LossHandled(runner.name, await forge.fail_job(runner, call.job))
        case do.RerunJobs(runner=runner):
            try:
                return events.LossHandled(runner.name, await forge.rerun(call.jobs))
            except CannotRerun as error:
                return events.LossHandled(runner.name, True, str(error))
    raise TypeError(f"no forge call for {type(call).__name__}")
