"""The sizes of machine that this host can make."""

import platform
import shutil
from collections.abc import Iterable
from math import ceil
from pathlib import Path

from hostler.core.sizes import GB, Catalog, Size
from hostler.providers import local_host, sizing
from hostler.providers.qemu import host
from hostler.providers.qemu.config import MAX_CPUS, MIN_SIZE, QemuConfig


def shaped(config: QemuConfig, size: Size) -> QemuConfig:
    """Return the config with each value that the size states."""
    stated = {"memory": size.ram, "disk": size.disk}
    changes = {key: max(sizing.in_bytes(gb), MIN_SIZE) for key, gb in stated.items() if gb}
    return config.model_copy(update=changes | {"cpus": ceil(size.cpu) or config.cpus})


def size_of(config: QemuConfig) -> Size:
    arch = sizing.arch_of(platform.machine())
    return Size(cpu=config.cpus, ram=config.memory / GB, disk=config.disk / GB, arch=arch)


def catalog(config: QemuConfig, all_pools: Iterable[QemuConfig], directory: Path) -> Catalog:
    """Return a pool's catalogue. `directory` is where disks are kept, and need not exist yet."""
    default, ram = size_of(config), host.memory_for_machines() / GB
    # A pool may have more CPUs than the host, and its machines must still fit under the cap.
    cpu = max([local_host.cpus(), *(each.cpus for each in all_pools)])
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    disk = max(shutil.disk_usage(existing).total / GB, default.disk)
    largest = default._replace(cpu=min(cpu, MAX_CPUS), ram=ram, disk=disk)
    return Catalog(default, limits=(largest,), host_cpu=cpu, host_ram=ram)
