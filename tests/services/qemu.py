"""Real virtual machines, emulated. Each takes a core for a minute or two to boot."""

import asyncio
import hashlib
import shutil
import subprocess
from pathlib import Path

from aiohttp import web

from hostler.providers.nocloud import seed_iso
from hostler.testing.fakes import act_runner
from tests.support import TOOLS, need, until

HOST = "10.0.2.2"  # this host's loopback, as a machine knows it
BOOT_TIMEOUT = 900  # on a busy host
BOARD = """qemu-system-x86_64 -accel tcg -cpu qemu64 -m 1536 -display none -no-reboot
-chardev file,id=out,path=console,append=on -serial chardev:out -monitor stdio
-drive file=disk,if=virtio,cache=unsafe -drive file=seed.iso,if=virtio,format=raw,readonly=on
-nic user,model=virtio-net-pci -device virtio-rng-pci"""


def provider_config(kind="quick", **keys):
    """A [providers.NAME] table, for one of the images that scripts/vm-image.sh builds."""
    need(shutil.which("qemu-system-x86_64") and shutil.which("qemu-img"), "QEMU")
    need((folder := TOOLS / f"vm-{kind}").exists(), f"the image of `scripts/vm-image.sh {kind}`")
    files = {"image": "disk.raw", "kernel": "vmlinuz", "initrd": "initrd"}
    table = {key: str(folder / name) for key, name in files.items() if (folder / name).exists()}
    return {"kind": "qemu", "accelerator": "tcg", "cpus": 1, "memory": "1536m", **table, **keys}


async def fake_release(request):
    """A `runner_mirror` whose every release is the fake runner, for the machine's own Python."""
    if "runner" not in request.path:
        return web.Response()
    source = Path(act_runner.__file__).read_text()
    program = f"#!/usr/bin/python3\n{source}\nsys.exit(main(sys.argv))\n"
    digest = f"{hashlib.sha256(program.encode()).hexdigest()}  runner\n"
    return web.Response(text=digest if request.path.endswith(".sha256") else program)


class Vms:
    """Boots what a cloud was sent, without the qemu provider. It has the interface of `vm.Vms`."""

    def __init__(self, directory):
        self.directory, self.made = directory, []

    async def boot(self, user_data):
        return await self.boot_seed(seed_iso(f"i-{len(self.made)}", user_data))

    async def boot_seed(self, seed):
        (directory := self.directory / f"vm{len(self.made)}").mkdir()
        (directory / "seed.iso").write_bytes(seed)
        base = provider_config()["image"]
        words = ["qemu-img", "create", "-q", "-fqcow2", "-Fraw", "-b", base, "disk"]
        subprocess.run(words, cwd=directory, check=True)
        self.made.append(vm := Vm(directory))
        await vm.start()
        return vm


class Vm:
    def __init__(self, directory):
        self.directory, self.process = directory, None

    async def start(self):
        keys = provider_config()
        words = BOARD.split()
        words += ["-kernel", keys["kernel"], "-initrd", keys["initrd"]]
        words += ["-append", "root=/dev/vda rw console=ttyS0 mitigations=off"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        self.process = subprocess.Popen(words, cwd=self.directory, bufsize=0, **pipes)

    async def stop(self):
        """By the power button, as a cloud does."""
        self.process.stdin.write(b"system_powerdown\n")
        await self.halted()

    async def running(self):
        return self.process.poll() is None

    async def halted(self):
        await until(lambda: self.process.poll() is not None, "it to halt", BOOT_TIMEOUT, 1)

    async def console(self):
        return (self.directory / "console").read_text(errors="replace")

    async def remove(self):
        self.process.kill()
        await asyncio.to_thread(self.process.wait)
        self.process.stdin.close()
