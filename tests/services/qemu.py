"""Real virtual machines, emulated. Each takes a core for a minute or two to boot."""

import shutil

from tests.support import TOOLS, need

HOST = "10.0.2.2"  # this host's loopback, as a machine knows it
BOOT_TIMEOUT = 900  # on a busy host


def provider_config(image="vm", **keys):
    """A [providers.NAME] table. `image` is a name that was given to scripts/vm-image.sh."""
    need(shutil.which("qemu-system-x86_64") and shutil.which("qemu-img"), "QEMU")
    need((TOOLS / image / "stamp").exists(), f"the image {image} (scripts/vm-image.sh)")
    files = {"image": "disk.raw", "kernel": "vmlinuz", "initrd": "initrd"}
    table = {key: str(TOOLS / image / name) for key, name in files.items()}
    return {"kind": "qemu", "accelerator": "tcg", "cpus": 1, "memory": "1536m", **table, **keys}
