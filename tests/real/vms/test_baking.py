"""An image baked from a real machine."""

import asyncio
import json
import mmap
import subprocess
from pathlib import Path

from hostler.guest.machine_profile import basic_auth
from tests.e2e.harness import HOSTLER, Hostler
from tests.services import qemu

PASSWORD = "the-registrys-password-7c41"
IDENTITY = "cat /etc/machine-id; uname -n"


async def test_a_baked_image_has_the_setup_but_no_secret_and_no_identity(tmp_path):
    small = {
        "setup": f"({IDENTITY}) >>/etc/made-by",
        "registries": {"ghcr.io": {"username": "ci", "password": PASSWORD}},
        "boot_timeout": qemu.BOOT_TIMEOUT,
    }
    tables = {"providers": {"vm": qemu.provider_config()}, "pools": {"small": small}}
    async with Hostler(tmp_path, **tables) as hostler:

        async def command(*words):
            words = [*HOSTLER, "-c", hostler.path, *words]
            return await asyncio.to_thread(subprocess.check_output, words, text=True)

        hostler.prepare()
        (built,) = json.loads(await command("image", "build", "--pool=small", "--json"))["images"]
        # Not in its free space either.
        with (
            Path(built["image"]).open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as disk,
        ):
            assert disk.find(b"runner ALL=(ALL) NOPASSWD") >= 0
            assert (
                disk.find(PASSWORD.encode())
                == disk.find(basic_auth(("ci", PASSWORD)).encode())
                == -1
            )

        await hostler.start()
        directories = "/var/lib/hostler-*/state /var/lib/cloud/instances/*"
        look = f"cat /etc/made-by; {IDENTITY}; ls -d {directories}"
        lines = (await command("exec", "--pool=small", "--", "sudo", "sh", "-c", look)).split()
        builders_id, builders_name, own_id, own_name, guest, instance = lines
        assert "-bake-" in builders_name and "-bake-" not in own_name + guest + instance
        assert len(own_id) == 32 and own_id != builders_id
