"""Add machines, leases and runners, and move them from state to state.

No other code does that. Each move is checked against `model/transitions.py`, stored, counted and
logged as a decision. A job's state follows its forge instead; see `lifecycle/job_states.py`.
"""

from hostler.core.accounting import budget, capacity, caps, indexes, provider_choice
from hostler.core.model import spans, transitions
from hostler.core.model.ids import spell
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import (
    NEVER,
    Category,
    Cleanup,
    Decision,
    Ending,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Retirement,
    Runner,
)
from hostler.core.model.state import PoolState, ProviderState, State
from hostler.core.model.structures import Wake
from hostler.core.model.transitions import Trigger
from hostler.core.spec import Source


def new_machine(state: State, pool: PoolState, source: Source, reason: Message) -> Machine:
    """Return the record of a machine of the pool's present config, for `add_machine`."""
    spec = pool.spec
    size = caps.largest_affordable(pool, state.providers[source.provider])
    return Machine(
        id=state.name("m"),
        pool=pool.root.spec.name,
        shape=pool.shape,
        size=size,
        provider=source.provider,
        state=MachineState.CREATING,
        since=state.now,
        reason=reason,
        created_at=state.now,
        slots=spec.slots,
        max_uses=spec.max_uses,
        calls_home=spec.calls_home,
        template=source.template,
        guard=source.guard,
        price=provider_choice.price(pool, source.provider, size),
    )


def count_create(state: State, kind: str, owner: PoolState | ProviderState) -> None:
    """Count a new machine against the create rate of a pool or a provider."""
    if owner.bucket.is_limited:
        owner.bucket.take(state.now)
        state.keep(f"rate/{kind}/{owner.spec.name}", owner.bucket.full_at)


def add_machine(state: State, machine: Machine) -> None:
    state.pool(machine.pool)
    state.machines[machine.id] = machine
    state.leases_on[machine.id] = {}
    _machine_moved(state, machine, warning=False)


def move_machine(
    state: State, machine: Machine, trigger: Trigger, reason: Message, warning: bool = False
) -> None:
    to = transitions.follow(transitions.MACHINE, machine.id, machine.state, trigger)
    _keep_span(state, machine.id, spans.of_machine(machine, state.now))
    machine.billing_period = state.providers[machine.provider].spec.billing_period
    machine.state, machine.since, machine.reason = to, state.now, reason
    machine.call_failures, machine.next_call_at, machine.resume_accepted = 0, NEVER, False
    _machine_moved(state, machine, warning)
    if to is MachineState.GONE:
        del state.machines[machine.id], state.leases_on[machine.id]
        state.timers.cancel((Wake.MACHINE, machine.id))
        if unused := machine.paid_ahead(state.now, machine.billing_period):
            budget.accrue(state, state.pool_of(machine), machine.price * unused / 3600)


def _keep_span(state: State, owner: str, span: spans.Span | None) -> None:
    if span and span.end > span.start:
        state.save(span.memo(owner))


def _machine_moved(state: State, machine: Machine, warning: bool) -> None:
    state.save(machine)
    touch_machine(state, machine)
    kind = "machine." + machine.state
    state.decisions.append(
        Decision(state.now, kind, machine.reason, machine.pool, machine.id, warning=warning)
    )


def touch_machine(state: State, machine: Machine) -> None:
    """Count a changed machine again, and have it and its leases and runners reviewed."""
    capacity.recount(state, machine)
    state.review_machine(machine)
    for lease in state.leases_on[machine.id].values():
        runner = state.runner_of.get(lease.id)
        if runner is not None:
            state.review_runner(runner)
        else:
            state.review_lease(lease)


def open_lease(
    state: State,
    pool: PoolState,
    to: LeaseState,
    reason: Message,
    *,
    forge: str = "",
    key: str = "",
    admitted: bool = True,
    repo: str = "",
) -> Lease:
    """Add a lease for a forge's runner, or for a caller's key."""
    sequence, now = state.ids.serial(), state.now
    lease = Lease(
        "l" + spell(sequence),
        pool.root.spec.name,
        to,
        since=now,
        reason=reason,
        created_at=now,
        sequence=sequence,
        forge=forge,
        key=key,
        admitted=admitted,
        repo=repo,
        shape=pool.shape,
    )
    add_lease(state, lease)
    return lease


def add_lease(state: State, lease: Lease) -> None:
    state.leases[lease.id] = lease
    if lease.key:
        state.pool_of(lease).keys[lease.key] = lease
    _lease_moved(state, lease)


def move_lease(state: State, lease: Lease, trigger: Trigger, reason: Message) -> None:
    to = transitions.follow(transitions.LEASE, lease.id, lease.state, trigger)
    _keep_span(state, lease.id, spans.of_lease(lease, state.machines.get(lease.machine), state.now))
    lease.state, lease.since, lease.reason, lease.command_sent = to, state.now, reason, False
    lease.answered = False
    if to is LeaseState.RELEASING or to is LeaseState.ENDED:
        keys = state.pool_of(lease).keys
        if keys.get(lease.key) is lease:
            del keys[lease.key]
    _lease_moved(state, lease)
    if to is LeaseState.ENDED:
        del state.leases[lease.id]
        state.timers.cancel((Wake.LEASE, lease.id))


def _lease_moved(state: State, lease: Lease) -> None:
    state.save(lease)
    indexes.index_lease(state, lease)
    if not lease.forge:
        state.review_lease(lease)
        if lease.machine in state.machines:
            state.review_machine(state.machines[lease.machine])
    kind = "lease." + lease.state
    state.decisions.append(
        Decision(state.now, kind, lease.reason, lease.pool, lease.machine, lease.id)
    )


def vacate(state: State, lease: Lease, *, used: bool) -> None:
    """Update a machine for a lease that is about to leave.

    An unused slot does not count as a use.
    """
    if lease.category is Category.ON_MACHINE:
        machine = state.machines[lease.machine]
        machine.idle_since = state.now
        machine.uses -= not used
        if not machine.uses:
            machine.dedicated_to = ""
        state.save(machine)


def end_lease(
    state: State,
    lease: Lease,
    reason: Message,
    ending: Ending = Ending.RELEASED,
    *,
    used: bool = True,
) -> None:
    vacate(state, lease, used=used)
    lease.ending = ending
    move_lease(state, lease, Trigger.END, reason)


def add_runner(state: State, runner: Runner) -> None:
    state.pool(runner.pool)
    state.pool_of(runner).runners += 1
    state.runners[runner.id] = state.forges[runner.forge].runners[runner.id] = runner
    if runner.lease:
        state.runner_of[runner.lease] = runner
    _runner_moved(state, runner, warning=False)


def move_runner(
    state: State, runner: Runner, trigger: Trigger, reason: Message, warning: bool = False
) -> None:
    to = transitions.follow(transitions.RUNNER, runner.id, runner.state, trigger)
    runner.state, runner.since, runner.reason = to, state.now, reason
    runner.command_sent, runner.idle_since = False, None
    _runner_moved(state, runner, warning)


def move_retirement(state: State, runner: Runner, trigger: Trigger) -> None:
    """Move a runner to its next retirement phase. A cordon, or its end, restarts the readings."""
    table = transitions.RETIREMENT
    runner.retirement = transitions.follow(table, runner.id, runner.retirement, trigger)
    if trigger is not Trigger.STOP_SENT:
        runner.cordoned_at = None if runner.retirement is Retirement.OPEN else state.now
        runner.idle_since = None
    state.save(runner)


def _runner_moved(state: State, runner: Runner, warning: bool) -> None:
    state.save(runner)
    state.review_runner(runner)
    indexes.index_runner(state, runner)
    note_runner(state, runner, "runner." + runner.state, runner.reason, warning)


def note_runner(
    state: State, runner: Runner, kind: str, message: Message, warning: bool = False
) -> None:
    """Log a decision about a runner that does not change its state."""
    state.decisions.append(
        Decision(
            state.now, kind, message, runner.pool, runner.machine, runner.lease, runner.id,
            runner.job, warning,
        )
    )  # fmt: skip


def finish_runner(
    state: State,
    runner: Runner,
    reason: Message,
    cleanup: Cleanup,
    *,
    used: bool = True,
    warning: bool = False,
) -> None:
    """Finish a runner whose process has ended or whose machine is going, and end its lease.

    `cleanup` is the first thing left to do at its forge. With `used` false, its slot counts as
    never leased.
    """
    move_runner(state, runner, Trigger.FINISH, reason, warning)
    del state.runner_of[runner.lease]
    end_lease(state, state.leases[runner.lease], Reason.RUNNER_FINISHED(), used=used)
    set_cleanup(state, runner, cleanup)


def set_cleanup(state: State, runner: Runner, cleanup: Cleanup) -> None:
    """Move a finished runner to its next cleanup step. At the last one its record is dropped."""
    runner.cleanup, runner.call_failures, runner.next_call_at = cleanup, 0, NEVER
    state.save(runner)
    state.review_runner(runner)
    if cleanup is Cleanup.RERUN or cleanup is Cleanup.DONE:
        runner.credentials = {}
    if cleanup is Cleanup.DONE:
        del state.runners[runner.id], state.forges[runner.forge].runners[runner.id]
        state.pool_of(runner).runners -= 1
        state.timers.cancel((Wake.RUNNER, runner.id))
