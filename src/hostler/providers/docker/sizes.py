"""Turn a shape's size into a container's options, and say which sizes an engine has. No I/O."""

from math import inf

from hostler.core.sizes import GB, Catalog, Size
from hostler.providers import sizing
from hostler.providers.docker.config import MIN_CPUS, MIN_MEMORY, ContainerOptions
from hostler.providers.docker.limits import ResourcePlan

# For each option, the keys of a HostConfig that would replace or contradict it.
_RIVALS = {
    "cpus": ("nanocpus", "cpuquota", "cpuperiod"),
    "memory": ("memory", "memoryswap", "memoryreservation"),
    "disk": ("storageopt",),
}


def shaped(options: ContainerOptions, size: Size) -> ContainerOptions:
    """Return the options with each limit that the size states, even over `create_options`."""
    amounts = {
        "cpus": size.cpu and max(size.cpu, MIN_CPUS),
        "memory": size.ram and max(sizing.in_bytes(size.ram), MIN_MEMORY),
        "disk": size.disk and max(sizing.in_bytes(size.disk), MIN_MEMORY),
    }
    stated = {option: amount for option, amount in amounts.items() if amount}
    rivals = {key for option in stated for key in _RIVALS[option]}
    host = options.create_options.get("HostConfig", {})
    kept = {key: value for key, value in host.items() if key.lower() not in rivals}
    raw = options.create_options | {"HostConfig": kept}
    return options.model_copy(update={**stated, "create_options": raw})


def size_of(plan: ResourcePlan, options: ContainerOptions, slots: int) -> Size:
    """Return a machine's CPUs and memory.

    The default CPU limit is a ceiling that all machines share, so it counts as no CPUs.
    """
    memory = plan.memory_limit(options, slots)
    arch = sizing.arch_of(plan.capabilities.architecture)
    return Size(cpu=options.cpus or 0, ram=memory / GB, arch=arch)


def catalog(plan: ResourcePlan, default: Size, has_quotas: bool, gpus: int) -> Catalog:
    cpu, ram = plan.capabilities.cpus, plan.capacity / GB
    largest = default._replace(cpu=cpu, ram=ram, disk=inf if has_quotas else 0, gpu=gpus)
    return Catalog(default, limits=(largest,), host_cpu=cpu, host_ram=ram)
