"""A largest matching of queued jobs to pools, grown one augmenting path at a time."""

from collections.abc import Callable, Iterable

from hostler.core.state import ForgeState, PoolState, Queue

Room = Callable[[PoolState], int]


class Matching:
    __slots__ = ("flow", "load", "pools", "unmatched")

    def __init__(self, forge: ForgeState, changed: dict[PoolState, None] | None) -> None:
        """Over the pools that changed and those that share jobs with them, or else over all."""
        self.pools: dict[PoolState, None] | None = None
        queues: Iterable[Queue] = forge.queues.values()
        if changed is not None and forge.spec.max_runners is None:  # a cap ties them all
            self.pools, queues = linked(forge, changed)
        self.unmatched = {queue: len(queue.jobs) for queue in queues if queue.fits}
        self.load: dict[PoolState, int] = {}
        self.flow: dict[PoolState, dict[Queue, int]] = {}

    def concerns(self, pool: PoolState) -> bool:
        return self.pools is None or pool in self.pools

    def fill(self, limits: dict[PoolState, int]) -> None:
        """Match all that fit within each pool's limit. No pool's load ever falls."""
        load = self.load

        def room(pool: PoolState) -> int:
            return limits.get(pool, 0) - load.get(pool, 0)

        for queue in list(self.unmatched):
            while queue in self.unmatched and self.push(queue, room, self.unmatched[queue]):
                pass

    def push(
        self,
        start: Queue,
        room: Room,
        most: int,
        preference: Callable[[PoolState], tuple[float, ...]] | None = None,
    ) -> PoolState | None:
        """Match more of `start`'s jobs, moving others aside if need be. The pool that grew."""
        reached_by: dict[PoolState, Queue] = {}
        leaves: dict[Queue, PoolState | None] = {start: None}
        frontier = [start]
        for queue in frontier:
            pools = queue.fits
            if preference is not None and len(pools) > 1:
                pools = tuple(sorted(pools, key=preference))
            for pool in pools:
                if pool in reached_by:
                    continue
                reached_by[pool] = queue
                free = room(pool)
                if free > 0:
                    self._augment(pool, min(free, most), reached_by, leaves)
                    return pool
                for other in self.flow.get(pool, ()):
                    if other not in leaves:
                        leaves[other] = pool
                        frontier.append(other)
        return None

    def _augment(
        self,
        end: PoolState,
        amount: int,
        reached_by: dict[PoolState, Queue],
        leaves: dict[Queue, PoolState | None],
    ) -> None:
        path: list[tuple[Queue, PoolState | None, PoolState]] = []
        pool: PoolState | None = end
        while pool is not None:
            queue = reached_by[pool]
            source = leaves[queue]
            path.append((queue, source, pool))
            if source is not None:
                amount = min(amount, self.flow[source][queue])
            pool = source
        for queue, source, target in path:
            gaining = self.flow.setdefault(target, {})
            gaining[queue] = gaining.get(queue, 0) + amount
            losing = self.unmatched if source is None else self.flow[source]
            losing[queue] -= amount
            if not losing[queue]:
                del losing[queue]
        self.load[end] = self.load.get(end, 0) + amount


def linked(
    forge: ForgeState, changed: dict[PoolState, None]
) -> tuple[dict[PoolState, None], list[Queue]]:
    """These pools and all that share jobs with them, at any remove; and their queues."""
    pools, frontier = dict(changed), list(changed)
    queues: dict[int, Queue] = {}
    for pool in frontier:
        for queue in forge.queues_of.get(pool, ()):
            if queue.number not in queues:
                queues[queue.number] = queue
                for other in queue.fits:
                    if other not in pools:
                        pools[other] = None
                        frontier.append(other)
    return pools, [queues[number] for number in sorted(queues)]
