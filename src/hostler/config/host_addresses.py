"""Rewrites URLs on this host's loopback for machines that know the host by another address."""

from dataclasses import replace
from urllib.parse import urlsplit

from hostler.config.models import Config
from hostler.config.values import split_listen
from hostler.forges.port import ForgeConfig
from hostler.providers.port import ProviderConfig
from hostler.util.addresses import is_loopback


def with_host_addresses(config: Config) -> Config:
    """Fill in `url` and `runner_url` for the providers that have a `host_address`."""
    return replace(
        config,
        providers={name: _provider(config, name) for name in config.providers},
        forges={name: _forge(config, name) for name in config.forges},
    )


def host_address(config: Config, provider: str) -> str:
    kind = config.provider_types.get(provider)
    return kind.host_address if kind else ""


def _provider(config: Config, name: str) -> ProviderConfig:
    table, address = config.providers[name], host_address(config, name)
    if not address or table.url is False:
        return table
    if url := config.callback_url(name):
        return table.model_copy(update={"url": _through(address, url)})
    # Its machines can always reach hostler, so they need not be agentless.
    server = config.server
    host, port = split_listen(server.guest_listen or server.listen)
    if not port or server.tls_cert or ":" in host:
        return table
    host = address if host == "0.0.0.0" else host
    return table.model_copy(update={"url": _through(address, f"https://{host}:{port}")})


def _forge(config: Config, name: str) -> ForgeConfig:
    table = config.forges[name]
    pools = (pool for pool in config.pools.values() if name in pool.forges)
    addresses = {host_address(config, each) for pool in pools for each in pool.provider_names}
    # GitHub tells each runner its own address.
    if len(addresses) != 1 or not (address := addresses.pop()) or table.kind == "github":
        return table
    url = table.runner_url or table.url
    moved = _through(address, url)
    return table if moved == url else table.model_copy(update={"runner_url": moved})


def _through(address: str, url: str) -> str:
    parts = urlsplit(url)
    if not is_loopback(parts.hostname or ""):
        return url
    return parts._replace(netloc=address + (f":{parts.port}" if parts.port else "")).geturl()
