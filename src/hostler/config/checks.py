"""Checks across keys and tables that need no adapter."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from hostler.config.certificates import server_context
from hostler.config.models import Config, PoolConfig, RuleConfig, ServerConfig
from hostler.config.problems import Place, Problems, quoted, suggestion
from hostler.config.values import NAME, NAME_RULE, split_listen
from hostler.core.spec import BLIND_CONFIRMATION
from hostler.store.locations import is_postgres

# A bare number is seconds. Outside these ranges, another unit was surely meant.
_BARE_RANGES: dict[str, dict[str, tuple[int, int | None, str]]] = {
    "server": {"history": (3600, None, "d")},
    "forges": {"poll": (0, 1000, "ms")},
    "providers": {"poll": (0, 1000, "ms")},
    "pools": {
        "max_job_time": (600, None, "m"),
        "max_age": (600, None, "h"),
        "boot_timeout": (30, None, "m"),
    },
}
LEFT_TO_FILL_IN = re.compile(r"FILL-IN$|(?<=^https://)fill-in\.invalid")
# Some container engines lead these to the host's loopback.
_HOST_ALIASES = ("host.docker.internal", "host.containers.internal", "10.0.2.2")


def _tables(data: dict[str, Any], section: str) -> Iterator[tuple[Place, Any]]:
    tables = data.get(section)
    if section == "server":
        yield (section,), tables
    elif isinstance(tables, dict):
        yield from (((section, name), table) for name, table in tables.items())


def check_units(data: dict[str, Any], problems: Problems) -> None:
    for section, ranges in _BARE_RANGES.items():
        for at, table in _tables(data, section):
            for key, (least, most, unit) in ranges.items():
                if not (isinstance(table, dict) and key in table and problems.sound(at, key)):
                    continue
                try:
                    bare = float(table[key])
                except (ValueError, TypeError):
                    continue
                if bare < least or (most and bare >= most):
                    problems.error(
                        (*at, key),
                        f'a bare {bare:g} means seconds; write "{bare:g}s" if you mean that, '
                        f'or another unit, as in "{bare:g}{unit}"',
                    )


def check_filled_in(value: Any, problems: Problems, at: Place = ()) -> None:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_filled_in(item, problems, (*at, key))
    elif isinstance(value, str) and LEFT_TO_FILL_IN.search(value):
        problems.unreadable(at, "`hostler import` could not know this; fill it in")


def check_config(config: Config, problems: Problems) -> None:
    _check_home_urls(config, problems)
    _check_tokens(config, problems)
    _check_tls(config.server, problems)
    _check_state(config.server, problems)
    for name, pool in config.pools.items():
        at = ("pools", name)
        _check_mode(config, pool, at, problems)
        _check_pool(config, pool, at, problems)
        _check_warm(config, pool, at, problems)
    used = {
        "forges": {name for pool in config.pools.values() for name in pool.forges},
        "providers": {name for pool in config.pools.values() for name in pool.provider_names},
    }
    for section, names in (("forges", config.forges), ("providers", config.providers)):
        for name in (name for name in names if name not in used[section]):
            problems.warn((section, name), f"no pool lists it in its {section}")
    scopes: dict[tuple[str, str], str] = {}
    for name, forge in config.forges.items():
        if (first := scopes.setdefault((forge.url, forge.scope.lower()), name)) != name:
            message = f'has the url and scope of "{first}", so a job may get two machines'
            problems.warn(("forges", name), message)


def _check_tokens(config: Config, problems: Problems) -> None:
    holders = {config.server.token: "server.token"}
    for name, entry in config.server.tokens.items():
        at = ("server", "tokens", name)
        if name.lower() == "admin":
            problems.error(at, 'the log calls server.token "admin", so choose another name')
        elif not NAME.fullmatch(name):
            problems.error(at, NAME_RULE)
        own = f"server.tokens.{name}"
        if problems.sound(at, "token") and (first := holders.setdefault(entry.token, own)) != own:
            problems.error((*at, "token"), f"is the same as {first}")
        for pool in entry.pools or ():
            if pool not in config.pools and problems.sound(("pools", pool)):
                hint = suggestion(pool, config.pools)
                problems.error((*at, "pools"), f"no pool {quoted(pool)}{hint}")


def _check_tls(server: ServerConfig, problems: Problems) -> None:
    if not all(problems.sound(("server",), key) for key in ("tls_cert", "tls_key")):
        return
    if server.tls_cert and server.tls_key:
        try:
            server_context(server.tls_cert, server.tls_key)
        except ValueError as error:
            problems.error(("server", "tls_cert"), str(error))
    elif server.tls_cert or server.tls_key:
        problems.error(("server",), "tls_cert and tls_key go together; set both, or neither")


def _check_state(server: ServerConfig, problems: Problems) -> None:
    if not all(problems.sound(("server",), key) for key in ("state", "state_key")):
        return
    if is_postgres(server.state) and not server.state_key:
        message = "is not set, so the key that encrypts credentials lies in the same database"
        problems.warn(("server", "state_key"), message)
    elif server.state_key and not is_postgres(server.state):
        message = "is only for PostgreSQL; a state in SQLite has its key in a file beside it"
        problems.warn(("server", "state_key"), message)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _check_home_urls(config: Config, problems: Problems) -> None:
    urls: dict[Place, object] = {("server", "url"): config.server.url}
    urls |= {("providers", name, "url"): table.url for name, table in config.providers.items()}
    for at, url in urls.items():
        if isinstance(url, str) and problems.sound(("server",), "listen"):
            _check_reach(config, url, at, problems)
    for name, provider in config.providers.items():
        on_this_host = provider.kind == "local" or getattr(provider, "network", "") == "host"
        url = config.home_url(name)
        if url and not on_this_host and is_loopback(urlsplit(url).hostname or ""):
            problems.warn(
                ("providers", name),
                f"its machines call {url}, which is their own loopback unless they share "
                "this host's network; give the provider a url that they can reach, or url = false",
            )


def _check_reach(config: Config, url: str, at: Place, problems: Problems) -> None:
    """On another port or with another scheme there may be a proxy in between: that is no error."""
    server, parts = config.server, urlsplit(url)
    key = "guest_listen" if server.guest_listen else "listen"
    listen = server.guest_listen or server.listen
    own_host, own_port = split_listen(listen)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    everywhere = ("0.0.0.0", "::")
    if host in everywhere:
        problems.error(at, f"machines cannot call {host}; give an address of this host")
    elif own_port == 0:
        problems.warn(at, f"server.{key} has port 0, so the port changes at every start")
    elif (parts.scheme == "https") != bool(server.tls_cert):
        if port == own_port and is_loopback(host):
            what, scheme = ("HTTPS", "https") if server.tls_cert else ("plain HTTP", "http")
            problems.error(at, f"hostler serves {what} on {listen}; use {scheme}://")
    elif port != own_port:
        if is_loopback(host) or is_loopback(own_host):
            problems.warn(at, f"hostler listens on {listen}, so {url} needs a proxy")
    elif (
        own_host not in everywhere
        and host not in _HOST_ALIASES
        and is_loopback(own_host) != is_loopback(host)
    ):
        problems.error(
            at,
            f"{url} cannot reach hostler, which listens only on {listen}; "
            f'change it, or set server.{key} = "0.0.0.0:{port}"',
        )


def _check_mode(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    if not problems.sound(("server",), "url"):
        return
    calls_home = {
        name: config.home_url(name) is not None
        for name in pool.provider_names
        if name in config.providers and problems.sound(("providers", name), "url")
    }
    if all(calls_home.values()):
        return
    blind = next(name for name, calls in calls_home.items() if not calls)
    if caller := next((name for name, calls in calls_home.items() if calls), None):
        message = f'machines of "{caller}" call home and those of "{blind}" do not; use two pools'
        problems.error((*at, "providers"), message)
        return
    remedy = f"providers.{blind}.url" if config.providers[blind].url is False else "server.url"
    needs_home: dict[Place, object] = {
        ("slots",): pool.slots != 1 and "more than 1",
        ("max_uses",): pool.max_uses not in (None, 1) and "anything but 1",
        ("forges",): not pool.forges and problems.sound(at, "forges") and "a pool with none",
        ("heartbeat",): pool.heartbeat and "a heartbeat",
        ("warm", "min_suspended"): pool.warm.min_suspended and "a suspended tier",
    }
    for key, what in needs_home.items():
        if what:
            problems.error((*at, *key), f"{what} needs machines that call home; set {remedy}")
    if pool.idle_confirmation is not None and pool.idle_confirmation < BLIND_CONFIRMATION:
        problems.warn(
            (*at, "idle_confirmation"),
            f"under {BLIND_CONFIRMATION / 60:g}m can end a running job: these machines do not "
            "call home, and a forge's busy flag can be stale for over 12 minutes",
        )


def _check_pool(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    if not pool.forges and problems.sound(at, "forges"):
        if pool.labels:
            message = "none is listed, so no job comes for the pool's labels"
            problems.error((*at, "forges"), f"{message}; list one, or remove `labels`")
        elif pool.docker == "runner":
            message = 'none is listed, and with docker = "runner" it serves no lease either'
            problems.error((*at, "forges"), f"{message}; list one, or remove `docker`")
    if pool.slots_per_machine < pool.slots:
        problems.warn((*at, "max_uses"), f"only {pool.uses} of {pool.slots} slots can be used")
    if pool.forges and pool.max_age and pool.max_age < 2 * pool.grace:
        problems.warn(
            (*at, "max_age"),
            "is under twice grace, so a job that its forge lists but never gives out may get one "
            "machine after another",
        )
    shared = pool.uses != 1 and len(pool.forges) > 1
    if shared and not pool.share_machines and problems.sound(at, "share_machines", "max_uses"):
        problems.error(
            (*at, "share_machines"),
            f"jobs of {' and '.join(pool.forges)} would share a machine; "
            "set share_machines = true, or give each forge a pool",
        )
    if pool.create_burst and pool.create_rate is None and problems.sound(at, "create_rate"):
        problems.error((*at, "create_burst"), "needs a create_rate")
    if pool.daily_budget is not None and _providers_read(config, pool, at, problems, "price"):
        free = [name for name in pool.provider_names if not config.providers[name].price]
        if len(free) == len(pool.providers):
            problems.error((*at, "daily_budget"), f"needs a price; set providers.{free[0]}.price")
        elif free:
            problems.warn((*at, "daily_budget"), f'"{free[0]}" has no price, so it counts as free')


def _providers_read(
    config: Config, pool: PoolConfig, at: Place, problems: Problems, key: str
) -> bool:
    return (
        bool(pool.providers)
        and problems.sound(at, "providers")
        and all(
            name in config.providers and problems.sound(("providers", name), key)
            for name in pool.provider_names
        )
    )


def _check_warm(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    warm = pool.warm
    if warm.listening and not pool.forges and problems.sound(at, "forges"):
        problems.error((*at, "warm", "listening"), "needs a forge to listen to")
    for index, schedule in enumerate(warm.schedule):
        if index and "* * * * *" in schedule.periods:
            message = "covers every minute and the last match wins, so those before it never apply"
            problems.warn((*at, "warm", "schedule", index), message)
    if not problems.sound(at, "max_machines", "slots", "max_uses"):
        return
    cap, whose = pool.max_machines, "max_machines"
    if _providers_read(config, pool, at, problems, "max_machines"):
        caps = [config.providers[name].max_machines for name in pool.provider_names]
        if (total := sum(cap if own is None else own for own in caps)) < cap:
            cap, whose = total, "its providers' max_machines"
    if cap == 0:  # the way to empty a pool, which should take one edit
        problems.warn(at, f"{whose} is 0, so it gets no machine")
        return
    room = cap * pool.slots_per_machine
    rules: dict[Place, RuleConfig] = {("warm",): warm}
    rules |= {("warm", "schedule", index): rule for index, rule in enumerate(warm.schedule)}
    for place, rule in rules.items():
        if rule.min_idle > room:
            message = f"{rule.min_idle} is more than the {room} slots that {whose} = {cap} allows"
            problems.error((*at, *place, "min_idle"), message)
    if warm.min_suspended > cap:
        message = f"{warm.min_suspended} is more than {whose} = {cap}"
        problems.error((*at, "warm", "min_suspended"), message)
