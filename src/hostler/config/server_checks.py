"""Checks the [server] table, and the URLs at which machines reach hostler."""

from urllib.parse import urlsplit

from hostler.config.certificates import server_context
from hostler.config.models import Config
from hostler.config.problems import Place, Problems, quoted, suggestion
from hostler.config.server import ServerConfig
from hostler.config.values import NAME, NAME_RULE, split_listen
from hostler.store.locations import is_postgres
from hostler.util.addresses import HOST_ALIASES, is_loopback


def check_server(config: Config, problems: Problems) -> None:
    _check_callback_urls(config, problems)
    _check_tokens(config, problems)
    _check_tls(config.server, problems)
    _check_state(config.server, problems)


def _check_tokens(config: Config, problems: Problems) -> None:
    holders = {config.server.token: "server.token"}
    for name, entry in config.server.tokens.items():
        at = ("server", "tokens", name)
        if name.lower() == "admin":
            problems.error(at, 'the log calls server.token "admin", so choose another name')
        elif not NAME.fullmatch(name):
            problems.error(at, NAME_RULE)
        own = f"server.tokens.{name}"
        if (
            problems.was_read(at, "token")
            and (first := holders.setdefault(entry.token, own)) != own
        ):
            problems.error((*at, "token"), f"is the same as {first}")
        for pool in entry.pools or ():
            if pool not in config.pools and problems.was_read(("pools", pool)):
                hint = suggestion(pool, config.pools)
                problems.error((*at, "pools"), f"no pool {quoted(pool)}{hint}")


def _check_tls(server: ServerConfig, problems: Problems) -> None:
    if not all(problems.was_read(("server",), key) for key in ("tls_cert", "tls_key")):
        return
    if server.tls_cert and server.tls_key:
        try:
            server_context(server.tls_cert, server.tls_key)
        except ValueError as error:
            problems.error(("server", "tls_cert"), str(error))
    elif server.tls_cert or server.tls_key:
        problems.error(("server",), "tls_cert and tls_key go together; set both, or neither")


def _check_state(server: ServerConfig, problems: Problems) -> None:
    if not all(problems.was_read(("server",), key) for key in ("state", "state_key")):
        return
    if server.peer_url and not is_postgres(server.state):
        message = "has no effect, since only a state in PostgreSQL has replicas; remove it"
        problems.error(("server", "peer_url"), message)
    if is_postgres(server.state) and not server.state_key:
        problems.error(
            ("server", "state_key"),
            'is needed with PostgreSQL; add state_key = "file:state.key" to [server] once you '
            "have that file: from `hostler state key state.key` for a database that is in use, "
            "and from `openssl rand -hex 32` for a new one",
        )


def _check_callback_urls(config: Config, problems: Problems) -> None:
    urls: dict[Place, object] = {("server", "url"): config.server.url}
    urls |= {("providers", name, "url"): table.url for name, table in config.providers.items()}
    for at, url in urls.items():
        if isinstance(url, str) and problems.was_read(("server",), "listen"):
            _check_reach(config, url, at, problems)
    for name, provider in config.providers.items():
        on_this_host = provider.kind == "local" or getattr(provider, "network", "") == "host"
        url = config.callback_url(name)
        if url and not on_this_host and is_loopback(urlsplit(url).hostname or ""):
            problems.warn(
                ("providers", name),
                f"its machines call {url}, which is their own loopback unless they share "
                "this host's network; give the provider a url that they can reach, or url = false",
            )


def _check_reach(config: Config, url: str, at: Place, problems: Problems) -> None:
    """Check that `url` can lead to where hostler listens.

    Another port or scheme is only a warning, since there may be a proxy in between.
    """
    server, parts = config.server, urlsplit(url)
    key = "guest_listen" if server.guest_listen else "listen"
    listen = server.guest_listen or server.listen
    own_host, own_port = split_listen(listen)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    everywhere = ("0.0.0.0", "::")
    proxy_may_end_tls = parts.scheme == "https" and not server.tls_cert
    if host in everywhere:
        problems.error(at, f"machines cannot call {host}; give an address of this host")
    elif own_port == 0:
        problems.warn(at, f"server.{key} has port 0, so the port changes at every start")
    elif parts.scheme == "http" and server.tls_cert:
        if port == own_port and is_loopback(host):
            problems.error(at, f"hostler serves HTTPS on {listen}; use https://")
    elif port != own_port:
        if not proxy_may_end_tls and (is_loopback(host) or is_loopback(own_host)):
            problems.warn(at, f"hostler listens on {listen}, so {url} needs a proxy")
    elif (
        own_host not in everywhere
        and host not in HOST_ALIASES
        and is_loopback(own_host) != is_loopback(host)
    ):
        (problems.warn if proxy_may_end_tls else problems.error)(
            at,
            f"{url} cannot reach hostler, which listens only on {listen}; "
            f'change it, or set server.{key} = "0.0.0.0:{port}"',
        )
