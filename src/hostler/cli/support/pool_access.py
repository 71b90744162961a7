"""Finds the pool and the client for the commands that lease: `exec` and `gitlab`."""

import os
import socket
from functools import partial
from pathlib import Path
from ssl import SSLContext

import click

from hostler.config import Config, load
from hostler.config.certificates import trusting_only
from hostler.errors import PoolNotFound, Refused, Unauthorized
from hostler.leasing.client import Client
from hostler.leasing.values import DEFAULT_TTL, RESTART_TIMEOUT
from hostler.server.auth.access import own_token, own_trust, own_url
from hostler.util.addresses import is_in_clear

_YES = ("true", "1", "yes")
# `client_of` makes its own check of plain HTTP, to name the variable that allows it.
_client = partial(Client, restart_patience=RESTART_TIMEOUT, plain_http=True)

shape_option = click.option(
    "--shape", default="", metavar="LABEL", help="The machine to ask for, such as cpu=8/ram=32."
)
pool_option = click.option("--pool", metavar="NAME", help="Default: the config's only pool.")
url_option = click.option(
    "--url",
    envvar="HOSTLER_URL",
    metavar="URL",
    help="A running hostler, in place of a config. Its token is read from HOSTLER_TOKEN, "
    "and the path of its own certificate from HOSTLER_CERT.",
)


def pool_name(config: Config | None, name: str | None) -> str:
    if config is None:
        if name is None:
            raise click.UsageError("name a pool with --pool")
        return name
    known = ", ".join(config.pools)
    if name is None and len(config.pools) > 1:
        raise click.UsageError(f"name a pool with --pool; there are: {known}")
    if name is not None and name not in config.pools:
        raise PoolNotFound(f'{config.source}: no pool "{name}"; there are: {known}')
    return name or known


def client_of(
    config: Config | str, ttl: float = DEFAULT_TTL, patience: float | None = None
) -> Client:
    """Return a client for the hostler that a config describes, or that is at a URL."""
    if isinstance(config, str):
        if not (token := os.environ.get("HOSTLER_TOKEN", "")):
            raise Unauthorized(f"set HOSTLER_TOKEN to an API token of {config}")
        if is_in_clear(config) and os.environ.get("HOSTLER_PLAIN_HTTP", "").lower() not in _YES:
            raise Refused(
                "the token would cross the network in clear; use https://, with HOSTLER_CERT "
                "naming a file from `hostler certificate`, or set HOSTLER_PLAIN_HTTP=true"
            )
        return _client(config, token, ttl=ttl, patience=patience, ssl=_named_trust())
    url, trust = own_url(config), own_trust(config)
    return _client(url, own_token(config), ttl=ttl, patience=patience, ssl=trust)


def _named_trust() -> SSLContext | None:
    try:
        return trusting_only(Path(file)) if (file := os.environ.get("HOSTLER_CERT")) else None
    except ValueError as error:
        raise Refused(f"HOSTLER_CERT: {error}") from None


def reach(
    config_path: Path, url: str | None, pool: str | None, ttl: float, patience: float
) -> tuple[Client, str]:
    if url:
        return client_of(url, ttl, patience), pool_name(None, pool)
    config = load(config_path)
    return client_of(config, ttl, patience), pool_name(config, pool)


def is_listening(config: Config) -> bool:
    host, _, port = own_url(config).partition("://")[2].rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return False
    return True
