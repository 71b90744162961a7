"""Why a pool keeps someone waiting."""

from hostler.core import backoff, budget, capacity, fences
from hostler.core.model import Decision
from hostler.core.state import PoolState, State


def obstacle(state: State, pool: PoolState) -> tuple[str, str]:
    """A stable kind and a sentence; both empty when all who wait have a machine on the way."""
    if pool.paused and (pool.backlog or pool.knocking or pool.waiting):
        return "paused", f"pool {pool.spec.name} is {pool.mode}"
    if not pool.backlog and not pool.knocking and capacity.needed(pool) <= pool.supply:
        return "", ""
    name = pool.spec.name
    for forge_name in pool.backlog:
        forge = state.forges[forge_name]
        repos = [queue.repo for queue in forge.queues_of.get(pool, ()) if queue.repo]
        gates = (
            *backoff.runner_gates(forge_name, name),
            *(fences.gate(forge_name, r) for r in repos),
        )
        if problem := backoff.blocking(state, gates):
            return problem.id, problem.message
        cap = forge.spec.max_runners
        if cap is not None and forge.leases >= cap:
            return f"cap/forge/{forge_name}", f"forge {forge_name} is at its cap of {cap} runners"
    if not capacity.pool_room(pool):
        return "cap/pool", f"pool {name} is at its cap of {pool.spec.max_machines}"
    limit = f"budget/{name}" if budget.exceeds(state, pool) else f"rate/{name}"
    if problem := backoff.blocking(state, (limit,)):
        return problem.id, problem.message
    kinds, sentences = [], []
    for source in pool.spec.sources:
        provider = state.providers[source.provider]
        if problem := backoff.blocking(state, backoff.machine_gates(name, source.provider)):
            kinds.append(problem.id)
            sentences.append(problem.message)
        elif not capacity.provider_room(provider, pool):
            kinds.append(f"cap/provider/{source.provider}")
            cap = provider.spec.max_machines
            sentences.append(f"provider {source.provider} is at its cap of {cap}")
    return " ".join(kinds), "; ".join(sentences)


def explain(state: State, pool: PoolState) -> None:
    """Record the decision to wait, once for each cause."""
    kind, sentence = obstacle(state, pool)
    if kind == pool.obstacle:
        return
    pool.obstacle = kind
    if kind:
        unserved = sum(pool.backlog.values()) + len(pool.knocking)
        message = f"{sentence}: {unserved} more in line, {capacity.numbers(pool)}"
        state.decisions.append(Decision(state.now, "pool.waiting", message, pool.spec.name))
    else:
        message = "nobody waits for room now"
        state.decisions.append(Decision(state.now, "pool.served", message, pool.spec.name))
