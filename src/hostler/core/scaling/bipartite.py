"""Find a maximum bipartite matching of queued jobs to targets, by augmenting paths.

A target is a pool and, if that is fenced, one repository. Jobs of one queue are interchangeable, so
the matching is a flow of counts from queues to targets.
"""

from collections.abc import Callable, Iterable

from hostler.core.model.state import ForgeState, PoolState, Queue, RunnerSupply, Target

Room = Callable[[Target], int]


class Matching:
    """A matching in progress. `load` is by target, and `unmatched` by queue."""

    __slots__ = ("flow", "load", "pools", "unmatched")

    def __init__(self, forge: ForgeState, changed: dict[PoolState, None] | None) -> None:
        """Start an empty matching over the changed pools and those linked to them, or all."""
        self.pools: dict[PoolState, None] | None = None
        queues: Iterable[Queue] = forge.queues.values()
        if changed is not None and forge.spec.max_runners is None:  # a cap ties them all
            self.pools, queues = linked(forge, changed)
        self.unmatched = {queue: len(queue.jobs) for queue in queues if queue.takers}
        self.load: dict[Target, int] = {}
        self.flow: dict[Target, dict[Queue, int]] = {}

    def concerns(self, pool: PoolState) -> bool:
        """Whether the pool is part of this matching."""
        return self.pools is None or pool in self.pools

    def supplies(self, forge: ForgeState) -> dict[Target, RunnerSupply]:
        """Return the runners and waiting leases of the pools that are part of this matching."""
        if self.pools is None:
            return dict(forge.runner_supply)
        found: dict[Target, RunnerSupply] = {}
        for pool in self.pools:
            found.update(forge.supplies_of.get(pool, ()))
        return found

    def fill(self, limits: dict[Target, int]) -> None:
        """Match as many jobs as fit within each target's limit. No target's load ever falls."""
        load = self.load

        def room(target: Target) -> int:
            return limits.get(target, 0) - load.get(target, 0)

        for queue in sorted(self.unmatched, key=lambda queue: queue.times[0]):
            while queue in self.unmatched and self.push(queue, room, self.unmatched[queue]):
                pass

    def push(
        self,
        start: Queue,
        room: Room,
        most: int,
        preference: Callable[[Target], tuple[float, ...]] | None = None,
    ) -> Target | None:
        """Match up to `most` more jobs of `start`, moving other queues' jobs aside if need be.

        Return the target whose load has grown, or None if there is no room. `preference` is given
        for a new lease, which only the queues' present targets may have.
        """
        reached_by: dict[Target, Queue] = {}
        leaves: dict[Queue, Target | None] = {start: None}
        frontier = [start]
        for queue in frontier:
            targets = queue.takers if preference is None else queue.targets
            if preference is not None and len(targets) > 1:
                targets = tuple(sorted(targets, key=preference))
            for target in targets:
                if target in reached_by:
                    continue
                reached_by[target] = queue
                free = room(target)
                if free > 0:
                    self._augment(target, min(free, most), reached_by, leaves)
                    return target
                for other in self.flow.get(target, ()):
                    if other not in leaves:
                        leaves[other] = target
                        frontier.append(other)
        return None

    def _augment(
        self,
        end: Target,
        amount: int,
        reached_by: dict[Target, Queue],
        leaves: dict[Queue, Target | None],
    ) -> None:
        path: list[tuple[Queue, Target | None, Target]] = []
        target: Target | None = end
        while target is not None:
            queue = reached_by[target]
            source = leaves[queue]
            path.append((queue, source, target))
            if source is not None:
                amount = min(amount, self.flow[source][queue])
            target = source
        for queue, source, goal in path:
            gaining = self.flow.setdefault(goal, {})
            gaining[queue] = gaining.get(queue, 0) + amount
            losing = self.unmatched if source is None else self.flow[source]
            losing[queue] -= amount
            if not losing[queue]:
                del losing[queue]
        self.load[end] = self.load.get(end, 0) + amount


def linked(
    forge: ForgeState, changed: dict[PoolState, None]
) -> tuple[dict[PoolState, None], list[Queue]]:
    """Return these pools with all that share jobs with them, however indirectly,
    and their queues.
    """
    pools, frontier = dict(changed), list(changed)
    queues: dict[int, Queue] = {}
    for pool in frontier:
        for queue in forge.queues_of.get(pool, ()):
            if queue.number not in queues:
                queues[queue.number] = queue
                for other, _ in queue.takers:
                    if other not in pools:
                        pools[other] = None
                        frontier.append(other)
    return pools, [queues[number] for number in sorted(queues)]
