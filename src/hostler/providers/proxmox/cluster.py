"""Find, clone and destroy the cluster's VMs."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hostler.errors import Unavailable
from hostler.providers.proxmox import privileges, wire
from hostler.providers.proxmox.api import Api, Locked, Missing, path_of


@dataclass(frozen=True, slots=True)
class Vm:
    node: str
    vmid: int

    def path(self, *parts: str) -> str:
        return path_of("nodes", self.node, "qemu", self.vmid, *parts)


@dataclass(frozen=True, slots=True)
class Resources:
    """The cluster's own list of what the token may see."""

    nodes: dict[str, wire.Resource]
    vms: dict[int, wire.Resource]
    storages: dict[tuple[str, str], wire.Resource]  # by node and name

    @property
    def online(self) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if node.status == "online")

    @property
    def reachable(self) -> list[str]:
        """Include nodes whose status is "unknown", which only means that no statistics came."""
        return sorted(name for name, node in self.nodes.items() if node.status != "offline")


class Cluster:
    def __init__(self, api: Api, resource_pool: str) -> None:
        self._api = api
        self._pool = resource_pool

    async def resources(self) -> Resources:
        items = await self._api.read(list[wire.Resource], "/cluster/resources")
        return Resources(
            {item.node: item for item in items if item.type == "node"},
            {item.vmid: item for item in items if item.type == "qemu"},
            {(item.node, item.storage): item for item in items if item.type == "storage"},
        )

    async def vms(self, nodes: Sequence[str]) -> dict[Vm, wire.Status]:
        """Ask the nodes themselves, since the cluster's list lags."""
        reads = (self._api.read(list[wire.Status], path_of("nodes", n, "qemu")) for n in nodes)
        lists = zip(nodes, await asyncio.gather(*reads), strict=True)
        return {Vm(node, status.vmid): status for node, statuses in lists for status in statuses}

    async def config(self, vm: Vm) -> wire.VmConfig:
        return await self._api.read(wire.VmConfig, vm.path("config"))

    async def status(self, vm: Vm) -> wire.Status:
        return await self._api.read(wire.Status, vm.path("status", "current"))

    async def find(self, vmid: int) -> Vm | None:
        """Return the VM with this id, or None if there is none that could be ours.

        The token sees a VM only through the resource pool, which a clone joins last. So a VM that
        is hidden may still be ours: while it is cloned, or if the token has lost its privileges.
        """
        resources = await self.resources()
        if vmid not in resources.vms and await self._api.is_taken(vmid):
            await self.prove_sight()
            if await self._is_cloning(resources.reachable):
                raise Unavailable(f"VM {vmid} cannot be read yet, since a clone is under way")
            resources = await self.resources()
        return Vm(resources.vms[vmid].node, vmid) if vmid in resources.vms else None

    async def prove_sight(self) -> None:
        """Raise if the token may not see our VMs. Proxmox then lists none, and reports no error."""
        await privileges.require(self._api, {f"/pool/{self._pool}": {"VM.Audit"}})

    async def clone(self, source: Vm, new: Vm, name: str, description: str, full: bool) -> None:
        await self._api.write(
            "POST",
            source.path("clone"),
            newid=new.vmid,
            name=name,
            description=description,
            pool=self._pool,
            full=int(full),
            **({"target": new.node} if new.node != source.node else {}),
        )

    async def power(self, vm: Vm, action: str, **fields: int) -> None:
        await self._api.write("POST", vm.path("status", action), **fields)

    async def destroy(self, vm: Vm) -> None:
        """Stop a VM, and delete it with its disks. The caller has just read that it is ours."""
        with suppress(Missing):
            status = await self.status(vm)
            if status.status == "running":
                await self.power(vm, "stop")
            try:
                await self._api.write("DELETE", vm.path(), purge=1)
            except Locked:
                if status.lock != "suspended":
                    raise
                await self.power(vm, "start")  # which releases that lock
                await self.destroy(vm)

    async def _is_cloning(self, nodes: Sequence[str]) -> bool:
        for node in nodes:
            path = path_of("nodes", node, "tasks")
            tasks = await self._api.read(
                list[wire.Task], path, source="active", typefilter="qmclone"
            )
            if any(task.type == "qmclone" and task.endtime is None for task in tasks):
                return True
        return False
