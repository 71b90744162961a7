"""Failed creates."""

from hostler.core.accounting import backoff, mutations
from hostler.core.lifecycle import polling
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Cleanup, Decision, Machine
from hostler.core.model.state import State
from hostler.core.model.transitions import Trigger
from hostler.core.reports import Fault, FaultKind
from hostler.core.scaling import fairness


def handle(state: State, machine: Machine, fault: Fault) -> None:
    if machine.confirmed_at is not None:  # its guest has called, so only the reply was lost
        state.review_machine(machine)
        return
    pool, provider = machine.pool, machine.provider
    throttled = fault.kind is FaultKind.THROTTLED
    key = (
        ProblemKind.PROVIDER_THROTTLES(provider)
        if throttled
        else ProblemKind.CREATE(pool, provider)
    )
    message = Reason.CANNOT_CREATE(fault.message, provider=provider, pool=pool)
    backoff.fail(state, key, message, machine.sent_at or state.now, fault, machine)
    if fault.kind is FaultKind.OUTCOME_UNKNOWN:
        machine.uncertain = machine.needs_refresh = True
        machine.uncertain_since = state.now
        mutations.touch_machine(state, machine)
        fairness.leave_room(state, machine, state.problems[key])
        polling.list_soon(state, state.providers[provider])
        note = Reason.CREATE_UNCERTAIN()
        state.decisions.append(Decision(state.now, "machine.uncertain", note, pool, machine.id))
        return
    reason = Reason.CREATE_REFUSED(fault=fault.kind.replace("_", " "))
    for lease in list(state.leases_on[machine.id].values()):
        mutations.finish_runner(state, state.runner_of[lease.id], reason, Cleanup.DEREGISTER)
    mutations.move_machine(state, machine, Trigger.NOT_CREATED, reason)
