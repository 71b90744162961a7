"""What this host can run: its QEMU programs, KVM, memory and disk."""

import asyncio
import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from hostler.errors import Misconfigured, NoCapacity, Unavailable
from hostler.providers.qemu.config import GIB, MIB
from hostler.util.http_client import excerpt

KVM = Path("/dev/kvm")
RESERVED_MEMORY = GIB  # for the host itself
MIN_FREE_DISK = 2 * GIB  # for a machine to start
NEARLY_FULL = 512 * MIB
LARGE_DISK = MIN_FREE_DISK - NEARLY_FULL  # a machine that wrote less has not filled the host's


@dataclass(frozen=True, slots=True)
class Architecture:
    program: str
    package: str  # Debian's, which has the program
    debian_name: str
    board: tuple[str, ...]
    emulated_cpu: str
    console: str
    firmware: str = ""


_ARCHITECTURES = {
    # GRUB in Debian's cloud images does not start without a display adapter.
    "x86_64": Architecture(
        "qemu-system-x86_64",
        "qemu-system-x86",
        "amd64",
        ("-machine", "q35", "-device", "VGA"),
        # The least that is x86-64-v2. Later instructions are slow to emulate, and so is Linux's
        # page table isolation, which it turns on for Intel's models.
        "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt",
        "ttyS0",
    ),
    "aarch64": Architecture(
        "qemu-system-aarch64",
        "qemu-system-arm",
        "arm64",
        ("-machine", "virt,gic-version=max"),
        "cortex-a72",
        "ttyAMA0",
        "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
    ),
}


def architecture() -> Architecture:
    if (name := platform.machine()) not in _ARCHITECTURES:
        raise Misconfigured(f"this host is {name}, and QEMU machines need x86-64 or arm64")
    return _ARCHITECTURES[name]


def require(accelerator: str) -> None:
    """Raise `Misconfigured`, with the remedy, unless this host can run machines."""
    own = architecture()
    for program, package in ((own.program, own.package), ("qemu-img", "qemu-utils")):
        if not shutil.which(program):
            raise Misconfigured(f"{program} is not on the PATH; install the package {package}")
    if accelerator == "kvm" and not os.access(KVM, os.R_OK | os.W_OK):
        remedy = "add this user to its group" if KVM.exists() else "turn on virtualisation"
        raise Misconfigured(
            f'{KVM} cannot be opened; {remedy}, or set accelerator = "tcg" for slow emulation'
        )


def has_kvm() -> bool:
    """Whether this host can run machines with the default settings."""
    try:
        require("kvm")
    except Misconfigured:
        return False
    return True


def memory_for_machines() -> int:
    return psutil.virtual_memory().total - RESERVED_MEMORY


def require_memory(memory: int, in_use: int) -> None:
    """Raise unless one more machine fits. Without this, the kernel would kill a running one."""
    if memory > (total := memory_for_machines()):
        raise Misconfigured(
            f"a machine needs {memory // MIB} MiB, and this host has {total // MIB} for machines; "
            "lower `memory`"
        )
    if memory + in_use > total:
        raise NoCapacity(
            f"machines have {in_use // MIB} of this host's {total // MIB} MiB, "
            f"and another needs {memory // MIB}"
        )


def require_disk(directory: Path, to_write: int = 0) -> None:
    """Raise unless running machines still have room after hostler has written so many bytes."""
    if (free := shutil.disk_usage(directory).free) < MIN_FREE_DISK + to_write:
        raise NoCapacity(f"the disk of {directory} has only {free // MIB} MiB free")


def is_nearly_full(directory: Path) -> bool:
    return shutil.disk_usage(directory).free < NEARLY_FULL


async def qemu_img(*arguments: str | Path) -> bytes:
    """Run `qemu-img` and return its output. It is killed if the caller is cancelled."""
    process = await asyncio.create_subprocess_exec(
        "qemu-img", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Unavailable(excerpt(errors.decode(errors="replace"), 400))
    return output
