"""Save a machine as a template, with a copy for each node that cannot reach the first one's disks.

An image is all the templates of one name. Each is a full clone, so it depends on no other template.
"""

from collections.abc import Sequence
from contextlib import suppress

from hostler.providers.proxmox import templates, wire
from hostler.providers.proxmox.api import Api, InUse, Locked, Missing
from hostler.providers.proxmox.cluster import Cluster, Vm
from hostler.providers.proxmox.ownership import IDS, Owner


class Images:
    def __init__(self, api: Api, cluster: Cluster, owner: Owner) -> None:
        self._api = api
        self._cluster = cluster
        self._owner = owner

    async def save(
        self, source: Vm, config: wire.VmConfig, name: str, nodes: Sequence[str]
    ) -> None:
        """Make what is still missing of the image, so that this can be repeated."""
        resources = await self._cluster.resources()
        apart = [n for n in nodes if not templates.is_shared_with(n, config, resources)]
        copies = {vm.vmid: vm for vm, its in (await self.copies()).items() if its == name}
        for node in dict.fromkeys((source.node, *apart)):
            vmid = self._owner.vmid(name, node)
            if not (copy := copies.get(vmid)):
                copy, description = Vm(source.node, vmid), self._owner.description("image", name)
                await self._cluster.clone(source, copy, name, description, full=True)
            if copy.node != node:  # a clone cannot go straight to another node's local storage
                await self._api.write("POST", copy.path("migrate"), target=node)
            if not (await self._cluster.config(copy := Vm(node, vmid))).template:
                await self._api.write("POST", copy.path("template"))

    async def copies(self) -> dict[Vm, str]:
        """Return the VMs of our images, finished or not, each with its image's name.

        Raise if a node that may have one is down.
        """
        found = {}
        for vmid, listed in (await self._cluster.resources()).vms.items():
            # The name may lag, but the id tells whether it is this VM's.
            is_machine = vmid == self._owner.vmid(listed.name)
            if vmid in IDS and not is_machine:
                with suppress(Missing):
                    config = await self._cluster.config(vm := Vm(listed.node, vmid))
                    if name := self._owner.named_in(config.description, "image"):
                        found[vm] = name
        if not found:
            await self._cluster.prove_sight()
        return found

    async def delete(self, name: str) -> bool:
        gone = True
        for vm in [vm for vm, its in (await self.copies()).items() if its == name]:
            try:
                await self._cluster.destroy(vm)
            except (InUse, Locked):
                gone = False
        return gone
