"""What the token needs, and whether it has it."""

from collections.abc import Iterable, Mapping

from hostler.errors import Misconfigured
from hostler.providers.proxmox import wire
from hostler.providers.proxmox.api import Api

Needed = dict[str, set[str]]  # by path

ON_THE_POOL = {
    "Pool.Audit",
    "VM.Allocate",
    "VM.Audit",
    "VM.PowerMgmt",
    *(f"VM.Config.{part}" for part in ("CDROM", "CPU", "Disk", "Memory", "Options")),
}
ON_SEEDS = {"Datastore.Allocate", "Datastore.AllocateTemplate", "Datastore.Audit"}
TO_BAKE = {"VM.Clone", "VM.Migrate"}  # on the pool
_PLAIN_BRIDGES = "/sdn/zones/localnetwork"


async def to_clone(api: Api, vmid: int, template: wire.VmConfig, pool: str) -> Needed:
    needed = {f"/vms/{vmid}": {"VM.Clone"}}
    for drive in template.drives:
        if drive.is_cloud_init:
            needed[f"/pool/{pool}"] = {"VM.Config.Cloudinit"}
        if drive.storage and not drive.is_cdrom:
            needed[f"/storage/{drive.storage}"] = {"Datastore.AllocateSpace", "Datastore.Audit"}
    # Only SDN.Audit would show a network's zone, so any zone that the token has rights in will do.
    paths = await api.read(dict[str, object], "/access/permissions")
    zones = {"/".join(p.split("/")[:4]) for p in paths if p.startswith("/sdn/zones/")}
    for network in template.networks:
        others = [f"{zone}/{network}" for zone in zones - {_PLAIN_BRIDGES}]
        if not any(["SDN.Use" in await _held(api, path) for path in others]):
            needed[f"{_PLAIN_BRIDGES}/{network}"] = {"SDN.Use"}
    return needed


async def require(api: Api, *needs: Mapping[str, Iterable[str]]) -> None:
    """Raise one `Misconfigured` that names every privilege that the token lacks."""
    lacks = []
    for path in dict.fromkeys(path for needed in needs for path in needed):
        wanted = {privilege for needed in needs for privilege in needed.get(path, ())}
        if missing := wanted - await _held(api, path):
            lacks.append(f"{', '.join(sorted(missing))} on {path}")
    if lacks:
        raise Misconfigured(f"the token lacks {'; '.join(lacks)}")


async def _held(api: Api, path: str) -> set[str]:
    held = await api.read(dict[str, dict[str, object]], "/access/permissions", path=path)
    return {privilege for privileges in held.values() for privilege in privileges}
