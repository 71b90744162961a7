"""The settings that a new clone gets. No I/O."""

from typing import Any

from hostler.errors import Misconfigured
from hostler.providers.proxmox import wire
from hostler.providers.proxmox.config import MIB, VmOptions


def settings(config: wire.VmConfig, options: VmOptions, seed: str) -> dict[str, Any]:
    """Return the changes to a clone's config. `seed` is the volume that holds its user data."""
    # A clone inherits these two from its template.
    changes: dict[str, Any] = {"protection": 0, "onboot": 0}
    if options.cpus:
        changes |= {"cores": options.cpus, "sockets": 1}
        changes |= {"vcpus": options.cpus} if config.vcpus else {}
    if options.memory:
        changes["memory"] = options.memory // MIB
        if config.balloon > changes["memory"]:  # its least memory, which Proxmox would refuse
            changes["balloon"] = changes["memory"]
    return changes | options.create_options | {seed_drive(config, options): f"{seed},media=cdrom"}


def seed_drive(config: wire.VmConfig, options: VmOptions) -> str:
    """Return the drive for the seed. It replaces Proxmox's own cloud-init drive, a rival seed."""
    if own := next((drive.key for drive in config.drives if drive.is_cloud_init), None):
        return own
    # The kernels of some cloud images have no driver for IDE or SATA.
    scsi = [f"scsi{n}" for n in range(1, 14)] if config.scsihw.startswith("virtio") else []
    used = {drive.key for drive in config.drives} | options.create_options.keys()
    for key in (*scsi, "ide2", "ide0", *(f"sata{n}" for n in range(6))):
        if key not in used:
            return key
    raise Misconfigured(f'the template "{config.name}" has no free drive for a CD-ROM')


def boot_disk(config: wire.VmConfig) -> wire.Drive:
    disks = {
        drive.key: drive
        for drive in config.drives
        if not drive.is_cdrom and not drive.key.startswith(("efidisk", "tpmstate"))
    }
    order = wire.properties(config.boot).get("order", "").split(";")
    for key in (*order, *disks):
        if key in disks:
            return disks[key]
    raise Misconfigured(f'the template "{config.name}" has no disk')
