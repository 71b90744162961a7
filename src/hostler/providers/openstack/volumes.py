"""Create and delete boot volumes.

Nova could create them, but it leaves them untagged, and loses one whose server fails or is deleted
while the image is being copied. So hostler creates them, and a machine counts as existing until its
volume is gone.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hostler.core.reports import Power, Sighting
from hostler.errors import AdapterError, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers.openstack import errors
from hostler.providers.openstack.api import CINDER, Api, Json
from hostler.providers.openstack.ownership import Ownership, machine_of
from hostler.util.retries import delays

HELD = ("reserved", "attaching", "in-use")


def sighting(volume: Json) -> Sighting:
    """Return the state of a machine that has a volume but no server."""
    status = volume["status"]
    power = Power.DELETING if status == "deleting" else Power.STOPPED
    detail = f"it has no server, only the volume {volume['id']} ({status})"
    return Sighting(machine_of(volume), power, "", detail)


class Volumes:
    def __init__(self, api: Api, ownership: Ownership) -> None:
        self._api = api
        self._ownership = ownership

    async def create(self, volume: Json, timeout: float) -> Json:
        """Create a volume, and return it once a server can boot from it."""
        reply = await self._api.send(CINDER, "POST", "/volumes", {"volume": volume})
        volume = reply.read("volume")
        deadline, state = time.monotonic() + timeout, volume["status"]
        for pause in delays(0.2, 5.0, factor=1.4):
            await asyncio.sleep(pause)
            try:
                reply = await self._api.send(CINDER, "GET", f"/volumes/{volume['id']}")
                volume = reply.read("volume")
                state = volume["status"]
            except AdapterError as error:
                state = f"unread ({error})"
            if state in ("available", "error") or reply.absent or time.monotonic() > deadline:
                break
        if state == "error":
            cause = await self._cause(volume)
            await self.discard(volume)
            raise NoCapacity(f"Cinder could not make the boot volume: {cause}")
        if state != "available":
            raise OutcomeUnknown(f"the boot volume is still {state}; see `volume_timeout`")
        return dict(volume)

    async def upload(self, volume: Json, name: str, properties: Json, timeout: float) -> None:
        """Have Cinder begin to upload an attached volume as an image.

        Cinder uploads only a volume that is free, so this makes a clone, which goes with the
        machine. Nova's own image would be a snapshot, which keeps the volume from being deleted.
        """
        kept = {key: volume[key] for key in ("name", "size")}
        marks = self._ownership.metadata(machine_of(volume))
        clone = await self.create(kept | {"source_volid": volume["id"], "metadata": marks}, timeout)
        usual = volume.get("volume_image_metadata", {}).get("disk_format", "raw")
        form = {"image_name": name, "disk_format": "raw" if volume.get("encrypted") else usual}
        # The image inherits the clone's image metadata, so it is marked from the start.
        for action in (
            {"os-set_image_metadata": {"metadata": properties}},
            {"os-volume_upload_image": form},
        ):
            reply = await self._api.send(CINDER, "POST", f"/volumes/{clone['id']}/action", action)
            if not reply.ok:
                raise reply.error()

    async def owned(self, machine_id: str = "") -> list[Json]:
        wanted = json.dumps(self._ownership.metadata(machine_id))
        listed = await self._api.pages(CINDER, "/volumes/detail", "volumes", metadata=wanted)
        # A volume restored from a backup of ours has our metadata, but can have another name.
        return [v for v in self._ownership.on(listed, machine_id) if v.get("name") == machine_of(v)]

    async def free(self, volume: Json, is_gone: Callable[[str], Awaitable[bool]]) -> None:
        """Delete a volume's attachments to servers that are gone.

        Nova deletes a server even if it fails to detach the volume, which then stays attached.
        """
        if volume["status"] in ("creating", "downloading", "available", "deleting"):
            return
        for held in await self._api.pages(
            CINDER, "/attachments", "attachments", volume_id=volume["id"]
        ):
            if held["volume_id"] == volume["id"] and await is_gone(held["instance"] or ""):
                reply = await self._api.send(CINDER, "DELETE", f"/attachments/{held['id']}")
                if not (reply.ok or reply.absent):
                    raise reply.error()

    async def delete(self, volume: Json) -> None:
        if volume["status"] == "deleting":
            return
        reply = await self._api.send(CINDER, "DELETE", f"/volumes/{volume['id']}")
        if reply.status == 400:  # it is being filled, is attached, or has a snapshot
            raise Unavailable(
                f"Cinder will not delete the volume {volume['id']} ({volume['status']}) yet: "
                f"{errors.explanation(reply.body)}"
            )
        if not (reply.ok or reply.absent):
            raise reply.error()

    async def discard(self, volume: Json) -> None:
        """Try to delete a volume. If that fails, the next list shows it as an orphan."""
        with suppress(AdapterError):
            await self.delete(volume)

    async def _cause(self, volume: Json) -> str:
        with suppress(AdapterError):
            query = {"resource_uuid": volume["id"]}
            reply = await self._api.send(CINDER, "GET", "/messages", query=query)
            for message in reply.read("messages", list):
                if message.get("resource_uuid") == volume["id"]:
                    return errors.plain(message.get("user_message"))
        return "it gives no cause"
