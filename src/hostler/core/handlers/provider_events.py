"""Absorbing what providers say. A list only raises suspicion; a read by id settles it."""

from hostler.core import events as e
from hostler.core.accounting import backoff, mutations
from hostler.core.accounting.capacity import ALIVE
from hostler.core.actions import (
    CreateMachine,
    DeleteMachine,
    MachineCall,
    PingGuest,
    ReadMachine,
    ResumeMachine,
)
from hostler.core.lifecycle import draining, missing_machines, orphans, polling
from hostler.core.model import job_messages
from hostler.core.model.records import NEVER, Cleanup, Decision, Machine, MachineState
from hostler.core.model.state import ProviderState, State
from hostler.core.reports import Fault, FaultKind, Power, Shortage, Sighting
from hostler.core.scaling import fairness

DEAD = (Power.STOPPED, Power.DELETING, Power.NO_CAPACITY, Power.BROKEN)


def created(state: State, event: e.MachineCreated) -> None:
    if machine := _answered(state, event.machine):
        backoff.clear(state, f"create/{machine.pool}/{machine.provider}")
        backoff.clear(state, f"throttle/{machine.provider}")
        land(state, machine, event.ref)


def land(state: State, machine: Machine, ref: str = "") -> None:
    """We now know that it exists."""
    if machine.landed_at is None or (ref and not machine.ref):
        machine.ref = machine.ref or ref
        if machine.landed_at is None:
            machine.landed_at, machine.missing = state.now, False
            backoff.create_landed(state, machine)
        state.save(machine)
        if machine.state is MachineState.CREATING:
            mutations.move_machine(state, machine, MachineState.BOOTING, "the provider has made it")
        else:
            mutations.touch_machine(state, machine)


def listed(state: State, event: e.MachinesListed) -> None:
    provider = state.providers.get(event.provider)
    if provider is None:
        return
    sightings = {sighting.id: sighting for sighting in event.sightings}
    awaited_since, pressed = NEVER, any(pool.memory.obstacle for pool in provider.pools)
    for machine in provider.machines.values():
        sighting = sightings.pop(machine.id, None)
        if machine.sent_at is None:
            continue
        if sighting is not None:
            missing_machines.sighted(state, machine, event.began)
            _heed_notice(state, machine, sighting)
        if machine.calling:
            continue
        if machine.delete_accepted_at is not None:
            awaited_since = max(awaited_since, state.now if pressed else machine.delete_accepted_at)
        elif machine.landed_at is None:
            awaited_since = max(awaited_since, machine.unsure_since)
        if sighting is not None:
            _glimpsed(state, machine, sighting, event.began)
        elif machine.landed_at is not None and machine.landed_at < event.began:
            _suspect(state, machine)
    missing_machines.review(state, provider)
    orphans.machines(state, provider, sightings, event.began)
    spec = provider.spec
    polling.succeeded(state, provider.listing, "machines", spec.name, spec.list_interval)
    if awaited_since != NEVER:
        polling.list_soon(state, provider, state.now - awaited_since)


def list_failed(state: State, provider: ProviderState) -> None:
    """The machines that are on their way out hold places, so they are asked about by id."""
    for machine in provider.machines.values():
        if machine.delete_accepted_at is not None:
            _suspect(state, machine)


def _sighted(state: State, machine: Machine, sighting: Sighting) -> None:
    if not machine.sighted:
        machine.sighted = True
        state.save(machine)
    land(state, machine, sighting.ref)


def _heed_notice(state: State, machine: Machine, sighting: Sighting) -> None:
    """It holds whatever the machine is doing: asleep, or in the middle of a call."""
    if sighting.doomed:
        if not machine.doomed:
            machine.doomed = True
            state.save(machine)
            mutations.touch_machine(state, machine)
        draining.drain(state, machine, "the provider is taking it back", warning=True)


def _glimpsed(state: State, machine: Machine, sighting: Sighting, began: float) -> None:
    _sighted(state, machine, sighting)
    if machine.state is MachineState.DELETING or began < machine.since:
        return
    if machine.state in draining.ASLEEP:
        if sighting.power in DEAD and sighting.power is not Power.STOPPED:
            _suspect(state, machine)
    elif sighting.power is not machine.power or sighting.power in DEAD:
        machine.power = sighting.power
        machine.suspect = machine.suspect or sighting.power not in ALIVE
        mutations.touch_machine(state, machine)


def changed(state: State, event: e.MachineChanged) -> None:
    machine = state.machines.get(event.machine)
    if machine is not None and machine.state is not MachineState.DELETING:
        _suspect(state, machine)


def _suspect(state: State, machine: Machine) -> None:
    machine.suspect = True
    state.due_machines[machine] = None


def read(state: State, event: e.MachineRead) -> None:
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    machine.calling = machine.suspect = False
    state.due_machines[machine] = None
    sighting = event.sighting
    if sighting is None:
        missing_machines.denied(state, machine, event.began)
        return
    missing_machines.sighted(state, machine, event.began)
    _sighted(state, machine, sighting)
    if machine.state is MachineState.DELETING:
        if sighting.power is Power.DELETING and machine.delete_accepted_at is None:
            _accept_delete(state, machine)
    elif sighting.power in DEAD and not _may_be_asleep(state, machine, sighting, event.began):
        _died(state, machine, sighting)
    elif machine.state not in draining.ASLEEP:
        machine.power = None if sighting.power is Power.STOPPED else sighting.power
        mutations.touch_machine(state, machine)
    _heed_notice(state, machine, sighting)


def _may_be_asleep(state: State, machine: Machine, sighting: Sighting, began: float) -> bool:
    """Whether "stopped" may describe a suspension, present or not long past."""
    if sighting.power is not Power.STOPPED:
        return False
    if machine.state in draining.ASLEEP:
        return True
    horizon = state.providers[machine.provider].spec.horizon
    return machine.resumed_at is not None and began < state.deadline(machine.resumed_at, horizon)


def _died(state: State, machine: Machine, sighting: Sighting) -> None:
    what = {
        Power.STOPPED: "it has stopped",
        Power.DELETING: "it is being deleted from outside",
        Power.NO_CAPACITY: "the provider has nowhere to run it",
        Power.BROKEN: "the provider cannot run it",
    }[sighting.power]
    reason = f"{what}: {sighting.detail}" if sighting.detail else what
    if sighting.power is Power.NO_CAPACITY or sighting.power is Power.BROKEN:
        kind = FaultKind.MISCONFIGURED if sighting.power is Power.BROKEN else FaultKind.NO_CAPACITY
        message = f"machines of pool {machine.pool} on {machine.provider} fail: {reason}"
        key = f"boot/{machine.pool}/{machine.provider}"
        backoff.fail(state, key, message, machine.created_at, Fault(kind, reason), machine)
        draining.drain(state, machine, reason, warning=True)
    elif machine.calls_home:
        draining.fail(state, machine, reason)
    else:
        draining.drain(state, machine, reason)
    if sighting.shortage is Shortage.DISK:
        draining.forbid_keeping(state, machine)
    cause = job_messages.SHORT_OF[sighting.shortage] if sighting.shortage else ""
    missing_machines.evict(
        state, machine, reason, job_messages.RECLAIMED if sighting.doomed else cause
    )
    if sighting.power is Power.DELETING:
        _accept_delete(state, machine)


def delete_accepted(state: State, event: e.DeleteAccepted) -> None:
    if machine := _answered(state, event.machine):
        if not event.gone:
            _accept_delete(state, machine)
        elif (
            machine.ref
            or machine.sighted
            or machine.called_at >= missing_machines.readable_at(state, machine)
        ):
            missing_machines.gone(state, machine, "deleted")
        else:
            missing_machines.ask_again(
                state, machine
            )  # with no ref, the adapter had to search for it


def _accept_delete(state: State, machine: Machine) -> None:
    machine.delete_accepted_at = state.now
    state.save(machine)
    polling.list_soon(state, state.providers[machine.provider])


def suspended(state: State, event: e.MachineSuspended) -> None:
    machine = _answered(state, event.machine)
    if machine is not None and machine.state is MachineState.SUSPENDING:
        backoff.clear(state, f"suspend/{machine.pool}")
        machine.heard = False
        mutations.move_machine(state, machine, MachineState.SUSPENDED, machine.reason)


def resumed(state: State, event: e.MachineResumed) -> None:
    machine = _answered(state, event.machine)
    if machine is not None and machine.state is MachineState.RESUMING:
        machine.commanded, machine.resumed_at = True, state.now
        state.save(machine)
        state.act(PingGuest("resumed", machine.id))


def _answered(state: State, machine_id: str) -> Machine | None:
    machine = state.machines.get(machine_id)
    if machine is not None:
        recovered = machine.call_failures
        machine.calling, machine.call_failures, machine.next_call_at = False, 0, NEVER
        state.due_machines[machine] = None
        if recovered:
            mutations.touch_machine(state, machine)
    return machine


def call_failed(state: State, call: MachineCall, fault: Fault) -> None:
    machine = state.machines.get(call.machine.id)
    if machine is None:
        return
    machine.calling = False
    if isinstance(call, CreateMachine):
        _create_failed(state, machine, fault)
        return
    backoff.retry_later(state, machine, fault)
    parked = machine.state in draining.ASLEEP and state.tenants[machine.id]
    if parked and fault.kind is FaultKind.THROTTLED:
        machine.throttled_until = machine.next_call_at
    mutations.touch_machine(state, machine)
    if isinstance(call, ReadMachine) and machine.state is MachineState.DELETING:
        machine.suspect = False  # deleting again is safe, so the read need not hold it up
    elif isinstance(call, DeleteMachine) and machine.call_failures > 1:
        backoff.report(
            state, f"delete/{machine.id}", f"cannot delete {machine.id}: {fault.message}"
        )
    elif isinstance(call, ResumeMachine) and fault.kind is FaultKind.NO_CAPACITY:
        draining.drain(state, machine, f"it could not be resumed: {fault.message}", warning=True)


def _create_failed(state: State, machine: Machine, fault: Fault) -> None:
    if machine.landed_at is not None:  # its guest has called, so only the reply was lost
        state.due_machines[machine] = None
        return
    pool, provider = machine.pool, machine.provider
    throttled = fault.kind is FaultKind.THROTTLED
    key = f"throttle/{provider}" if throttled else f"create/{pool}/{provider}"
    message = f"provider {provider} cannot create machines for pool {pool}: {fault.message}"
    backoff.fail(state, key, message, machine.sent_at or state.now, fault, machine)
    if fault.kind is FaultKind.OUTCOME_UNKNOWN:
        machine.missing = machine.suspect = True
        machine.unsure_since = state.now
        mutations.touch_machine(state, machine)
        fairness.leave_room(state, machine, state.problems[key])
        polling.list_soon(state, state.providers[provider])
        note = "its create may or may not land; it counts against the caps until we know"
        state.decisions.append(Decision(state.now, "machine.uncertain", note, pool, machine.id))
        return
    reason = f"its create was refused ({fault.kind.replace('_', ' ')})"
    for lease in list(state.tenants[machine.id].values()):
        mutations.finish_runner(state, state.runner_of[lease.id], reason, Cleanup.DEREGISTER)
    mutations.move_machine(state, machine, MachineState.GONE, reason)
