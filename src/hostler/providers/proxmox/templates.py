"""Find the template that each node can clone an image from."""

from collections.abc import Sequence
from dataclasses import dataclass

from hostler.errors import Misconfigured, Unavailable
from hostler.providers.checking import unknown
from hostler.providers.proxmox import wire
from hostler.providers.proxmox.cluster import Cluster, Resources, Vm


@dataclass(frozen=True, slots=True)
class Template:
    vm: Vm
    config: wire.VmConfig


def storages_of(config: wire.VmConfig) -> set[str]:
    return {drive.storage for drive in config.drives if drive.storage}


def is_shared_with(node: str, config: wire.VmConfig, resources: Resources) -> bool:
    """Whether all of a VM's drives are on shared storage that this node has."""
    storages = [resources.storages.get((node, name)) for name in storages_of(config)]
    return all(storage and storage.shared for storage in storages)


async def by_node(
    cluster: Cluster, resources: Resources, image: str, nodes: Sequence[str]
) -> dict[str, Template]:
    """Return a template for each online node that has one, of `nodes` if that names any.

    A node takes its own template of that name, or else one on shared storage.
    """
    for node in nodes:
        if node not in resources.nodes:
            raise unknown("node", node, resources.nodes)
    found = await _named(cluster, resources, image)
    served = {}
    for node in resources.online:
        own = [each for each in found if each.vm.node == node]
        if len(own) > 1:
            ids = " and ".join(str(each.vm.vmid) for each in own)
            raise Misconfigured(f'the templates {ids} on {node} are both named "{image}"')
        usable = own or [each for each in found if is_shared_with(node, each.config, resources)]
        if usable and node in (nodes or resources.nodes):
            served[node] = usable[0]
    if served:
        return served
    if offline := sorted(set(nodes or resources.nodes) - set(resources.online)):
        raise Unavailable(f'no online node has the template "{image}"; {_down(offline)}')
    raise Misconfigured(
        f'the template "{image}" is on the local storage of {found[0].vm.node}, which is not in '
        "`nodes`; make a template of that name on each node, or move it to shared storage"
    )


async def _named(cluster: Cluster, resources: Resources, image: str) -> list[Template]:
    vms = await cluster.vms(resources.online)
    named = [vm for vm, status in vms.items() if image in (status.name, str(vm.vmid))]
    if found := sorted((vm for vm in named if vms[vm].template), key=lambda vm: vm.vmid):
        return [Template(vm, await cluster.config(vm)) for vm in found]
    if named:
        vmid = named[0].vmid
        raise Misconfigured(f'"{image}" is a VM and not a template; run `qm template {vmid}`')
    away = {vm.node for vm in resources.vms.values() if image in (vm.name, str(vm.vmid))}
    if offline := sorted(away - set(resources.online)):
        raise Unavailable(f'cannot read the template "{image}"; {_down(offline)}')
    error = unknown("template", image, (each.name for each in vms.values() if each.template))
    raise Misconfigured(f"{error} (the token sees only those on which it has VM.Audit)")


def _down(nodes: Sequence[str]) -> str:
    return f"not online: {', '.join(nodes)}"
