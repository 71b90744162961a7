"""Rebuild a used-up machine's server as a new machine, where its billing period is paid for.

The new machine has an id, a boot token and a key of its own, and a disk that is written anew from
the image. It takes the old one's place in one step, with the provider's id for the server, so the
server is always counted once and can always be deleted. The rebuild is sent at once, and not when a
job comes: that costs nothing, ends whatever the last job left running, and saves the next its wait.

If the rebuild fails, or its answer is lost in a crash, the server is deleted. So is a rebuilt
machine that nobody needs when its period ends; see `scaling/scale_down.py`.
"""

from hostler.core.accounting import backoff, billing, capacity, caps, mutations, provider_choice
from hostler.core.actions import RebuildMachine
from hostler.core.lifecycle import draining, drift
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Machine, MachineState
from hostler.core.model.state import WARM, PoolState, State
from hostler.core.model.transitions import Trigger


def is_worthwhile(state: State, machine: Machine) -> bool:
    """Whether a used-up machine should be rebuilt, and not deleted."""
    pool, provider = state.pool_of(machine), state.providers[machine.provider]
    if not (provider.spec.can_rebuild and provider.spec.billing_period and machine.ref):
        return False
    sound = machine.connected and capacity.is_healthy(state, machine)
    if not sound or machine.failed or machine.doomed or machine.denied_at is not None:
        return False
    if not (pool.configured and pool.spec.calls_home and drift.is_current(pool, machine)):
        return False
    if not capacity.may_add_machines(state, pool) or capacity.over_cap(state, machine):
        return False
    if pool.shape and pool.root.deferred:  # another shape waits for its place
        return False
    # It would keep its room under a shared cap out of turn.
    lines = (cap.line.before(WARM) for cap in caps.over(state, pool, machine.provider))
    if any(other is not pool for line in lines for other in line):
        return False
    throttles = (ProblemKind.PROVIDER_THROTTLES(machine.provider),)
    if provider.bucket.ready_at() > state.now or backoff.blocking(state, throttles):
        return False
    boot_time = (machine.ready_at or state.now) - machine.created_at
    in_time = state.now + boot_time < billing.delete_by(state, machine)
    return in_time and not _has_outstayed(state, pool, machine)


def _has_outstayed(state: State, pool: PoolState, machine: Machine) -> bool:
    """Whether it is past its first period, while a provider that the pool prefers has room.

    Otherwise steady work would keep a rented server for ever, beside free machines.
    """
    period = state.providers[machine.provider].spec.billing_period
    if pool.spec.strategy != "ordered" or state.now < billing.began(machine) + period:
        return False
    for source in provider_choice.in_order(state, pool):
        if source.provider == machine.provider:
            break
        has_room = capacity.provider_room(state.providers[source.provider], pool)
        if has_room and capacity.creates_allowed(state, pool, source.provider):
            return True
    return False


def rebuild(state: State, old: Machine, used_up: Message) -> None:
    """Put a new machine in the old one's place, and have the provider rebuild the server."""
    pool = state.pool_of(old)
    (source,) = (each for each in pool.spec.sources if each.provider == old.provider)
    new = mutations.new_machine(state, pool, source, Reason.REBUILDS(machine=old.id))
    new.ref, new.observed, new.paid_since = old.ref, True, billing.began(old)
    new.size = old.size
    new.price = provider_choice.price(pool, old.provider, old.size)
    new.sent_at = new.confirmed_at = new.called_at = state.now
    new.calling, old.rebuilt_as = True, new.id
    mutations.count_create(state, "provider", state.providers[old.provider])
    mutations.move_machine(state, old, Trigger.REBUILT, Reason.REBUILT(used_up, machine=new.id))
    mutations.add_machine(state, new)
    state.providers[old.provider].deleted[old.id] = state.now
    steady = pool.root.memory.steady_until > state.now
    sizes = (old.size,) if old.shape and old.size else ()
    state.act(
        RebuildMachine(
            new.reason,
            new.provider,
            new.as_ref(),
            steady=steady,
            sizes=sizes,
            shape_image=pool.image,
        )
    )


def give_up(state: State, machine: Machine, cause: str) -> None:
    """Delete a server whose rebuild was not confirmed, unless its new guest has called."""
    if machine.state is MachineState.CREATING and not machine.key_digest:
        draining.forbid_keeping(state, machine)  # its disk may still be the last job's
        draining.drain(state, machine, Reason.REBUILD_FAILED(cause), warning=True)
