"""Work out from the records what the match pass keeps in indexes, and compare the two."""

from collections import Counter

from hostler.core.accounting import capacity, claims, routing
from hostler.core.scaling.bipartite import Matching


def check(state):
    assert set(state.callers) == {lease for lease in state.leases.values() if not lease.forge}
    lines = [cap.line for cap in state.capped] + [f.runner_cap_line for f in state.forges.values()]
    for line in lines:
        assert [line[pool] for pool in line] == sorted(line[pool] for pool in line)
        assert all(state.pools[pool.spec.name] is pool for pool in line)
    for forge in state.forges.values():
        _check_queues(state, forge)
        if forge.stale_until <= state.now:
            _check_backlog(state, forge)


def _check_queues(state, forge):
    for queue in forge.queues.values():
        assert queue.by_labels == Counter(job.labels for job in queue.jobs)
        assert list(queue.positions) == [pool for pool, _ in queue.takers]
        (pools,) = {routing.fitting(state, forge, job) for job in queue.jobs}
        labels, name = queue.jobs.at(0).labels, forge.spec.name
        declared = [pool for pool in forge.declared if labels <= pool.spec.offers[name]]
        assert not declared or set(pools) <= set(declared)
        assert [forge.declared[n] for n in sorted(routing.declaring(forge, labels))] == declared


def _check_backlog(state, forge):
    name, queues = forge.spec.name, [queue for queue in forge.queues.values() if queue.takers]
    limits = Counter(claims.by_target(state, forge))
    limits.update({target: supply.size for target, supply in forge.runner_supply.items()})
    afresh = Matching(forge, {}, {queue: queue.takers for queue in queues})
    afresh.fill(limits)
    assert sum(queue.unmatched for queue in queues) == sum(afresh.unmatched.values())
    for pool in forge.pools:
        short = {queue for queue in queues if queue.unmatched and pool in queue.fits}
        assert set(pool.backlog.get(name, ())) == short
        assert (name in pool.backlog) == bool(short)
        assert short or pool not in forge.runner_cap_line
        if pool not in forge.open_pools:
            assert not capacity.own_room(pool) and capacity.headroom(state, pool) <= 0
            own = sum(len(q.jobs) for q in forge.queues_of.get(pool, ()) if len(q.takers) == 1)
            assert sum(n for (each, _), n in limits.items() if each is pool) <= own
