"""Find a maximum bipartite matching of queued jobs to targets, by augmenting paths.

A target is a pool and, if that is fenced, one repository. Jobs of one queue are interchangeable, so
the matching is a flow of counts from queues to targets.
"""

from collections.abc import Callable, Sequence

from hostler.core.accounting import routing
from hostler.core.model.state import ForgeState, PoolState, Queue, RunnerSupply, Target

Room = Callable[[Target], int]
Choices = Callable[[Queue], Sequence[Target]]  # the best first
Takers = dict[Queue, Sequence[Target]]


class Matching:
    """A matching in progress. `load` is by target, and `unmatched` by queue."""

    __slots__ = ("flow", "forge", "load", "pools", "takers", "unmatched")

    def __init__(self, forge: ForgeState, pools: dict[PoolState, None], takers: Takers) -> None:
        """Start an empty matching over these pools, and these queues with their takers in them."""
        self.forge, self.pools, self.takers = forge, pools, takers
        self.unmatched = {queue: len(queue.jobs) for queue in takers}
        self.load: dict[Target, int] = {}
        self.flow: dict[Target, dict[Queue, int]] = {}

    def targets(self, queue: Queue) -> Sequence[Target]:
        """Return those of the queue's takers here in which it may open a lease."""
        takers, count = self.takers[queue], len(queue.targets)
        if count == len(queue.takers):
            return takers
        return [target for target in takers if queue.positions[target[0]] < count]

    def supplies(self) -> dict[Target, RunnerSupply]:
        """Return the runners and waiting leases of the pools that are part of this matching."""
        found: dict[Target, RunnerSupply] = {}
        for pool in self.pools:
            found.update(self.forge.supplies_of.get(pool, ()))
        return found

    def fill(self, limits: dict[Target, int]) -> None:
        """Match as many jobs as fit within each target's limit. No target's load ever falls."""
        load = self.load

        def room(target: Target) -> int:
            return limits.get(target, 0) - load.get(target, 0)

        not_full = {queue: list(reversed(takers)) for queue, takers in self.takers.items()}

        def choices(queue: Queue) -> Sequence[Target]:
            """Go straight to a taker with room, if there is one. A full one stays full."""
            rest = not_full[queue]
            while rest and room(rest[-1]) <= 0:
                rest.pop()
            return rest[-1:] or self.takers[queue]

        for queue in sorted(self.unmatched, key=lambda queue: queue.times[0]):
            while (most := self.unmatched.get(queue)) and self.push(queue, choices, room, most):
                pass

    def push(self, start: Queue, choices: Choices, room: Room, most: int) -> Target | None:
        """Match up to `most` more jobs of `start`, moving other queues' jobs aside if need be.

        Return the target whose load has grown, or None if there is no room.
        """
        reached_by: dict[Target, Queue] = {}
        leaves: dict[Queue, Target | None] = {start: None}
        frontier = [start]
        for queue in frontier:
            for target in choices(queue):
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
) -> tuple[dict[PoolState, None], Takers]:
    """Return these pools with the open ones that share jobs with them, however indirectly,
    and their queues.
    """
    pools, frontier = dict(changed), list(changed)
    takers: Takers = {}
    for pool in frontier:
        for queue in forge.queues_of.get(pool, ()):
            if queue not in takers:
                takers[queue] = routing.open_takers(forge, queue)
                for other, _ in takers[queue]:
                    if other not in pools:
                        pools[other] = None
                        frontier.append(other)
    if len(takers) > 1:
        takers = dict(sorted(takers.items(), key=lambda item: item[0].number))
    return pools, takers
