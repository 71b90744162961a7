import asyncio
import re
from contextlib import asynccontextmanager

from tests.support import ROOT


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def from_docs(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@asynccontextmanager
async def watched(provider):
    """As under a running hostler."""
    watching = asyncio.create_task(provider.watch(lambda machine: None))
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)


async def output_of(harness, provider, script):
    """Run a script on a new machine, which then stays. Returns the machine and what it printed."""
    machine = await harness.create(provider, f"{script}\necho :done\nexec sleep 600\n")

    async def finished():
        return re.match(r"(.*):done", await provider.console(machine), re.DOTALL)

    return machine, (await harness.until(finished, "the script to finish"))[1].strip()
