"""The first pass: demand against the runners that can still take a job.

The shortfall opens leases, in turn and within each pool's headroom. The surplus is withdrawn or
marked spare.
"""

from heapq import heapify, heappop, heappush
from itertools import islice

from hostler.core import backoff, capacity, fences, index, moves, retire, warm
from hostler.core.dedication import Yielding
from hostler.core.matching import Matching, linked
from hostler.core.model import CALLERS, LeaseState, RunnerState, tenant_name
from hostler.core.state import Cover, ForgeState, PoolState, Queue, State, Target

NO_ROOM = "withdrawn: the pool has no room for it now"


def match(
    state: State, forges: dict[ForgeState, dict[PoolState, None] | None], pools: list[PoolState]
) -> None:
    matchings = {}
    for forge, changed in forges.items():
        if state.wait_until(forge.stale_until, "forge", forge.spec.name):
            changed = _free_of_stored_jobs(forge, changed)
            if not changed:
                continue
        matchings[forge] = _match_existing(state, forge, Matching(forge, changed))
    # What was just withdrawn is headroom for the others.
    for forge, matching in matchings.items():
        _trim(state, forge, matching)
    _open_in_turn(state, matchings, [pool for pool in pools if pool.knocking])
    for forge, matching in matchings.items():
        _record_backlog(state, forge, matching)
    for forge, matching in matchings.items():
        _open_standby(state, forge, matching)


def withdraw_stuck(state: State, pool: PoolState) -> None:
    """Runner leases never wait on a full or failing pool: another may be able to serve the job."""
    if capacity.spare(pool) >= 0 and not pool.paused:
        return
    excess = len(pool.waiting) if pool.paused else -capacity.headroom(state, pool)
    if excess > 0 and pool.spec.dedicates and not pool.paused:
        # A machine is no longer needed only once several of one tenant's leases have gone.
        for lease in reversed([lease for lease in pool.waiting if lease.forge]):
            if capacity.lacking(pool, lease.tenant) > 0 > capacity.headroom(state, pool):
                moves.end_lease(state, lease, NO_ROOM)
        capacity.promise(state, pool)
    elif excess > 0:
        youngest = (pool.waiting.at(-1 - i) for i in range(len(pool.waiting)))
        for lease in list(islice((lease for lease in youngest if lease.forge), excess)):
            moves.end_lease(state, lease, NO_ROOM)
        capacity.promise(state, pool)


def _free_of_stored_jobs(
    forge: ForgeState, changed: dict[PoolState, None] | None
) -> dict[PoolState, None]:
    """The pools with new jobs, which need not wait to learn what became of the old."""
    if forge.spec.max_runners is not None:
        return {}
    stored = (queue for queue in forge.queues.values() if queue.number <= forge.last_stored)
    doubted, _ = linked(forge, {pool: None for queue in stored for pool in queue.fits})
    pools = forge.pools if changed is None else changed
    return {pool: None for pool in pools if forge.queues_of.get(pool) and pool not in doubted}


def claims(state: State, forge: ForgeState) -> dict[Target, int]:
    counts: dict[Target, int] = {}
    for claim in forge.claims.values():
        target = state.pools[claim.pool], claim.repo
        counts[target] = counts.get(target, 0) + 1
    return counts


def _match_existing(state: State, forge: ForgeState, matching: Matching) -> Matching:
    """Runners are matched before waiting leases, so that any surplus falls on the leases."""
    if not matching.unmatched:
        return matching
    limits = claims(state, forge)
    for target, cover in forge.covers.items():
        if cover.wanted or cover.spare:
            limits[target] = limits.get(target, 0) + len(cover.wanted) + len(cover.spare)
    if limits:
        matching.fill(limits)
    waiting = {
        target: len(cover.waiting) for target, cover in forge.covers.items() if cover.waiting
    }
    if waiting and matching.unmatched:
        for target, count in waiting.items():
            limits[target] = limits.get(target, 0) + count
        matching.fill(limits)
    return matching


def _needed(forge: ForgeState, matching: Matching, target: Target) -> int:
    """The jobs matched to the target that no runner has already taken."""
    load = matching.load.get(target, 0)
    if load and forge.claims:
        name, repo = target[0].spec.name, target[1]
        load -= sum(claim.pool == name and claim.repo == repo for claim in forge.claims.values())
    return max(0, load)


def _trim(state: State, forge: ForgeState, matching: Matching) -> None:
    for target, cover in list(forge.covers.items()):
        runners = len(cover.wanted) + len(cover.spare)
        if not runners and not cover.waiting:
            del forge.covers[target]
            continue
        pool = cover.pool
        if not matching.concerns(pool):
            continue
        needed = _needed(forge, matching, target)
        create, keep = warm.standby(state, pool, forge)
        surplus = min(len(cover.waiting), runners + len(cover.waiting) - needed - create)
        if state.stopping:
            surplus = len(cover.waiting)
        if surplus > 0:
            for _ in range(surplus):
                moves.end_lease(state, cover.waiting.at(-1), "withdrawn: no job needs it now")
            capacity.promise(state, pool)
        if len(cover.wanted) != min(runners, needed + keep):
            _mark_spares(state, cover, needed + keep)


def _mark_spares(state: State, cover: Cover, wanted: int) -> None:
    """Those least far along are the first to be spare, and the last to be wanted again."""
    excess = len(cover.wanted) - wanted
    runners = list((cover.wanted if excess > 0 else cover.spare).values())
    runners.sort(key=lambda runner: (runner.state is RunnerState.LISTENING, -runner.since))
    for runner in runners[:excess] if excess > 0 else runners[excess:]:
        retire.mark_spare(state, runner, excess > 0)
        index.file_runner(state, runner)


def _gates(forge: str, target: Target) -> tuple[str, ...]:
    pool, repo = target
    gates = backoff.runner_gates(forge, pool.spec.name)
    return (*gates, fences.gate(forge, repo)) if repo else gates


def _may_start(state: State, forge: ForgeState, target: Target) -> bool:
    cap = forge.spec.max_runners
    if state.stopping or target[0].paused or (cap is not None and forge.leases >= cap):
        return False
    return not state.problems or bool(backoff.allowance(state, _gates(forge.spec.name, target)))


def room(state: State, forge: ForgeState, target: Target) -> int:
    """How many runner leases could be opened there now."""
    if not _may_start(state, forge, target):
        return 0
    pool, repo = target
    if pool.spec.dedicates:
        return capacity.headroom_for(state, pool, tenant_name(forge.spec.name, repo))
    return capacity.headroom(state, pool)


def _open(state: State, forge: ForgeState, target: Target, reason: str) -> None:
    name, (pool, repo) = forge.spec.name, target
    moves.open_lease(state, pool, LeaseState.WAITING, reason, forge=name, repo=repo)
    capacity.promise(state, pool)
    if state.problems:
        backoff.spend(state, _gates(name, target))


def _open_in_turn(
    state: State, matchings: dict[ForgeState, Matching], knocked_on: list[PoolState]
) -> None:
    """Each queue of each forge, and each pool's callers, get one lease a turn."""
    line: list[tuple[int, ForgeState | PoolState, Queue | None]] = [
        (queue.turn, forge, queue)
        for forge, matching in matchings.items()
        for queue in matching.unmatched
    ]
    line += [(pool.turn, pool, None) for pool in knocked_on]
    heapify(line)  # turns are unique, so nothing else is ever compared
    yielding = Yielding(state)
    while line:
        _, asker, queue = heappop(line)
        if isinstance(asker, PoolState):
            if not _admit_caller(state, asker):
                if asker.dedicated:
                    yielding.make_room(asker, CALLERS, len(asker.knocking))
            elif asker.knocking:
                heappush(line, (asker.turn, asker, None))
        elif queue is not None:
            matching = matchings[asker]
            if not _open_for(state, asker, matching, queue):
                _ask_for_room(state, asker, queue, matching.unmatched[queue], yielding)
            elif queue in matching.unmatched:
                heappush(line, (queue.turn, asker, queue))


def _ask_for_room(
    state: State, forge: ForgeState, queue: Queue, jobs: int, yielding: Yielding
) -> None:
    for pool, repo in queue.targets:
        asks = pool.spec.dedicates and _may_start(state, forge, (pool, repo))
        if asks and yielding.make_room(pool, tenant_name(forge.spec.name, repo), jobs):
            return


def _admit_caller(state: State, pool: PoolState) -> bool:
    if pool.paused or capacity.headroom_for(state, pool, CALLERS, at_once=False) <= 0:
        return False
    lease = pool.knocking.at(0)
    lease.admitted, pool.turn = True, state.ids.serial()
    state.save(lease)
    index.file_lease(state, lease)
    capacity.promise(state, pool)
    return True


def _open_for(state: State, forge: ForgeState, matching: Matching, queue: Queue) -> bool:
    name = forge.spec.name

    def preference(target: Target) -> tuple[float, ...]:
        # Capacity that would only go to waste; then the plainest pool; then the least loaded.
        pool, repo = target
        if pool.dedicated and capacity.lacking(pool, tenant_name(name, repo)) < 0:
            return False, len(pool.spec.offers[name]), False, 0.0
        spare = capacity.spare(pool)
        load = (capacity.existing(pool) - spare) / max(1, pool.spec.max_machines)
        return spare <= pool.level.keep, len(pool.spec.offers[name]), spare <= 0, load

    target = matching.push(queue, lambda target: room(state, forge, target), 1, preference)
    if target is None:
        return False
    queue.turn = state.ids.serial()
    labels = ", ".join(sorted(queue.labels))
    whose = f" in {queue.repo}" if queue.repo else ""
    _open(state, forge, target, f"{len(queue.jobs)} queued on {name}{whose} for [{labels}]")
    return True


def _open_standby(state: State, forge: ForgeState, matching: Matching) -> None:
    for pool in forge.pools:
        if not (pool.level.create and matching.concerns(pool)):
            continue
        create, _ = warm.standby(state, pool, forge)
        target = pool, ""
        cover = forge.covers.get(target)
        have = len(cover.wanted) + len(cover.spare) + len(cover.waiting) if cover else 0
        for _ in range(min(create, _needed(forge, matching, target) + create - have)):
            if room(state, forge, target) <= 0:
                break
            _open(state, forge, target, f"standby: {pool.level.reason}")


def _record_backlog(state: State, forge: ForgeState, matching: Matching) -> None:
    """Tell each pool how many jobs wait for its headroom, and say why they do."""
    if not matching.unmatched and not forge.backlogged:
        return
    name = forge.spec.name
    before = forge.backlogged if matching.pools is None else matching.pools
    backlog = {pool: 0 for pool in before if pool in forge.backlogged}
    for queue, count in matching.unmatched.items():
        for pool in queue.fits:
            backlog[pool] = backlog.get(pool, 0) + count
    for pool, count in backlog.items():
        if count:
            forge.backlogged[pool] = None
        else:
            del forge.backlogged[pool]
        if pool.backlog.get(name, 0) != count:
            state.due_pools[pool] = None
            if count:
                pool.backlog[name] = count
            else:
                del pool.backlog[name]
