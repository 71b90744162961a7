"""The CD-ROM images that carry machines' user data.

Proxmox's own cloud-init takes free-form data only from snippets, which its API cannot upload. A
seed is uploaded after its VM is cloned, so a seed whose VM does not exist is always left over.
"""

import re
from collections.abc import AsyncIterator

from hostler.providers import nocloud
from hostler.providers.proxmox import wire
from hostler.providers.proxmox.api import Api, path_of
from hostler.providers.proxmox.cluster import Resources
from hostler.providers.proxmox.ownership import Owner


class Seeds:
    def __init__(self, api: Api, owner: Owner, storage: str) -> None:
        self._api = api
        self._storage = storage
        self._prefix = f"hostler-{owner.mark}-"

    def machine_of(self, volume: str) -> str:
        """Return the id of the machine of ours whose seed this volume is, or ""."""
        found = re.fullmatch(rf"[^:]+:iso/{self._prefix}([a-z0-9-]+)\.iso", volume)
        return found[1] if found else ""

    def attached(self, config: wire.VmConfig) -> list[wire.Drive]:
        return [drive for drive in config.drives if self.machine_of(drive.volume)]

    async def upload(self, node: str, machine_id: str, user_data: bytes) -> str:
        """Return the new seed's volume."""
        name = f"{self._prefix}{machine_id}.iso"
        await self._api.upload(node, self._storage, name, nocloud.seed_iso(machine_id, user_data))
        return f"{self._storage}:iso/{name}"

    async def on(self, node: str) -> list[str]:
        path = path_of("nodes", node, "storage", self._storage, "content")
        volumes = await self._api.read(list[wire.Volume], path, content="iso")
        return [volume.volid for volume in volumes if self.machine_of(volume.volid)]

    async def everywhere(self, resources: Resources) -> AsyncIterator[tuple[str, str]]:
        """Yield the node and the volume of each of our seeds that can be reached."""
        for node in resources.online:
            storage = resources.storages.get((node, self._storage))
            if storage and storage.status == "available":
                for volume in await self.on(node):
                    yield node, volume
                if storage.shared:
                    return

    async def delete(self, node: str, volume: str) -> None:
        storage = volume.partition(":")[0]
        await self._api.write(
            "DELETE", path_of("nodes", node, "storage", storage, "content", volume)
        )
