"""What happens after a provider's create fails.

The pool backs off on that provider, or every pool does if the provider throttles, and the pool's
next machine goes to another provider if it has one. See `accounting/backoff.py` and
`accounting/provider_choice.py`. The rest depends on the error:

- A clear refusal: the machine's record is dropped. A lease that waited for it waits for the next
  machine, or is withdrawn so that another pool can serve its job (`scaling/match.py`).
- An unknown outcome, such as a time-out: the machine may yet appear. It counts against the caps,
  and is read by id until it does or the provider's horizon passes
  (`lifecycle/missing_machines.py`).

A create is never sent twice. A retry is a new machine with a new id.
"""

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
    """Back off after a failed create, and drop the machine or mark it as uncertain."""
    if machine.confirmed_at is not None:  # its guest has called, so only the reply was lost
        state.review_machine(machine)
        return
    pool, provider = machine.subpool, machine.provider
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
        state.decisions.append(
            Decision(state.now, "machine.uncertain", note, machine.pool, machine.id)
        )
        return
    reason = Reason.CREATE_REFUSED(fault=fault.kind.replace("_", " "))
    for lease in list(state.leases_on[machine.id].values()):
        mutations.finish_runner(state, state.runner_of[lease.id], reason, Cleanup.DEREGISTER)
    mutations.move_machine(state, machine, Trigger.NOT_CREATED, reason)
