"""Build the state's indexes: from stored records at a start, and from live ones for
a new config.
"""

from collections.abc import Iterable

from hostler.core import fences
from hostler.core.accounting import backoff, capacity, caps, indexes, mutations, subpools
from hostler.core.handlers import config_changes, site_changes
from hostler.core.lifecycle import polling, rebuilds
from hostler.core.model.ids import Ids
from hostler.core.model.reasons import NO_MESSAGE, Reason
from hostler.core.model.records import (
    Cleanup,
    Decision,
    Job,
    Lease,
    LeaseState,
    Machine,
    MachineState,
    Memo,
    Problem,
    Record,
    Runner,
    RunnerState,
)
from hostler.core.model.state import Claim, ForgeState, PoolState, ProviderState, State
from hostler.core.model.structures import Wake
from hostler.core.reports import JobState
from hostler.core.scaling import advertising
from hostler.core.shapes import MENU
from hostler.core.spec import PoolSpec, ProviderSpec, Spec
from hostler.core.warm import announced, next_stage, shape_demand, warm_target
from hostler.util.token_bucket import TokenBucket

FIRST_READ_TIMEOUT = 10.0


def restore(
    spec: Spec, prefix: str, now: float, records: Iterable[Record], stopped_at: float | None
) -> State:
    """Return the state for the stored records. Calls that were under way have unknown outcomes."""
    stored = sorted(records, key=lambda record: record.id)
    memos = {record.id: record for record in stored if isinstance(record, Memo)}
    highest = max((r.sequence for r in stored if isinstance(r, Lease | Job)), default=0)
    silent_on_waits = "issued" in memos and "digests" not in memos  # as in format 1
    state = State(spec, Ids(prefix, now, memos.pop("issued", None), highest), now)
    state.memos = memos
    downtime = 0.0 if stopped_at is None else now - stopped_at
    if stopped_at is not None:
        state.stopped_at = stopped_at
        state.decisions += [
            Decision(stopped_at, "hostler.down", Reason.WENT_DOWN()),
            Decision(now, "hostler.up", Reason.CAME_UP(seconds=downtime)),
        ]
    for record in stored:
        if isinstance(record, Machine):
            state.machines[record.id] = record
            _assume_unknown_outcomes(record, now)
        elif isinstance(record, Lease):
            state.leases[record.id] = record
        elif isinstance(record, Runner):
            state.runners[record.id] = record
            # A quick restart is not worth writing every runner again.
            if record.working_at is not None and downtime > record.max_job_time / 1000:
                record.uncounted += downtime
                state.save(record)
        elif isinstance(record, Job):
            state.jobs[record.id] = record
        elif isinstance(record, Problem):
            state.problems[record.id] = record
    configure(state, spec)
    for pool in state.pools.values() if silent_on_waits else ():
        pool.memory.blocker = "unknown"  # so that the history is told how things stand
    for machine in state.machines.values():
        if machine.paid_since is not None:
            rebuilds.give_up(state, machine, "hostler stopped before the provider answered")
    for runner in list(state.runners.values()):
        if runner.state is RunnerState.REGISTERING and not runner.ref:
            reason = Reason.REGISTRATION_INTERRUPTED()
            mutations.finish_runner(state, runner, reason, Cleanup.DEREGISTER, used=False)
        elif runner.state is RunnerState.WORKING and not (runner.job or runner.claim_settled):
            state.forges[runner.forge].claims[runner.id] = Claim(
                runner.subpool, runner.since, runner.repo
            )
    for forge in state.forges.values():
        if forge.queues:
            forge.stale_until = now + FIRST_READ_TIMEOUT
    return state


def _assume_unknown_outcomes(machine: Machine, now: float) -> None:
    """Have a machine read by id if a create or a delete may have been under way."""
    machine.disconnected_since = machine.uncertain_since = now
    unconfirmed = machine.state is MachineState.DELETING and machine.delete_accepted_at is None
    machine.needs_refresh = unconfirmed or (
        machine.sent_at is not None and machine.confirmed_at is None
    )


def configure(state: State, spec: Spec) -> None:
    """Put a config into force, and rebuild every index for it. Raises `ConfigError`."""
    site_changes.check(state, spec)
    state.spec = spec
    old_pools, old_providers, old_forges = state.pools, state.providers, state.forges
    state.providers = {
        name: _provider(
            ProviderState(entry, _bucket(state, "provider", entry)), old_providers.get(name)
        )
        for name, entry in spec.providers.items()
    }
    state.forges = {
        name: _forge(ForgeState(entry), old_forges.get(name)) for name, entry in spec.forges.items()
    }
    state.pools, state.capped, state.advert_groups, state.maybe_unused = {}, [], {}, {}
    for provider in state.providers.values():
        caps.add_for_provider(state, provider)
    _add_pools(state, old_pools)
    servers: dict[str, list[ForgeState]] = {}
    for each in (each for each in state.forges.values() if each.spec.server):
        servers.setdefault(each.spec.server, []).append(each)
    for group in servers.values():
        for each in group:
            each.same_server = [other for other in group if other is not each]
    state.due_pools, state.due_forges, state.due_caps, state.due_deferred = {}, {}, {}, {}
    advertising.link(state)
    _index_everything(state)
    next_stage.configured(state)
    state.due_pools = dict.fromkeys(state.pools.values())
    for name in state.forges:
        state.forges[name].last_stored = state.ids.last
        state.timers.set((Wake.READ_JOBS, name), state.now)
        state.timers.set((Wake.LIST_RUNNERS, name), state.now)
    for name in state.providers:
        state.timers.set((Wake.LIST_MACHINES, name), state.now)
    polling.apply_intervals(state)
    for problem in state.problems.values():
        backoff.shorten(state, problem)
        if not problem.until and not problem.id.subject:
            problem.until = state.now  # it is reported again if it still holds
        state.timers.set((Wake.PROBLEM, problem.id), state.now)
    config_changes.apply(state)


def _bucket(state: State, kind: str, spec: PoolSpec | ProviderSpec) -> TokenBucket:
    """Return the create rate limiter of a pool or a provider, as full as it last was."""
    rate = spec.create_rate
    bucket = TokenBucket(rate.per_second, rate.burst) if rate else TokenBucket()
    if spec.create_rate and (memo := state.memos.get(f"rate/{kind}/{spec.name}")):
        empty = state.now + spec.create_rate.burst / spec.create_rate.per_second
        bucket.full_at = min(memo.value, empty)  # the rate may have been raised
    return bucket


def _add_pools(state: State, old_pools: dict[str, PoolState]) -> None:
    """Make the config's pools, and the subpools that menus, records, memos and demand name."""
    records = (*state.machines.values(), *state.leases.values(), *state.runners.values())
    in_use = {(record.pool, record.shape): None for record in records}
    in_use |= {(old.root.spec.name, old.shape): None for old in old_pools.values() if old.shape}
    in_use |= dict.fromkeys(subpools.remembered(state))
    with_shapes = {name for name, key in in_use if key}
    for name, entry in state.spec.pools.items():
        pool = state.pools[name] = PoolState(entry, _bucket(state, "pool", entry))
        pool.mode, pool.memory = state.mode_of(name), state.memory_of(name)
        if entry.shapes or name in with_shapes:
            caps.add_for_pool(state, pool)
        subpools.size_plain_machines(state, pool)
        caps.attach(state, pool)
        for forge in (state.forges[each] for each in entry.offers):
            forge.pools.append(pool)
            forge.declare(pool)
            forge.has_warm_runners |= warm_target.keeps_runners(entry)
            forge.has_next_stage |= entry.warm.next_stage > 0
            if forge.spec.name in entry.fenced:
                forge.fenced.append(pool)
            if entry.shapes:
                forge.shaped.append(pool)
        in_use |= {(name, label + MENU): None for label in entry.menu_offers}
        in_use |= {(name, key): None for key in shape_demand.scores(state, pool)}
    for name, key in sorted(in_use):
        subpools.restore(state, name, key)
    for name, pool in state.pools.items():
        if old := old_pools.get(name):
            pool.level, pool.warm_shares = old.level, old.warm_shares
    forges = [forge for forge in state.forges.values() if forge.spec.max_runners is not None]
    sharing = [*(p.pools for p in state.providers.values() if p.cap), *(f.pools for f in forges)]
    for pools in (pools for pools in sharing if len(pools) > 1):
        for pool in pools:
            pool.shares_a_cap = True
    limited = {pool for forge in forges for pool in forge.pools}
    state.watched_caps = [cap for cap in state.capped if cap.provider or cap.pool in limited]


def _provider(new: ProviderState, old: ProviderState | None) -> ProviderState:
    """Carry over to a provider's new state what its lists have shown."""
    if old is not None:
        new.listing, new.orphans, new.deleted = old.listing, old.orphans, old.deleted
    return new


def _forge(new: ForgeState, old: ForgeState | None) -> ForgeState:
    """Carry over to a forge's new state what its reads have shown."""
    if old is not None:
        new.reading, new.listing, new.orphans = old.reading, old.listing, old.orphans
        new.done, new.claims, new.anonymous = old.done, old.claims, old.anonymous
        new.stale_until, new.complete_at = old.stale_until, old.complete_at
        new.jobless, new.departures, new.uncounted = old.jobless, old.departures, old.uncounted
        new.complete, new.all_running_at, new.pace = old.complete, old.all_running_at, old.pace
    return new


def _index_everything(state: State) -> None:
    state.leases_on = {key: {} for key in state.machines}
    state.pins, state.callers = {}, {}
    for machine in sorted(state.machines.values(), key=lambda machine: machine.idle_since):
        sizes = state.pool_of(machine).sizes.get(machine.provider)
        if sizes and machine.size is None:  # it was made before its provider's sizes were needed
            machine.size = sizes[0]
            state.save(machine)
        capacity.enter(state, machine)
        state.review_machine(machine)
    for lease in list(state.leases.values()):
        _index_lease(state, lease)
    # Running jobs count against the quotas first, then the queued in their order.
    for job in sorted(state.jobs.values(), key=lambda j: (j.state is JobState.QUEUED, j.sequence)):
        _index_job(state, job)
    for runner in state.runners.values():
        state.pool_of(runner).runners += 1
        runner.category = None
        state.forges[runner.forge].runners[runner.id] = runner
        if runner.state is not RunnerState.FINISHED:
            state.runner_of[runner.lease] = runner
        indexes.index_runner(state, runner)
        state.review_runner(runner)
    for forge in state.forges.values():
        for claim in forge.claims.values():
            state.pool(claim.pool)


def _index_lease(state: State, lease: Lease) -> None:
    pool = state.pool_of(lease)
    lease.category = None
    if lease.forge and not lease.machine:
        if lease.forge not in pool.spec.offers:
            mutations.end_lease(state, lease, Reason.WITHDRAWN_FORGE_CHANGED())
            return
        if not fences.may_register(pool.spec, state.forges[lease.forge].spec, lease.repo):
            mutations.end_lease(state, lease, Reason.WITHDRAWN_REPOS_CHANGED())
            return
    indexes.index_lease(state, lease)
    if not lease.forge:
        state.review_lease(lease)
        if lease.key and lease.state is not LeaseState.RELEASING:
            pool.keys[lease.key] = lease


def _index_job(state: State, job: Job) -> None:
    job.ram = 0.0
    job.queue, job.quotas, job.blocked_by, job.refusal = None, (), None, NO_MESSAGE
    forge = state.forges.get(job.forge)
    if forge is None:
        job.state, job.live = JobState.DONE, False
        del state.jobs[job.id]
        announced.job_moved(state, job)
        if not job.anonymous:
            state.save(job)
        return
    forge.jobs[job.id] = job
    forge.has_handles = forge.has_handles or bool(job.handle)
    if job.missed_assignments and job.state is JobState.QUEUED:
        forge.unassigned[job.id] = job
    if job.held_until is not None or job.tried_in:
        state.timers.set((Wake.JOB, job.id), job.held_until or state.now)
    indexes.index_job(state, job)
