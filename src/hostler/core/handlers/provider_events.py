"""Handle what providers say about machines.

Lists lag and shift between pages, so a list only prompts a read by id, and that read decides.
"""

from hostler.core import events as e
from hostler.core import job_messages
from hostler.core.accounting import backoff, capacity, mutations
from hostler.core.accounting.capacity import ALIVE
from hostler.core.actions import (
    CreateMachine,
    DeleteMachine,
    MachineCall,
    PingGuest,
    ReadMachine,
    RebuildMachine,
    ResumeMachine,
)
from hostler.core.handlers import failed_creates
from hostler.core.lifecycle import draining, missing_machines, orphans, polling, rebuilds, unplaced
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Reason
from hostler.core.model.records import ASLEEP, NEVER, Machine, MachineState
from hostler.core.model.state import ProviderState, State
from hostler.core.model.transitions import Trigger
from hostler.core.reports import Fault, FaultKind, Power, Shortage, Sighting

DEAD = (Power.STOPPED, Power.DELETING, Power.NO_CAPACITY, Power.BROKEN)


def created(state: State, event: e.MachineCreated) -> None:
    machine = _answered(state, event.machine)
    if machine and event.size:
        capacity.resize(state, machine, event.size)
    if machine and machine.paid_since is not None:  # a rebuild proves nothing about creates
        if machine.state is MachineState.CREATING:
            mutations.move_machine(state, machine, Trigger.CREATED, Reason.CREATED())
    elif machine:
        backoff.clear(state, ProblemKind.CREATE(machine.subpool, machine.provider))
        backoff.clear(state, ProblemKind.PROVIDER_THROTTLES(machine.provider))
        confirm_created(state, machine, event.ref)


def confirm_created(state: State, machine: Machine, ref: str = "") -> None:
    """Note that a machine exists, whichever event has shown it."""
    if machine.confirmed_at is None or (ref and not machine.ref):
        machine.ref = machine.ref or ref
        if machine.confirmed_at is None:
            machine.confirmed_at, machine.uncertain = state.now, False
            backoff.create_confirmed(state, machine)
        state.save(machine)
        if machine.state is MachineState.CREATING:
            mutations.move_machine(state, machine, Trigger.CREATED, Reason.CREATED())
        else:
            mutations.touch_machine(state, machine)


def listed(state: State, event: e.MachinesListed) -> None:
    """Apply a list of machines, have any that it lacks read by id, and look in it for orphans."""
    provider = state.providers.get(event.provider)
    if provider is None:
        return
    sightings = {sighting.id: sighting for sighting in event.sightings}
    awaited_since, pressed = NEVER, any(pool.memory.blocker for pool in provider.pools)
    for machine in provider.machines.values():
        sighting = sightings.pop(machine.id, None)
        if machine.sent_at is None:
            continue
        if sighting is not None:
            sighting = unplaced.judged(state, machine, sighting)
            missing_machines.observed(state, machine, event.began)
            _apply_interruption_notice(state, machine, sighting)
        if machine.calling:
            continue
        if machine.delete_accepted_at is not None:
            awaited_since = max(awaited_since, state.now if pressed else machine.delete_accepted_at)
        elif machine.confirmed_at is None:
            awaited_since = max(awaited_since, machine.uncertain_since)
        if sighting is not None:
            _observe_listed(state, machine, sighting, event.began)
        elif machine.confirmed_at is not None and machine.confirmed_at < event.began:
            _refresh(state, machine)
    missing_machines.review(state, provider)
    orphans.machines(state, provider, sightings, event.began)
    spec = provider.spec
    polling.succeeded(state, provider.listing, spec.list_interval)
    if awaited_since != NEVER:
        polling.list_soon(state, provider, state.now - awaited_since)


def list_failed(state: State, provider: ProviderState) -> None:
    """Have the machines that are being deleted read by id, since they still count against caps."""
    for machine in provider.machines.values():
        if machine.delete_accepted_at is not None:
            _refresh(state, machine)


def _observe(state: State, machine: Machine, sighting: Sighting) -> None:
    if not machine.observed:
        machine.observed = True
        state.save(machine)
    confirm_created(state, machine, sighting.ref)


def _apply_interruption_notice(state: State, machine: Machine, sighting: Sighting) -> None:
    """Drain a machine that its provider will take back, whatever it is doing."""
    if sighting.doomed:
        if not machine.doomed:
            machine.doomed = True
            state.save(machine)
            mutations.touch_machine(state, machine)
        draining.drain(state, machine, Reason.INTERRUPTED(), warning=True)


def _observe_listed(state: State, machine: Machine, sighting: Sighting, began: float) -> None:
    """Apply one machine of a list. Any sign of trouble is checked by id first."""
    _observe(state, machine, sighting)
    if machine.state is MachineState.DELETING or began < machine.since:
        return
    if machine.state in ASLEEP:
        if sighting.power in DEAD and sighting.power is not Power.STOPPED:
            _refresh(state, machine)
    elif sighting.unplaced and sighting.power in DEAD:
        _refresh(state, machine)  # it counts until then, or its replacement would go there too
    elif sighting.power is not machine.power or sighting.power in DEAD:
        machine.power = sighting.power
        machine.needs_refresh = machine.needs_refresh or sighting.power not in ALIVE
        mutations.touch_machine(state, machine)


def changed(state: State, event: e.MachineChanged) -> None:
    machine = state.machines.get(event.machine)
    if machine is not None and machine.state is not MachineState.DELETING:
        _refresh(state, machine)


def _refresh(state: State, machine: Machine) -> None:
    machine.needs_refresh = True
    state.review_machine(machine)


def read(state: State, event: e.MachineRead) -> None:
    """Apply a read by id, which can show a machine as running, stopped or gone."""
    machine = state.machines.get(event.machine)
    if machine is None:
        return
    machine.calling = machine.needs_refresh = False
    state.review_machine(machine)
    sighting = event.sighting
    if sighting is None:
        missing_machines.denied(state, machine, event.began)
        return
    sighting = unplaced.judged(state, machine, sighting)
    missing_machines.observed(state, machine, event.began)
    _observe(state, machine, sighting)
    if machine.state is MachineState.DELETING:
        if sighting.power is Power.DELETING and machine.delete_accepted_at is None:
            _accept_delete(state, machine)
    elif sighting.power in DEAD and not _may_be_asleep(state, machine, sighting, event.began):
        _died(state, machine, sighting)
    elif machine.state not in ASLEEP:
        machine.power = None if sighting.power is Power.STOPPED else sighting.power
        mutations.touch_machine(state, machine)
    _apply_interruption_notice(state, machine, sighting)


def _may_be_asleep(state: State, machine: Machine, sighting: Sighting, began: float) -> bool:
    """Whether "stopped" may describe a suspension that is under way or only just over."""
    if sighting.power is not Power.STOPPED:
        return False
    if machine.state in ASLEEP:
        return True
    horizon = state.providers[machine.provider].spec.horizon
    return machine.resumed_at is not None and began < state.deadline(machine.resumed_at, horizon)


def _died(state: State, machine: Machine, sighting: Sighting) -> None:
    """Give up a machine that has stopped, or that the provider cannot run, and end its leases."""
    what = {
        Power.STOPPED: Reason.STOPPED(),
        Power.DELETING: Reason.DELETED_FROM_OUTSIDE(),
        Power.NO_CAPACITY: Reason.UNSCHEDULABLE(),
        Power.BROKEN: Reason.BROKEN(),
    }[sighting.power]
    reason = what.with_detail(sighting.detail)
    if machine.exit_code != sighting.exit_code:
        machine.exit_code = sighting.exit_code
        state.save(machine)
    if sighting.power is Power.NO_CAPACITY or sighting.power is Power.BROKEN:
        kind = FaultKind.MISCONFIGURED if sighting.power is Power.BROKEN else FaultKind.NO_CAPACITY
        message = Reason.MACHINES_FAIL(reason, pool=machine.subpool, provider=machine.provider)
        key = ProblemKind.BOOT(machine.subpool, machine.provider)
        backoff.fail(state, key, message, machine.created_at, Fault(kind, reason), machine)
        draining.drain(state, machine, reason, warning=True)
    elif machine.calls_home and not machine.halted_in_order:
        draining.fail(state, machine, reason)
    else:
        draining.drain(state, machine, reason)
    if sighting.shortage is Shortage.DISK:
        draining.forbid_keeping(state, machine)
    cause = job_messages.SHORT_OF[sighting.shortage] if sighting.shortage else NO_MESSAGE
    missing_machines.evict(
        state, machine, reason, job_messages.RECLAIMED if sighting.doomed else cause
    )
    if sighting.power is Power.DELETING:
        _accept_delete(state, machine)


def delete_accepted(state: State, event: e.DeleteAccepted) -> None:
    """Note a delete. "No such machine" counts only once the machine was known or readable."""
    if machine := _answered(state, event.machine):
        if not event.gone:
            _accept_delete(state, machine)
        elif (
            machine.ref
            or machine.observed
            or machine.called_at >= missing_machines.readable_at(state, machine)
        ):
            missing_machines.gone(state, machine, Reason.DELETED())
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
        backoff.clear(state, ProblemKind.SUSPEND(machine.subpool))
        machine.connected = False
        mutations.move_machine(state, machine, Trigger.SUSPENDED, machine.reason)


def resumed(state: State, event: e.MachineResumed) -> None:
    machine = _answered(state, event.machine)
    if machine is not None and machine.state is MachineState.RESUMING:
        machine.resume_accepted, machine.resumed_at = True, state.now
        state.save(machine)
        state.act(PingGuest("resumed", machine.id))


def _answered(state: State, machine_id: str) -> Machine | None:
    """Return the machine of a call that has succeeded, and allow the next call about it."""
    machine = state.machines.get(machine_id)
    if machine is not None:
        recovered = machine.call_failures
        machine.calling, machine.call_failures, machine.next_call_at = False, 0, NEVER
        state.review_machine(machine)
        if recovered:
            mutations.touch_machine(state, machine)
    return machine


def call_failed(state: State, call: MachineCall, fault: Fault) -> None:
    """Retry a failed call about a machine later. A failed create has its own rules."""
    machine = state.machines.get(call.machine.id)
    if machine is None:
        return
    machine.calling = False
    if isinstance(call, RebuildMachine):
        rebuilds.give_up(state, machine, fault.message)
        state.review_machine(machine)
        return
    if isinstance(call, CreateMachine):
        failed_creates.handle(state, machine, fault)
        return
    backoff.retry_later(state, machine, fault)
    parked = machine.state in ASLEEP and state.leases_on[machine.id]
    if parked and fault.kind is FaultKind.THROTTLED:
        machine.throttled_until = machine.next_call_at
    mutations.touch_machine(state, machine)
    if isinstance(call, ReadMachine) and machine.state is MachineState.DELETING:
        machine.needs_refresh = False  # deleting again is safe, so the read need not hold it up
    elif isinstance(call, DeleteMachine) and machine.call_failures > 1:
        backoff.report(
            state,
            ProblemKind.DELETE(machine.id),
            Reason.CANNOT_DELETE(fault.message, machine=machine.id),
        )
    elif isinstance(call, ResumeMachine) and fault.kind is FaultKind.NO_CAPACITY:
        draining.drain(state, machine, Reason.RESUME_FAILED(fault.message), warning=True)
