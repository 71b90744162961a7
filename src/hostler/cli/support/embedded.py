"""A temporary hostler for one `hostler exec`: one pool, no forge, and nothing left afterwards."""

import asyncio
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import click

from hostler.config import Config, parse
from hostler.config.models import WarmConfig
from hostler.core.events import SetPoolMode
from hostler.leasing.pool import Pool, Pools
from hostler.leasing.values import DEFAULT_TTL
from hostler.runtime.service import Runtime
from hostler.server.app import serve

CLEANUP_TIMEOUT = 300.0
LOCAL = "local"  # the pool of `local_config`


def local_config() -> Config:
    tables = {
        "server": {"url": "http://127.0.0.1:8470"},
        "providers": {"local": {"kind": "local"}},
        "pools": {LOCAL: {"max_machines": 1, "max_job_time": "30d"}},
    }
    return parse(tables, Path(), "--local")


@asynccontextmanager
async def own_pool(config: Config, name: str) -> AsyncIterator[Pool]:
    """Run a hostler with only this pool and a temporary state. Delete its machines on exit."""
    directory = Path(tempfile.mkdtemp(prefix="hostler-exec-"))
    left: list[str] = []
    try:
        async with serve(_narrowed(config, name, directory)) as server:
            pools = Pools(server.lease_service, DEFAULT_TTL)
            try:
                yield pools.pool(name)
            finally:
                emptying = asyncio.create_task(_empty(server.runtime, name))
                try:
                    await asyncio.shield(emptying)
                finally:
                    left = await emptying
    finally:
        if left:
            click.echo(f"hostler: could not delete {', '.join(left)}; do so by hand", err=True)
        else:
            shutil.rmtree(directory, ignore_errors=True)


def _narrowed(config: Config, name: str, directory: Path) -> Config:
    server = config.server
    own: dict[str, object] = {
        "state": str(directory / "hostler.db"),
        "state_key": None,
        "data_dir": directory / "hostler.db-data",
        "name": f"{server.name[:25]}-exec",
    }
    pool = config.pools[name].model_copy(
        update={"forges": (), "forge": {}, "warm": WarmConfig(), "keep_failed": 0.0}
    )
    providers = {provider: config.providers[provider] for provider in pool.provider_names}
    on_loopback = urlsplit(server.url or "").hostname in ("127.0.0.1", "localhost")
    if on_loopback and all(provider.url is None for provider in providers.values()):
        address = f"127.0.0.1:{_free_port()}"  # so that several can run at once
        own |= dict.fromkeys(("hooks_listen", "guest_listen", "api_listen", "tls_cert", "tls_key"))
        own |= {"listen": address, "url": f"http://{address}"}
    server = server.model_copy(update=own)
    config = replace(config, forges={}, notify={}, warnings=())
    return replace(config, server=server, providers=providers, pools={name: pool})


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def _empty(runtime: Runtime, pool: str) -> list[str]:
    """Drain the pool. Return the machines that were not deleted in time."""
    await runtime.submit(SetPoolMode(pool, "draining"))
    give_up_at = runtime.clock.now() + CLEANUP_TIMEOUT
    while runtime.core.queries.machines and runtime.clock.now() < give_up_at:
        await asyncio.sleep(0.02)
    return list(runtime.core.queries.machines)
