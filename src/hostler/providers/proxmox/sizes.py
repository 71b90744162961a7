"""The sizes of VM that the cluster can make. No I/O."""

from collections.abc import Mapping
from math import ceil

from hostler.core.sizes import GB, Catalog, Size
from hostler.providers import sizing
from hostler.providers.proxmox import hardware, wire
from hostler.providers.proxmox.cluster import Resources
from hostler.providers.proxmox.config import MIN_SIZE, ProxmoxConfig
from hostler.providers.proxmox.templates import Template


def shaped(options: ProxmoxConfig, size: Size) -> ProxmoxConfig:
    """Return the options with each value that the size states."""
    stated = {"memory": size.ram, "disk": size.disk}
    changes = {key: max(sizing.in_bytes(gb), MIN_SIZE) for key, gb in stated.items() if gb}
    return options.model_copy(update=changes | {"cpus": ceil(size.cpu) or options.cpus})


def of_clone(template: wire.VmConfig, options: ProxmoxConfig) -> Size:
    return Size(
        cpu=options.cpus or template.vcpus or template.cores * template.sockets,
        ram=(options.memory or template.memory_bytes) / GB,
        disk=max(options.disk, hardware.boot_disk(template).size) / GB,
        arch=sizing.arch_of(template.arch),
    )


def catalog(
    served: Mapping[str, Template], options: ProxmoxConfig, resources: Resources
) -> Catalog:
    """Return a pool's catalogue. The limits are those of one node, since a VM cannot span two."""
    node = max((resources.nodes[name] for name in served), key=lambda n: (n.maxmem, n.maxcpu))
    template = served[node.node].config
    default = of_clone(template, options)
    storage = resources.storages.get((node.node, hardware.boot_disk(template).storage))
    largest = default._replace(
        cpu=node.maxcpu,
        ram=node.maxmem * options.memory_overcommit / GB,
        disk=max(storage.maxdisk / GB if storage else 0, default.disk),
    )
    return Catalog(default, limits=(largest,))
