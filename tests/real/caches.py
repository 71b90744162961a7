"""What the tests of caches share, whatever their forge."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import psutil

from tests.real.host import GATEWAY
from tests.support import free_port


def add_cache(hostler):
    """Give every pool one cache."""
    at = f"{GATEWAY}:{free_port()}"
    hostler.config["caches"] = {"near": {"listen": at, "url": f"http://{at}", "plain_http": True}}
    for pool in hostler.config["pools"].values():
        pool["cache"] = "near"


async def start(hostler):
    await hostler.start()
    await hostler.until(lambda: hostler.logged("cache.started"), "the cache service")


async def entries(hostler):
    listed = json.loads((await hostler.command("cache", "list", "--json")).stdout)["entries"]
    return {(each["repo"], each["ref"], each["key"]) for each in listed}


@asynccontextmanager
async def service_down(hostler):
    """Kill the cache service, and again whenever hostler restarts it."""

    def kill():
        if service := hostler.cache_service():
            with suppress(psutil.NoSuchProcess):
                service.kill()

    async def keep_down():
        while True:
            await asyncio.sleep(0.1)
            kill()

    kill()
    task = asyncio.create_task(keep_down())
    try:
        yield
    finally:
        task.cancel()
