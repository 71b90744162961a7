"""Save stopped servers as Glance images, and delete those."""

import asyncio
from collections.abc import Sequence

from hostler.errors import Throttled, Unavailable
from hostler.providers.openstack.api import GLANCE, Api, Json
from hostler.providers.openstack.ownership import IMAGE, Ownership
from hostler.providers.port import SavedImage
from hostler.util.retries import delays

_UNFINISHED = ("queued", "saving", "uploading", "importing")


class SavedImages:
    def __init__(self, api: Api, ownership: Ownership) -> None:
        self._api = api
        self._ownership = ownership

    def properties(self, name: str) -> dict[str, str]:
        return self._ownership.metadata() | {IMAGE: name}

    async def list(self) -> Sequence[SavedImage]:
        return [SavedImage(each["id"], each["name"]) for each in await self.owned()]

    async def owned(self, name: str = "") -> Sequence[Json]:
        wanted = self.properties(name) if name else self._ownership.metadata()
        listed = await self._api.pages(GLANCE, "/images", "images", **wanted)
        project = await self._api.project()
        # A snapshot of a server from our image, as by a shelve, inherits all but its name.
        return [
            each
            for each in listed
            if wanted.items() <= each.items()
            and (each.get("owner"), each.get("name")) == (project, each.get(IMAGE, ""))
        ]

    async def finished(self, name: str) -> SavedImage:
        """Wait for an image's upload, with no limit of its own."""
        pauses = delays(0.5, 15.0)
        while True:
            try:
                found = await self.owned(name)
            except (Throttled, Unavailable):  # one bad read is no reason to start again
                found = [{"status": _UNFINISHED[0]}]
            status = found[0]["status"] if found else "deleted"
            if status == "active":
                return SavedImage(found[0]["id"], name)
            if status not in _UNFINISHED:
                raise Unavailable(f"the upload of the image {name} failed, and it is {status}")
            await asyncio.sleep(next(pauses))

    async def delete(self, image: SavedImage) -> bool:
        for each in await self.owned(image.name):
            reply = await self._api.send(GLANCE, "DELETE", f"/images/{each['id']}")
            if reply.status == 409:  # on Ceph, while a disk is a clone of it
                return False
            if not reply.ok:
                raise reply.error()
        return True
