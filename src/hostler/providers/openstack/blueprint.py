"""Build the requests that create a pool's servers and boot volumes."""

import base64
from dataclasses import dataclass
from math import ceil

from hostler.adapters import PoolView
from hostler.errors import Misconfigured
from hostler.providers import access, cloud_init, sizing
from hostler.providers.clouds import for_pool, merged
from hostler.providers.openstack.api import Json
from hostler.providers.openstack.config import DISKS, GIB, OpenStackConfig, ServerOptions
from hostler.providers.openstack.names import Ids
from hostler.providers.openstack.ownership import AWAKE, Ownership
from hostler.providers.port import MachineRequest

MAX_USER_DATA = 65535 // 4 * 3  # Nova's limit is on the base64
HINTS = "os:scheduler_hints"  # the one option that goes beside the server, not in it


@dataclass(frozen=True, slots=True)
class Blueprint:
    """A pool's image, flavor and options, after they have been checked."""

    image: str
    flavor: str
    options: ServerOptions
    ownership: Ownership

    @classmethod
    def of(cls, config: OpenStackConfig, pool: PoolView, ownership: Ownership) -> "Blueprint":
        if not (image := pool.image or config.image):
            raise Misconfigured("set `image` on the provider or on the pool")
        if not (flavor := pool.size or config.flavor):
            raise Misconfigured("set `flavor` on the provider or `size` on the pool")
        options = for_pool(config, pool)
        if options.volume_size is None:
            for key in ("volume_type", "volume_zone", "volume_options"):
                if getattr(options, key):
                    raise Misconfigured(f"`{key}` needs `volume_size`")
        if options.ssh_from and options.security_groups:
            raise access.beside_own_rules("security_groups")
        return cls(image, flavor, options, ownership)

    def user_data(self, request: MachineRequest) -> str:
        own, granted = self.options.user_data, self.options.metadata_for_jobs
        data = cloud_init.user_data(request.boot_script, own, granted)
        return base64.b64encode(cloud_init.within(MAX_USER_DATA, data, may_compress=True)).decode()

    def volume(self, request: MachineRequest, ids: Ids) -> Json:
        size = ceil(sizing.to_make(request).disk) or (self.options.volume_size or 0) // GIB
        volume = {
            "name": request.id,
            "size": max(size, ids.least_disk),
            "imageRef": ids.image,
            "volume_type": self.options.volume_type,
            "availability_zone": self.options.volume_zone,
            "metadata": self._metadata(request),
        }
        return merged(_given(volume), self.options.volume_options)

    def server(self, request: MachineRequest, ids: Ids, flavor: str, volume: str) -> Json:
        options = self.options
        groups = (ids.group,) if ids.group else options.security_groups
        disk = {
            "boot_index": 0,
            "uuid": volume,
            "source_type": "volume",
            "destination_type": "volume",
            "delete_on_termination": True,
        }
        ours = {
            "name": request.id,
            "imageRef": None if volume else ids.image,
            "flavorRef": flavor,
            "networks": [{"uuid": network} for network in ids.networks] or "auto",
            "availability_zone": options.zone,
            "security_groups": [{"name": group} for group in groups],
            "key_name": options.key_name,
            "user_data": self.user_data(request),
            "metadata": self._metadata(request),
        }
        server = merged(_given(ours), options.create_options)
        server["tags"] = [*self.ownership.tags(request.id), AWAKE, *server.get("tags", ())]
        further = [_going_with_its_server(each) for each in server.get(DISKS, ())]
        if disks := [disk, *further] if volume else further:
            server[DISKS] = disks
        hints = server.pop(HINTS, None)
        return _given({"server": server, HINTS: hints})

    def _metadata(self, request: MachineRequest) -> dict[str, str]:
        return self.ownership.metadata(request.id) | {"hostler-pool": request.pool}


def _going_with_its_server(disk: Json) -> Json:
    """Make Nova delete a volume that it creates with the server. Nothing else would find it."""
    made = disk.get("destination_type") == "volume" and disk.get("source_type") != "volume"
    return {"delete_on_termination": True, **disk} if made else disk


def _given(keys: Json) -> Json:
    return {key: value for key, value in keys.items() if value}
