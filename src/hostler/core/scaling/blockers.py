"""Say why a pool keeps someone waiting.

`status`, `why`, the dashboard and the metrics all ask here.
"""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf

from hostler.core.accounting import backlog, backoff, budget, capacity, caps
from hostler.core.model.loads import PARTS
from hostler.core.model.problem_keys import (
    ProblemKey,
    ProblemKind,
    machine_backoffs,
    runner_backoffs,
)
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Decision, Problem
from hostler.core.model.state import ForgeState, PoolState, SharedCap, State


class BlockerKind(Enum):
    """What can hold up a pool. Several are named in this order."""

    PAUSED = auto()
    STOPPING = auto()
    RUNNERS_FAIL = auto()
    REPO_REFUSES = auto()
    MACHINES_FAIL = auto()
    BUDGET = auto()
    FORGE_CAP = auto()
    POOL_CAP = auto()
    RATE_LIMIT = auto()
    PROVIDER_CAP = auto()
    NO_CATALOG = auto()


_REASONS = {
    BlockerKind.POOL_CAP: Reason.POOL_AT_OWN_CAP,
    BlockerKind.PROVIDER_CAP: Reason.POOL_AT_PROVIDER_CAP,
    BlockerKind.FORGE_CAP: Reason.POOL_AT_FORGE_CAP,
    BlockerKind.PAUSED: Reason.POOL_HALTED,
    BlockerKind.STOPPING: Reason.POOL_HALTED,
    BlockerKind.BUDGET: Reason.POOL_AT_BUDGET,
    BlockerKind.RATE_LIMIT: Reason.POOL_AT_RATE,
    BlockerKind.MACHINES_FAIL: Reason.POOL_MACHINES_FAIL,
    BlockerKind.RUNNERS_FAIL: Reason.POOL_RUNNERS_FAIL,
    BlockerKind.REPO_REFUSES: Reason.POOL_RUNNERS_FAIL,
}


@dataclass(frozen=True, slots=True)
class Blocker:
    """One cause of a wait, with the forge, provider or repository that it concerns."""

    kind: BlockerKind
    sentence: str
    forge: str = ""
    provider: str = ""
    repo: str = ""
    key: str = ""  # of a provider's cap: the config key that sets it
    is_held: bool = False  # there is room under that, for a larger machine

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.kind.name, self.forge, self.provider, self.repo)))


def unserved(state: State, pool: PoolState) -> int:
    """Count the jobs and callers that wait for the pool with no machine on the way."""
    admitted = len(pool.waiting)
    if admitted and not pool.paused:
        admitted = min(admitted, max(0, capacity.shortfall(state, pool, 0)))
    return backlog.total(pool) + len(pool.pending_admission) + admitted


def of_pool(state: State, pool: PoolState) -> list[Blocker]:
    """Return the blockers for all who wait in the pool.

    There are none if each has a machine coming.
    """
    if not (waiting := unserved(state, pool)):
        return []
    found: list[Blocker] = []
    for forge in (state.forges[name] for name in pool.backlog):
        repos = dict.fromkeys(queue.repo for queue in forge.queues_of.get(pool, ()))
        refused = [each for repo in repos if (each := of_repo(state, forge, repo))]
        found += refused if len(refused) == len(repos) > 0 else of_requester(state, pool, forge)
    if waiting > backlog.total(pool):
        found += of_requester(state, pool, None)
    return sorted(dict.fromkeys(found), key=lambda blocker: blocker.kind.value)


def of_repo(state: State, forge: ForgeState, repo: str) -> Blocker | None:
    """Return the blocker for a repository that refuses to register runners, if it does."""
    name = forge.spec.name
    problem = backoff.blocking(state, (ProblemKind.REGISTER_IN_REPO(name, repo),)) if repo else None
    return Blocker(BlockerKind.REPO_REFUSES, problem.message, name, repo=repo) if problem else None


def of_requester(state: State, pool: PoolState, forge: ForgeState | None) -> list[Blocker]:
    """Return the blockers for a job of this forge, or with none for a caller.

    Several providers may each have their own. The first is the one to fix first. So a cap is not
    named if attempts that keep failing fill it, nor if a spent budget would allow no machine
    anyway.
    """
    name, root = pool.spec.name, pool.root.spec.name
    if pool.paused:
        return [Blocker(BlockerKind.PAUSED, f"pool {root} is {pool.mode}")]
    if state.stopping:
        return [Blocker(BlockerKind.STOPPING, "hostler is shutting down")]
    if forge and (problem := _failing(state, pool, runner_backoffs(forge.spec.name, name))):
        return [Blocker(BlockerKind.RUNNERS_FAIL, problem.message, forge.spec.name)]
    withheld = [each for each in pool.capped if pool in each.withheld]
    has_room = not withheld and capacity.headroom(state, pool) > 0
    if not has_room and not withheld and budget.exceeds(state, pool):
        limit = pool.spec.daily_budget
        return [Blocker(BlockerKind.BUDGET, f"pool {root} has spent its daily budget of {limit:g}")]
    providers = [_of_provider(state, pool, source.provider) for source in pool.spec.sources]
    failing = [each for each in providers if each and each.kind is BlockerKind.MACHINES_FAIL]
    if not (has_room or pool.in_use) and 0 < len(failing) == len(providers):
        return failing
    if forge and (cap := forge.spec.max_runners) is not None and forge.leases >= cap:
        sentence = f"forge {forge.spec.name} is at its cap of {cap} runners"
        return [Blocker(BlockerKind.FORGE_CAP, sentence, forge.spec.name)]
    if withheld:
        return [_at_cap(cap, pool) for cap in withheld]
    # The last room under a pool's cap may be held for a job that waits at a provider's.
    only_held = pool.cap and caps.free(pool.cap).machines > 0 and any(providers)
    if not capacity.pool_room(pool) and not only_held:
        return [_pool_cap(pool)]
    if problem := backoff.blocking(state, (ProblemKind.CREATE_RATE(name),)):
        return [Blocker(BlockerKind.RATE_LIMIT, problem.message)]
    if not all(providers) and capacity.pool_room(pool) <= capacity.machines_owed(pool):
        return [_pool_cap(pool, ", with reservations")]
    return sorted(filter(None, providers), key=lambda blocker: blocker.kind.value)


def _failing(state: State, pool: PoolState, keys: tuple[ProblemKey, ...]) -> Problem | None:
    """Return a backoff that holds now, or a failure after which nothing in the pool is at work."""
    if pool.in_use or not state.problems:
        return backoff.blocking(state, keys)
    found = filter(None, map(state.problems.get, keys))
    return backoff.blocking(state, keys) or max(found, key=lambda p: p.failed_at, default=None)


def _of_provider(state: State, pool: PoolState, name: str) -> Blocker | None:
    keys = machine_backoffs(pool.spec.name, name)
    provider = state.providers[name]
    if name in pool.unread:
        cause = provider.spec.catalog_error
        sentence = f"the sizes of provider {name} " + (
            f"cannot be read: {cause}" if cause else "are being read"
        )
        return Blocker(BlockerKind.NO_CATALOG, sentence, provider=name)
    cap = provider.cap
    full = cap and capacity.provider_room(provider, pool) <= pool.promises.get(cap, 0)
    others = (
        full and not pool.uncertain and any(key not in pool.machines for key in provider.machines)
    )
    # Room that another pool holds is not freed by fixing this one.
    problem = backoff.blocking(state, keys) if others else _failing(state, pool, keys)
    if problem:
        return Blocker(BlockerKind.MACHINES_FAIL, problem.message, provider=name)
    return _at_cap(cap, pool) if cap and full else None


def _pool_cap(pool: PoolState, remark: str = "") -> Blocker:
    spec = pool.root.spec
    sentence = f"pool {spec.name} is at its cap of {spec.max_machines}{remark}"
    return Blocker(BlockerKind.POOL_CAP, sentence)


def _at_cap(cap: SharedCap, pool: PoolState) -> Blocker:
    """Name the limit that leaves the least room for one of the pool's machines."""
    if cap.pool:
        return _pool_cap(pool)
    need, spare = pool.capped[cap], caps.spare(cap)
    part = min(range(3), key=lambda n: spare[n] / need[n] if need[n] else inf) if cap.weighs else 0
    key, unit = (("max_machines", ""), ("max_cpus", " CPUs"), ("max_memory", " GB"))[part]
    limit = f"{cap.limit[part] / PARTS:.4g}{unit}" if part else cap.limit.machines
    sentence = f"provider {cap.provider} is at its cap of {'1 CPU' if limit == '1 CPUs' else limit}"
    held = caps.free(cap).minus(cap.promised).fits(need) > 0 >= spare.fits(need) and cap.weighs
    if held:
        sentence += ", counting what is held for a larger job that has waited longer"
    return Blocker(BlockerKind.PROVIDER_CAP, sentence, provider=cap.provider, key=key, is_held=held)


def sentence(found_blockers: list[Blocker]) -> str:
    return "; ".join(dict.fromkeys(blocker.sentence for blocker in found_blockers))


def explain(state: State, pool: PoolState) -> None:
    """Record in the history why the pool keeps someone waiting, each time that
    the cause changes.
    """
    if any(state.forges[name].stale_until > state.now for name in pool.spec.offers):
        return  # its stored jobs wait for the first read, and what was recorded stands
    found = of_pool(state, pool)
    kinds = " ".join(blocker.id for blocker in found)
    if kinds == pool.memory.blocker:
        return
    pool.memory.blocker = kinds
    state.remember(pool)
    if found:
        waiting = backlog.total(pool) + len(pool.pending_admission)
        numbers = f"{waiting} more in line, {capacity.numbers(pool)}"
        message = Message(
            _REASONS.get(found[0].kind, Reason.POOL_BLOCKED), sentence(found), numbers
        )
        state.decisions.append(Decision(state.now, "pool.waiting", message, pool.spec.name))
    else:
        message = Reason.POOL_UNBLOCKED()
        state.decisions.append(Decision(state.now, "pool.served", message, pool.spec.name))
