"""Decide whether a machine that waits for room, such as a pod with no node, goes on waiting.

A node autoscaler adds a node only for a pod that stays pending.
"""

from dataclasses import replace

from hostler.core.accounting import backoff, capacity
from hostler.core.model.problem_keys import machine_backoffs
from hostler.core.model.records import NEVER, Machine
from hostler.core.model.state import State
from hostler.core.reports import Power, Sighting


def judged(state: State, machine: Machine, sighting: Sighting) -> Sighting:
    """Return the sighting to act on: a machine with nowhere better to go is still starting."""
    if not sighting.unplaced:
        return sighting
    machine.unplaced_at = state.now
    if _has_room_elsewhere(state, machine):
        return sighting
    return replace(sighting, power=Power.STARTING)


def _has_room_elsewhere(state: State, machine: Machine) -> bool:
    """Whether another of the pool's providers is under its cap, and has not failed lately.

    The end of its backoff is not enough: two full clusters would pass the job back and forth, and
    neither would grow.
    """
    pool = state.pools.get(machine.subpool)
    return pool is not None and any(
        source.provider != machine.provider
        and capacity.provider_room(state.providers[source.provider], pool) > 0
        and backoff.failed_at(state, machine_backoffs(machine.subpool, source.provider)) == NEVER
        for source in pool.spec.sources
    )
