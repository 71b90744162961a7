"""Choose the node with the most free memory for a new VM."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf

from cachetools import TTLCache

from hostler.errors import Misconfigured, NoCapacity
from hostler.providers import clouds
from hostler.providers.proxmox.cluster import Resources, Vm
from hostler.providers.proxmox.config import GIB

FULL = 0.95  # of a storage. Thin storage that fills up stops every VM on it
AVOID_FOR = 120.0
PROMISE_FOR = 1800.0  # longer than any create


@dataclass(frozen=True, slots=True)
class Needs:
    memory: int
    cpus: int = 0
    storages: Iterable[str] = ()


class Placement:
    """Counts each VM's whole memory, which a VM that has just booted has yet to touch."""

    def __init__(self, overcommit: float) -> None:
        self._overcommit = overcommit
        # By id, the node and memory of each VM that we start, until the list shows it running.
        self._promised: TTLCache[int, tuple[str, int]] = TTLCache(inf, PROMISE_FOR)
        self._failed = clouds.expiring_keys(AVOID_FOR)

    def place(self, vmid: int, needs: Mapping[str, Needs], resources: Resources) -> Vm:
        """Reserve room on one of the nodes in `needs`, or raise `NoCapacity`."""
        self.check(needs, resources)
        lacks = {node: self._lack(node, needs[node], resources, vmid) for node in needs}
        if not (roomy := [node for node, lack in lacks.items() if not lack]):
            raise NoCapacity("; ".join(f"{node} {lack}" for node, lack in lacks.items()))
        node = max(roomy, key=lambda n: (n not in self._failed, self._free(n, resources, vmid)))
        self._promised[vmid] = node, needs[node].memory
        return Vm(node, vmid)

    def check(self, needs: Mapping[str, Needs], resources: Resources) -> None:
        """Raise `Misconfigured` if no node could hold the VM, even when empty."""
        nodes = [resources.nodes[name] for name in needs]
        if not any(node.maxmem for node in nodes):
            raise Misconfigured("the token lacks Sys.Audit on /nodes, which shows their memory")
        if not any(
            needs[node.node].cpus <= node.maxcpu
            and needs[node.node].memory <= node.maxmem * self._overcommit
            for node in nodes
        ):
            largest = max(nodes, key=lambda node: node.maxmem)
            wanted = needs[largest.node]
            raise Misconfigured(
                f"no node can hold a VM with {wanted.cpus} CPUs and {_gib(wanted.memory)}; "
                f"{largest.node} has {largest.maxcpu:g} CPUs and {_gib(largest.maxmem)}"
            )

    def release(self, vmid: int) -> None:
        self._promised.pop(vmid, None)

    def avoid(self, node: str) -> None:
        """Put a node last for a while, so that one broken node does not fail every create."""
        self._failed[node] = None

    def _lack(self, node: str, needs: Needs, resources: Resources, vmid: int) -> str:
        if needs.cpus > resources.nodes[node].maxcpu:
            return f"has fewer than {needs.cpus} CPUs"
        if (free := self._free(node, resources, vmid)) < needs.memory:
            return f"has {_gib(max(free, 0))} of memory free, and {_gib(needs.memory)} is needed"
        for name in needs.storages:
            storage = resources.storages.get((node, name))
            if not storage or storage.status != "available":
                return f'shows no storage "{name}" that is available'
            if storage.disk > storage.maxdisk * FULL:
                return f'has its storage "{name}" over {FULL:.0%} full'
        return ""

    def _free(self, node: str, resources: Resources, but: int) -> float:
        running = {
            vm.vmid: vm
            for vm in resources.vms.values()
            if vm.node == node and vm.status == "running"
        }
        untouched = sum(max(vm.maxmem - vm.mem, 0) for vm in running.values() if vm.vmid != but)
        promised = sum(
            memory
            for vmid, (where, memory) in self._promised.items()
            if where == node and vmid not in running and vmid != but
        )
        has = resources.nodes[node]
        return has.maxmem * self._overcommit - has.mem - untouched - promised


def _gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"
