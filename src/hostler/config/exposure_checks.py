"""Refuses settings that would expose secrets, unless the config explicitly allows each."""

from urllib.parse import urlsplit

from hostler.config.host_addresses import host_address
from hostler.config.models import Config
from hostler.config.problems import Place, Problems, dotted, quoted
from hostler.config.server import ServerConfig
from hostler.util.addresses import HOST_ALIASES, is_in_clear


def check_exposure(config: Config, problems: Problems) -> None:
    _check_callback_urls_use_tls(config, problems)
    _check_forges(config, problems)
    _check_local_providers(config, problems)


def is_whole_instance(scope: str) -> bool:
    return scope.partition(":")[0].strip().lower() in ("instance", "enterprise")


def _check_callback_urls_use_tls(config: Config, problems: Problems) -> None:
    server = config.server
    if server.plain_http or not problems.was_read(("server",), "plain_http"):
        return
    urls: dict[Place, object] = {
        ("server", key): getattr(server, key) for key in ("url", "peer_url")
    }
    urls |= {("providers", name, "url"): table.url for name, table in config.providers.items()}
    for at, url in urls.items():
        callers = at[1:2] if at[0] == "providers" else config.providers
        on_this_host = {host_address(config, str(name)) for name in callers}
        if isinstance(url, str) and is_in_clear(url) and {urlsplit(url).hostname} != on_this_host:
            problems.error(
                at,
                "machines' orders and credentials would cross the network in clear; write "
                f'{at[-1]} = "{_over_tls(url, server)}", for which hostler has its own '
                "certificate, or add plain_http = true to [server]",
            )


def _over_tls(url: str, server: ServerConfig) -> str:
    parts = urlsplit(url)
    on_port_80 = any(f"{own}".endswith(":80") for own in (server.listen, server.guest_listen))
    port = ":80" if on_port_80 and not parts.port else ""
    return parts._replace(scheme="https", netloc=parts.netloc + port).geturl()


def _check_forges(config: Config, problems: Problems) -> None:
    for name, forge in config.forges.items():
        at = ("forges", name)
        if forge.plain_http or not problems.was_read(at, "plain_http"):
            continue
        remedy = f"in clear; use https://, or add plain_http = true to [{dotted(at)}]"
        runner_url = forge.runner_url or ""
        if is_in_clear(forge.url):
            problems.error((*at, "url"), f"the forge's token would cross the network {remedy}")
        elif is_in_clear(runner_url) and urlsplit(runner_url).hostname not in HOST_ALIASES:
            problems.error((*at, "runner_url"), f"jobs' secrets would cross the network {remedy}")


def _check_local_providers(config: Config, problems: Problems) -> None:
    whole = [name for name, forge in config.forges.items() if is_whole_instance(forge.scope)]
    for name, provider in config.providers.items():
        at = ("providers", name)
        if provider.kind != "local" or getattr(provider, "whole_instance", False):
            continue
        pools = [pool for pool in config.pools.values() if name in pool.provider_names]
        served = [forge for forge in whole if any(forge in pool.forges for pool in pools)]
        if served and problems.was_read(at, "whole_instance"):
            problems.error(
                at,
                f"anyone who can push to forge {quoted(served[0])} would run code as hostler's "
                "user, and could read the administrator's token; narrow the forge's scope, use "
                f"containers, or add whole_instance = true to [{dotted(at)}]",
            )
