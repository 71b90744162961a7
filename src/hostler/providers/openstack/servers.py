"""Find our Nova servers, read their state, and change it."""

import asyncio
import ipaddress
from typing import NamedTuple
from urllib.parse import quote

from hostler.core.reports import MachineRef, Power, Sighting
from hostler.errors import NoCapacity, Unavailable
from hostler.providers.openstack import errors
from hostler.providers.openstack.api import NOVA, Api, Json, Reply
from hostler.providers.openstack.ownership import AWAKE, Ownership, machine_of
from hostler.util.retries import delays

CONSOLE_LINES = 2000
POWERED_ON = 1  # of OS-EXT-STS:power_state


class Sleep(NamedTuple):
    """One way to suspend a server: the statuses that result, and the action that undoes it."""

    statuses: tuple[str, ...]
    wake: str


SLEEPS = {
    "os-stop": Sleep(("SHUTOFF",), "os-start"),
    "suspend": Sleep(("SUSPENDED",), "resume"),
    "shelve": Sleep(("SHELVED", "SHELVED_OFFLOADED"), "unshelve"),
    "pause": Sleep(("PAUSED",), "unpause"),
}
_WAKE = {status: sleep.wake for sleep in SLEEPS.values() for status in sleep.statuses}
# Any other, such as MIGRATING or UNKNOWN, may be the state of a server with a job on it.
_POWERS = {
    **dict.fromkeys(_WAKE, Power.SUSPENDED),
    "BUILD": Power.STARTING,
    "SHUTOFF": Power.STOPPED,
    "SOFT_DELETED": Power.DELETING,
}


def sighting(server: Json) -> Sighting:
    status, detail = server.get("status"), ""
    if _task(server) in ("deleting", "soft-deleting"):
        power = Power.DELETING
    elif status == "ERROR":
        detail = errors.plain((server.get("fault") or {}).get("message") or "Nova gives no cause")
        if server.get("OS-EXT-STS:power_state") == POWERED_ON:
            power = Power.RUNNING  # a failed migration leaves the guest running
        elif server.get("OS-SRV-USG:launched_at"):
            power = Power.STOPPED  # which says nothing against the config
        else:
            power = Power.NO_CAPACITY if errors.lacks_capacity(detail) else Power.BROKEN
    else:
        power = _POWERS.get(str(status), Power.RUNNING)
    final = power is Power.STOPPED and AWAKE in server.get("tags", ())
    return Sighting(machine_of(server), power, server["id"], detail, final=final)


def address(server: Json, networks: tuple[str, ...]) -> str | None:
    """Return a server's best address: floating before fixed, by order of `networks`, IPv4 first."""
    ranked = [
        (
            entry.get("OS-EXT-IPS:type") != "floating",
            networks.index(network) if network in networks else len(networks),
            ipaddress.ip_address(entry["addr"]).version,
            str(entry["addr"]),
        )
        for network, entries in (server.get("addresses") or {}).items()
        for entry in entries
    ]
    return min(ranked)[-1] if ranked else None


def _task(server: Json) -> str | None:
    return server.get("OS-EXT-STS:task_state")


class Servers:
    def __init__(self, api: Api, ownership: Ownership) -> None:
        self._api = api
        self._ownership = ownership

    async def create(self, body: Json) -> str:
        return str((await self._api.send(NOVA, "POST", "/servers", body)).read("server")["id"])

    async def owned(self, machine_id: str = "") -> list[Json]:
        tags = ",".join(self._ownership.tags(machine_id))
        listed = await self._api.pages(NOVA, "/servers/detail", "servers", tags=tags)
        return self._ownership.on(listed, machine_id)

    async def find(self, machine: MachineRef) -> Json | None:
        if machine.ref and (server := await self._read(machine.ref, machine.id)):
            return server
        # The reply to its create was lost, or a proxy sent that request twice and left a twin.
        for server in await self.owned(machine.id):
            # A list has no fault for a server in another cell than the API's own.
            failed = server.get("status") == "ERROR"
            return await self._read(server["id"], machine.id) if failed else server
        return None

    async def is_gone(self, ref: str) -> bool:
        return bool(ref) and await self._read(ref) is None

    async def _read(self, ref: str, machine_id: str = "") -> Json | None:
        reply = await self._api.send(NOVA, "GET", _path(ref))
        if reply.absent or (server := reply.read("server")).get("status") == "DELETED":
            return None
        # It is ours by its id, even if its metadata has been replaced or is out of reach.
        return {**server, "metadata": self._ownership.metadata(machine_id)}

    async def delete(self, server: Json) -> None:
        # Where a cloud keeps deleted servers for a while, only this frees their volumes.
        reply = await self._act(server, "forceDelete")
        if reply.status in (400, 403, 404, 409):
            reply = await self._api.send(NOVA, "DELETE", _path(server["id"]))
        if not (reply.ok or reply.absent):
            raise reply.error()

    async def console(self, server: Json) -> str:
        reply = await self._act(server, "os-getConsoleOutput", {"length": CONSOLE_LINES})
        if reply.status in (404, 409, 501):  # it has no host, or its hypervisor keeps no log
            return ""
        return str(reply.read("output", str))

    async def snapshot(self, server: Json, name: str, properties: Json) -> None:
        """Have Nova begin to upload the server's own disk as an image."""
        form = {"name": name, "metadata": properties}
        (await self._act(server, "createImage", form)).read("image_id", str)

    async def suspend(self, machine: MachineRef, action: str) -> None:
        await self._mark_awake(machine, False)
        await self._change(machine, tuple(_WAKE), {"ACTIVE": action})

    async def resume(self, machine: MachineRef) -> None:
        await self._change(machine, ("ACTIVE",), _WAKE)
        await self._mark_awake(machine, True)

    async def _mark_awake(self, machine: MachineRef, awake: bool) -> None:
        server = await self.find(machine)
        if server and (AWAKE in server.get("tags", ())) != awake:
            path = f"{_path(server['id'])}/tags/{AWAKE}"
            reply = await self._api.send(NOVA, "PUT" if awake else "DELETE", path)
            if not (reply.ok or reply.absent):
                raise reply.error()

    async def _change(
        self, machine: MachineRef, goal: tuple[str, ...], actions: dict[str, str]
    ) -> None:
        """Send the action for the server's status, and wait until its status is in `goal`.

        Nova refuses the next change until then. There is no limit but the caller's timeout.
        """
        accepted = ""
        for pause in delays(0.2, 5.0, factor=1.4):
            if (server := await self.find(machine)) is None:
                raise Unavailable(f"the server {machine.id} is gone")
            status, seen = server.get("status", ""), sighting(server)
            if status == "ERROR" or seen.power is Power.DELETING:
                kind = NoCapacity if "ACTIVE" in goal else Unavailable
                raise kind(f"the server {machine.id} has failed: {seen.detail or 'it is deleted'}")
            if not _task(server) and status in goal:
                return
            if not _task(server) and status in actions:
                if accepted:  # an unshelve that finds no host ends like this, with no fault
                    kind = NoCapacity if accepted == "unshelve" else Unavailable
                    raise kind(f"Nova accepted {accepted}, but left {machine.id} {status}")
                reply = await self._act(server, actions[status])
                if reply.ok:
                    accepted = actions[status]
                elif reply.status != 409 or "locked" in errors.explanation(reply.body):
                    raise reply.error()
            await asyncio.sleep(pause)

    async def _act(self, server: Json, action: str, arguments: Json | None = None) -> Reply:
        path = f"{_path(server['id'])}/action"
        return await self._api.send(NOVA, "POST", path, {action: arguments})


def _path(ref: str) -> str:
    return f"/servers/{quote(ref, safe='')}"
