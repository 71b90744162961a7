"""Works out which runners use each cache, where its service listens, and how machines reach it."""

from dataclasses import replace
from urllib.parse import urlsplit

from hostler.config.caches import CacheConfig
from hostler.config.host_addresses import host_address
from hostler.config.models import Config
from hostler.config.problems import Problems, dotted, quoted
from hostler.config.values import DEFAULT_PORT, split_listen
from hostler.forges.port import Forge
from hostler.util.addresses import is_in_clear, is_loopback


def with_caches(config: Config, problems: Problems) -> Config:
    """Fill in the defaults of each cache, and the config's `cache_urls` and `cache_users`."""
    config = _with_users(config, problems)
    pools, urls, caches = dict(config.pools), dict[tuple[str, str], str](), {}
    for number, (name, cache) in enumerate(config.caches.items(), 1):
        users = [pool for pool, table in pools.items() if table.cache == name]
        places = [
            (p, each) for p in users for each in pools[p].provider if each in config.providers
        ]
        caches[name] = cache = _filled_in(config, name, number, places, problems)
        urls |= {at: url for at in places if (url := _url(config, name, cache, *at, problems))}
        if cache.endpoint and is_in_clear(cache.endpoint) and not cache.plain_http:
            problems.error(("caches", name, "endpoint"), _in_clear(name, "use https://"))
    for (name, _), url in urls.items():
        if (pool := pools[name]).proxy:
            direct = dict.fromkeys((*pool.no_proxy, urlsplit(url).hostname))
            pools[name] = pool.model_copy(update={"no_proxy": tuple(direct)})
    _check_apart(caches, problems)
    return replace(config, pools=pools, caches=caches, cache_urls=urls)


def _with_users(config: Config, problems: Problems) -> Config:
    """A provider's `cache_size` is short for a cache of its name, for the forges that need one."""
    pools, caches, users = dict(config.pools), dict(config.caches), set()
    for name, pool in config.pools.items():
        types = {forge: config.forge_types[forge] for forge in pool.forge}
        if pool.cache:
            able = [f for f, kind in types.items() if kind.cache_scope is not Forge.cache_scope]
            if not able and problems.was_read(("pools", name), "forges"):
                problems.warn(("pools", name, "cache"), "does nothing for this pool's forges")
        else:
            able = [forge for forge, kind in types.items() if kind.usual.needs_cache]
            tables = ((each, config.providers.get(each)) for each in pool.provider_names)
            sized = [(n, t) for n, t in tables if able and getattr(t, "cache_size", None)]
            if not sized:
                continue
            provider, table = sized[0]
            if provider in config.caches:
                message = f"[caches.{provider}] has this provider's name; use that, and remove this"
                problems.error(("providers", provider, "cache_size"), message)
            caches.setdefault(provider, CacheConfig(size=vars(table)["cache_size"]))
            pools[name] = pool.model_copy(update={"cache": provider})
        users |= {(name, forge) for forge in able}
    return replace(config, pools=pools, caches=caches, cache_users=frozenset(users))


def _filled_in(
    config: Config, name: str, number: int, places: list[tuple[str, str]], problems: Problems
) -> CacheConfig:
    cache, server = config.caches[name], config.server
    host, port = split_listen(server.guest_listen or server.listen)
    defaults: dict[str, object] = {"path": server.data_dir / "caches" / name}
    if cache.external:
        host, port = "0.0.0.0", urlsplit(cache.url or "").port or DEFAULT_PORT + 1
        defaults["path"] = f"caches/{name}"  # where `hostler cache serve` is run
    else:
        taken = [
            each
            for key in ("listen", "hooks_listen", "guest_listen", "api_listen")
            if (each := getattr(server, key))
        ]
        ports = {split_listen(each)[1] for each in taken}
        if not (port or cache.listen):
            problems.error(("caches", name, "listen"), "is needed, since hostler's own port is 0")
        port = [each for each in range(port + 1, port + number + 5) if each not in ports][
            number - 1
        ]
        port = getattr(config.providers.get(name), "cache_port", None) or min(port, 65535)
        # With agentless containers or a proxy, hostler itself may listen where they cannot call.
        direct = (at for at in places if not _called_host(config, name, *at))
        if is_loopback(host) and any(_is_beyond_loopback(config, *at) for at in direct):
            host = "0.0.0.0"
        defaults |= {"tls_cert": server.tls_cert, "tls_key": server.tls_key}
    defaults["listen"] = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return cache.model_copy(update={k: v for k, v in defaults.items() if not getattr(cache, k)})


def _host_names(config: Config, pool: str, provider: str) -> tuple[str, ...]:
    names = config.providers[provider].host_names(config.pools[pool].provider[provider])
    return tuple(filter(None, (host_address(config, provider), *names)))


def _called_host(config: Config, name: str, pool: str, provider: str) -> str:
    """Return the host by which machines call hostler, or "" if they should not use it for a cache.

    `cache_size` has no `url` or `plain_http`, so it avoids a name that may lead off this host.
    """
    host = urlsplit(config.callback_url(provider) or "").hostname or ""
    is_short = getattr(config.providers.get(name), "cache_size", None)
    near = _host_names(config, pool, provider)
    may_leave = near and host not in near and not is_loopback(host) and not config.server.tls_cert
    return "" if is_short and may_leave else host


def _is_beyond_loopback(config: Config, pool: str, provider: str) -> bool:
    names = _host_names(config, pool, provider)
    return bool(names) and not (is_loopback(names[0]) or host_address(config, provider))


def _url(
    config: Config, name: str, cache: CacheConfig, pool: str, provider: str, problems: Problems
) -> str:
    """Return the service's URL for the pool's machines on one provider, or "" if there is none."""
    near = _host_names(config, pool, provider)
    is_short = bool(getattr(config.providers.get(name), "cache_size", None))
    host = _called_host(config, name, pool, provider) or next(iter(near), "")
    if host and not cache.url:
        scheme, host = "https" if cache.tls_cert else "http", f"[{host}]" if ":" in host else host
        url = f"{scheme}://{host}:{split_listen(cache.listen)[1]}"
    else:
        url = cache.url or ""
    if url and (cache.plain_http or not is_in_clear(url) or urlsplit(url).hostname in near):
        return url
    whose = f"the machines of pool {quoted(pool)} on {quoted(provider)}"
    if url:
        message = _in_clear(name, f"for {whose}, set `tls_cert`, or an https:// `url` of a proxy")
    else:
        message = f"{whose} know no address of hostler's; set the `url` at which they reach this"
    if is_short:
        remedy = f"replace it by a [caches.NAME] table with a `url` that {whose} can reach safely"
        problems.warn(("providers", name, "cache_size"), f"gives no cache here; {remedy}")
    else:
        problems.error(("caches", name), message)
    return ""


def _in_clear(name: str, remedy: str) -> str:
    allow = f"add plain_http = true to [{dotted(('caches', name))}]"
    return f"entries and credentials would cross the network in clear; {remedy}, or {allow}"


def _check_apart(caches: dict[str, CacheConfig], problems: Problems) -> None:
    """Refuse two caches in one place, where each would evict and delete the other's entries."""
    first: dict[tuple[str, object], str] = {}
    for name, cache in caches.items():
        own = {} if cache.external else {"path": cache.path, "listen": cache.listen}
        bucket = cache.bucket and (cache.endpoint, cache.bucket.rstrip("/"))
        for key, value in (own | {"bucket": bucket}).items():
            if value and (other := first.setdefault((key, value), name)) != name:
                problems.error(("caches", name, key), f"cache {quoted(other)} has the same")
