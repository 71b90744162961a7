"""How soon a QEMU machine is ready: from a stock image, from a baked one, and from suspension.

It runs `hostler run` with a pool's default settings, one machine at a time. The stock image has
what Debian's cloud image has, and the recipe installs the rest from this host's package mirror.
Its own downloads are refused at once, which flatters the stock image.
Machines are emulated unless ACCELERATOR=kvm is set, so this takes about 20 minutes.
"""

import asyncio
import os
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

from aiohttp import web

from benchmarks import Result
from tests.e2e.harness import HOSTLER, Hostler
from tests.providers.bridged import serving
from tests.services import qemu
from tests.support import ROOT

TIMEOUT = 3600


def run(options):
    subprocess.run([ROOT / "scripts/vm-image.sh", "stock"], check=True)
    with tempfile.TemporaryDirectory() as directory:
        stock, build, baked, resumed = asyncio.run(measure(Path(directory)))

    def share(what, seconds, limit):
        measured = f"{seconds:.1f} s, {seconds / stock:.3f} of that"
        return Result(what, measured, f"at most {limit}", seconds <= limit * stock)

    return [
        Result("Created to ready, from the stock image", f"{stock:.1f} s"),
        share("From the baked image", baked, 0.5),
        share("Resumed to ready", resumed, 0.1),
        Result("hostler image build, with its trial", f"{build:.0f} s"),
    ]


async def no_such_file(request):
    return web.Response(status=404)


async def measure(directory):
    box = qemu.provider_config("stock", accelerator=os.environ.get("ACCELERATOR", "tcg"))
    small = {"max_machines": 1, "boot_timeout": TIMEOUT, "warm": {"idle_time": 0}}
    async with (
        serving(no_such_file, "127.0.0.1") as port,
        Hostler(directory, providers={"vm": box}, pools={"small": small}) as hostler,
    ):
        small["recipe_mirror"] = f"http://{qemu.HOST}:{port}"

        async def until_ready(since, **warm):
            """Ask for this warm capacity, and time the machine from its event `since`."""
            before = len(hostler.logged("machine.ready"))
            small["warm"] = {"idle_time": 0, **warm}
            assert await hostler.reload()
            ready = await logged("machine.ready", before)
            began = hostler.logged(since)[-1]
            assert began["machine"] == ready["machine"]
            end, start = (datetime.fromisoformat(entry["time"]) for entry in (ready, began))
            return (end - start).total_seconds()

        async def logged(kind, before):
            wait = {"timeout": TIMEOUT, "every": 1}
            return (await hostler.until(lambda: hostler.logged(kind)[before:], kind, **wait))[0]

        await hostler.start()
        await hostler.until(lambda: list(directory.glob("*-data/qemu/images/*.qcow2")), "its copy")
        stock = await until_ready("machine.creating", min_idle=1)
        small["warm"] = {"idle_time": 0}
        assert await hostler.reload()
        await hostler.drained()
        began = asyncio.get_running_loop().time()
        words = [*HOSTLER, "-c", hostler.path, "image", "build", "--pool", "small"]
        await asyncio.to_thread(subprocess.run, words, check=True, stdout=subprocess.DEVNULL)
        build = asyncio.get_running_loop().time() - began
        baked = await until_ready("machine.creating", min_suspended=1)
        await logged("machine.suspended", 0)
        return stock, build, baked, await until_ready("machine.resuming", min_idle=1)
