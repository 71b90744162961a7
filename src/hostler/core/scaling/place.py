"""The second pass: put waiting leases on free slots of healthy machines, the oldest lease first.

A lease takes whichever machine is ready first, and not the one that was created for it.
"""

from hostler.core.accounting import backoff, capacity, mutations
from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Job, Lease, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import ForgeState, PoolState, State, Target
from hostler.core.model.transitions import Trigger
from hostler.core.warm import refill, warm_target


def place(state: State, pool: PoolState) -> None:
    """Run the pass for one pool."""
    position = 0
    while (pool.open or pool.dedicated) and not pool.paused and position < len(pool.waiting):
        lease = pool.waiting.at(position)
        own = _own_machines(pool, lease) if pool.dedicated else []
        machine = next((m for m in own if m.id != lease.avoid), None)
        machine = machine or _best_machine(pool, lease.avoid)
        if machine is None and (own or pool.open) and _must_fall_back(state, pool, lease):
            machine = state.machines[lease.avoid]
        if machine is None:
            position += 1
        else:
            _hold(state, pool, lease, machine)


def _own_machines(pool: PoolState, lease: Lease) -> list[Machine]:
    """Return the ready machines that are dedicated to the lease's tenant, the fullest first."""
    machines = reversed(pool.dedicated.get(lease.tenant, {}).values())
    ready = [m for m in machines if m.state is MachineState.READY and m.connected]
    return sorted(ready, key=lambda machine: machine.contribution.dedicated)


def _best_machine(pool: PoolState, avoid: str) -> Machine | None:
    """Return the fullest machine, then the latest to come free, so that others can go idle.

    A machine on a provider at whose cap another pool waits comes last.
    """
    awaited = [cap.provider for cap in pool.capped if cap.contested]
    last_resort = None
    for rank in sorted(pool.open, reverse=True):
        for machine in reversed(pool.open[rank].values()):
            if machine.id != avoid and machine.provider not in awaited:
                return machine
            if machine.id != avoid:
                last_resort = last_resort or machine
    return last_resort


def _must_fall_back(state: State, pool: PoolState, lease: Lease) -> bool:
    """Whether the machine that the lease gave up is the only room that there is or can be."""
    elsewhere = pool.supply - state.machines[lease.avoid].contribution.supply + pool.resumable
    return bool(elsewhere <= 0 and capacity.growth(state, pool) <= 0)


def _hold(state: State, pool: PoolState, lease: Lease, machine: Machine) -> None:
    """Give the lease a slot and, if it is for a forge, add its runner."""
    taken = state.leases_on[machine.id]
    lease.machine = machine.id
    lease.slot = next(slot for slot in range(machine.slots) if slot not in taken)
    lease.confirmed = bool(lease.forge) or not pool.spec.heartbeat
    machine.uses += 1
    if pool.spec.dedicates:
        machine.dedicated_to = lease.tenant
    state.save(machine)
    code = Reason.PLACED_AGAIN if lease.avoid == machine.id else Reason.PLACED
    reason = code(slot=lease.slot, machine=machine.id, seconds=state.now - lease.since)
    mutations.move_lease(state, lease, Trigger.PLACED, reason)
    lease.avoid = ""
    if state.problems:
        backoff.clear(state, ProblemKind.LOST_BEFORE_USE(machine.subpool, machine.provider))
    if lease.forge:
        refill.job_placed(state, pool)
        mutations.add_runner(state, _runner_for(state, pool, lease, machine))


def _runner_for(state: State, pool: PoolState, lease: Lease, machine: Machine) -> Runner:
    spec, now = pool.spec, state.now
    runner = Runner(
        id=state.name("r"),
        forge=lease.forge,
        pool=lease.pool,
        shape=lease.shape,
        shape_image=pool.image,
        state=RunnerState.REGISTERING,
        since=now,
        reason=Reason.HAS_SLOT(),
        created_at=now,
        lease=lease.id,
        machine=machine.id,
        provider=machine.provider,
        size=machine.size,
        price=machine.price / machine.slots,
        repo=lease.repo,
        offer=spec.offers.get(lease.forge, frozenset()),
        calls_home=machine.calls_home,
        max_job_time=spec.max_job_time,
        own_timeout=spec.own_timeouts,
        agentless_confirmation=spec.agentless_confirmation,
    )
    forge = state.forges[lease.forge]
    if forge.has_handles and (job := _job_to_pin(forge, (pool, lease.repo))):
        runner.pin, runner.handle = job.id, job.handle
    return runner


def _job_to_pin(forge: ForgeState, target: Target) -> Job | None:
    """Return the job to tie a new runner to, on a forge such as Forgejo that can.

    It is the oldest job of those with the fewest other pools to go to.
    """
    supply = forge.runner_supply.get(target)
    if warm_target.keeps_runners(target[0].spec) or (supply and (supply.wanted or supply.spare)):
        return None  # a runner with no handle would race it for the job
    queues = [
        q for q in forge.queues_of.get(target[0], ()) if target in q.takers and q.jobs.at(0).handle
    ]
    if not queues:
        return None
    return min(queues, key=lambda queue: (len(queue.fits), queue.jobs.at(0).sequence)).jobs.at(0)
