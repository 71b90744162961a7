"""Follow new servers until they have started or failed.

A server that is about to start reads as "off", like one that has halted. Only its actions tell them
apart, and say why a server has failed or vanished.
"""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass

from hostler.core.reports import Power, Sighting
from hostler.providers.hetzner import wire
from hostler.providers.hetzner.api import Api
from hostler.util.http_client import excerpt

ACTIONS_A_READ = 25


@dataclass(slots=True)
class _PendingCreate:
    ref: str
    choice: str
    actions: dict[int, wire.Action]


class PendingCreates:
    def __init__(self, api: Api, sold_out: MutableMapping[str, None]) -> None:
        self._api = api
        self._sold_out = sold_out
        self._pending: dict[str, _PendingCreate] = {}

    def add(self, machine_id: str, choice: str, created: wire.Created) -> None:
        actions = {a.id: a for a in (created.action, *(created.next_actions or ()))}
        self._pending[machine_id] = _PendingCreate(str(created.server.id), choice, actions)

    def forget(self, machine_id: str) -> None:
        self._pending.pop(machine_id, None)

    def forget_server(self, ref: str) -> None:
        self._pending = {key: each for key, each in self._pending.items() if each.ref != ref}

    async def unfinished(self, only: str = "") -> dict[str, Sighting]:
        """Return the machines that are still starting or have failed to, by id. Forget the rest."""
        pending = {key: create for key, create in self._pending.items() if only in ("", key)}
        running = {
            action.id: create
            for create in pending.values()
            for action in create.actions.values()
            if action.status == "running"
        }
        ids = list(running)
        for start in range(0, len(ids), ACTIONS_A_READ):
            asked = ids[start : start + ACTIONS_A_READ]
            read = {a.id: a for a in await self._api.every(wire.Action, "/actions", id=asked)}
            for number in asked:
                if number in read:
                    running[number].actions[number] = read[number]
                else:  # it went with its server
                    running[number].actions.pop(number, None)
        found = {}
        for key, create in pending.items():
            if seen := sighting_from_actions(key, create.ref, create.actions.values()):
                found[key] = seen
                if seen.power is Power.NO_CAPACITY:
                    self._sold_out[create.choice] = None
            else:
                self.forget(key)
        return found


def sighting_from_actions(
    machine_id: str, ref: str, actions: Iterable[wire.Action]
) -> Sighting | None:
    """Return the state that a server's actions show, or None if they have all succeeded."""
    unfinished = [action for action in actions if action.status != "success"]
    for action in unfinished:
        if action.status == "error":
            full = action.error is not None and action.error.sold_out
            detail = excerpt(f"{action.command} failed: {action.error or 'no cause was given'}")
            return Sighting(machine_id, Power.NO_CAPACITY if full else Power.BROKEN, ref, detail)
    return Sighting(machine_id, Power.STARTING, ref) if unfinished else None
