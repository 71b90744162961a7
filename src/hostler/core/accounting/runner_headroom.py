"""Work out how many more runners may be started for one forge in one pool."""

from hostler.core.accounting import backoff, capacity
from hostler.core.model.problem_keys import ProblemKey, ProblemKind, runner_backoffs
from hostler.core.model.records import tenant_name
from hostler.core.model.state import ForgeState, State, Target


def backoffs(forge: str, target: Target) -> tuple[ProblemKey, ...]:
    """Return the keys of the backoffs that can hold up this target's runners."""
    pool, repo = target
    keys = runner_backoffs(forge, pool.spec.name)
    return (*keys, ProblemKind.REGISTER_IN_REPO(forge, repo)) if repo else keys


def startable(state: State, forge: ForgeState, target: Target) -> float:
    """Return how many runners the pauses, backoffs and `max_runners` allow, whatever the room."""
    if state.stopping or target[0].paused:
        return 0
    left = forge.runners_left
    if left and state.problems:
        return min(left, backoff.attempts_allowed(state, backoffs(forge.spec.name, target)))
    return left


def room(state: State, forge: ForgeState, target: Target) -> int:
    """Return how many runner leases could be opened for the target now."""
    if not startable(state, forge, target):
        return 0
    pool, repo = target
    if pool.spec.dedicates:
        return capacity.headroom_for(state, pool, tenant_name(forge.spec.name, repo))
    return capacity.headroom(state, pool)
