"""Finds the pool and the client for the commands that lease: `exec` and `gitlab`."""

from collections.abc import Collection
from pathlib import Path

import click

from hostler.cli.support.api_client import Api, running_config
from hostler.config import Config
from hostler.config.loading import pool_names
from hostler.errors import PoolNotFound
from hostler.leasing.client import Client
from hostler.leasing.values import DEFAULT_TTL, RESTART_TIMEOUT

shape_option = click.option(
    "--shape", default="", metavar="LABEL", help="The machine to ask for, such as cpu=8/ram=32."
)
pool_option = click.option("--pool", metavar="NAME", help="Default: the config's only pool.")


def pool_name(pools: Collection[str], name: str | None, source: str) -> str:
    known = ", ".join(pools)
    if name is None and len(pools) != 1:
        raise click.UsageError(f"name a pool with --pool; there are: {known}")
    if name is not None and name not in pools:
        raise PoolNotFound(f'{source}: no pool "{name}"; there are: {known}')
    return name or known


def client_of(
    where: Config | str, ttl: float = DEFAULT_TTL, patience: float | None = None
) -> Client:
    """Return a client for the hostler that a config describes, or that is at a URL."""
    api = Api(where)  # which has made its own check of plain HTTP
    return Client(
        api.url,
        api.token(),
        ttl=ttl,
        patience=patience,
        restart_patience=RESTART_TIMEOUT,
        plain_http=True,
        ssl=api.trust(),
    )


def reach(
    config_path: Path, url: str | None, pool: str | None, ttl: float, patience: float
) -> tuple[Client, str]:
    """Return a client and the pool's name. This needs none of the forges' secrets."""
    if url and pool is None:
        raise click.UsageError("name a pool with --pool")
    if url and pool:
        return client_of(url, ttl, patience), pool
    config = running_config(config_path)
    # The note that `hostler run --forge` leaves has no pools.
    pools = pool_names(Path(config.source)) or [p["name"] for p in Api(config).status()["pools"]]
    return client_of(config, ttl, patience), pool_name(pools, pool, config.source)
