"""Checks across keys and tables that need no adapter."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hostler.config.fences import check_lists
from hostler.config.models import Config, PoolConfig, RuleConfig
from hostler.config.problems import Place, Problems
from hostler.config.server_checks import check_server
from hostler.core.spec import AGENTLESS_CONFIRMATION

# A bare number is seconds. Outside these ranges, another unit was surely meant.
_BARE_RANGES: dict[str, dict[str, tuple[int, int | None, str]]] = {
    "server": {"history": (3600, None, "d")},
    "forges": {"poll": (0, 1000, "ms")},
    "providers": {"poll": (0, 1000, "ms")},
    "caches": {"max_age": (600, None, "d")},
    "pools": {
        "max_job_time": (600, None, "m"),
        "max_age": (600, None, "h"),
        "boot_timeout": (30, None, "m"),
    },
}
_OF_THE_MACHINE = ("PATH", "HOME", "TMPDIR", "DOCKER_HOST", "RUNNER_TOOL_CACHE")
LEFT_TO_FILL_IN = re.compile(r"FILL-IN$|(?<=^https://)fill-in\.invalid")


def _tables(data: dict[str, Any], section: str) -> Iterator[tuple[Place, Any]]:
    tables = data.get(section)
    if section == "server":
        yield (section,), tables
    elif isinstance(tables, dict):
        yield from (((section, name), table) for name, table in tables.items())


def check_units(data: dict[str, Any], problems: Problems) -> None:
    """Refuse a bare number where seconds make no sense, such as `max_job_time = 60`."""
    for section, ranges in _BARE_RANGES.items():
        for at, table in _tables(data, section):
            for key, (least, most, unit) in ranges.items():
                if not (isinstance(table, dict) and key in table and problems.was_read(at, key)):
                    continue
                try:
                    bare = float(table[key])
                except (ValueError, TypeError):
                    continue
                if key == "max_age" and not bare:
                    continue
                if bare < least or (most and bare >= most):
                    problems.error(
                        (*at, key),
                        f'a bare {bare:g} means seconds; write "{bare:g}s" if you mean that, '
                        f'or another unit, as in "{bare:g}{unit}"',
                    )


def check_filled_in(value: Any, problems: Problems, at: Place = ()) -> None:
    """Refuse the placeholders that `hostler import` left for the user."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_filled_in(item, problems, (*at, key))
    elif isinstance(value, str) and LEFT_TO_FILL_IN.search(value):
        problems.unreadable(at, "`hostler import` could not know this; fill it in")


def unconfirmed_guesses(text: str) -> Iterator[str]:
    """Yield a problem for each line of a config that still has a mark of `hostler import`."""
    for number, line in enumerate(text.split("\n"), start=1):
        if "FILL-IN" in line:
            yield (
                f"line {number}: `hostler import` left this for you to confirm; "
                "put it right, and remove the FILL-IN"
            )


def check_config(config: Config, problems: Problems) -> None:
    check_server(config, problems)
    check_lists(config, problems)
    for name, pool in config.pools.items():
        at = ("pools", name)
        _check_mode(config, pool, at, problems)
        _check_pool(config, pool, at, problems)
        _check_warm(config, pool, at, problems)
        _check_env(pool, at, problems)
        for provider, options in pool.provider.items():
            _check_env(options, (*at, "provider", provider), problems)
    for name, table in config.providers.items():
        _check_env(table, ("providers", name), problems)
    used = {
        "forges": {name for pool in config.pools.values() for name in pool.forges},
        "providers": {name for pool in config.pools.values() for name in pool.provider_names},
    }
    for section, names in (("forges", config.forges), ("providers", config.providers)):
        for name in (name for name in names if name not in used[section]):
            problems.warn((section, name), f"no pool lists it in its {section}")


def _check_env(table: object, at: Place, problems: Problems) -> None:
    """Warn of a variable that is written like a secret, since `env` is never expanded."""
    env = getattr(table, "env", None)
    for name, value in env.items() if isinstance(env, Mapping) else ():
        if isinstance(value, str) and re.match(r"env:\w+$|file:(?!//)", value):
            message = "jobs get this very text; to read a secret, move it to the pool's `secrets`"
            problems.warn((*at, "env", name), message)


def _check_mode(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    """Check that a pool is wholly agentless or not at all, and asks for nothing it cannot do."""
    if not problems.was_read(("server",), "url"):
        return
    calls_home = {
        name: config.callback_url(name) is not None
        for name in pool.provider_names
        if name in config.providers and problems.was_read(("providers", name), "url")
    }
    if all(calls_home.values()):
        return
    agentless = next(name for name, calls in calls_home.items() if not calls)
    if caller := next((name for name, calls in calls_home.items() if calls), None):
        message = (
            f'machines of "{caller}" call home and those of "{agentless}" do not; use two pools'
        )
        problems.error((*at, "providers"), message)
        return
    remedy = (
        f"providers.{agentless}.url" if config.providers[agentless].url is False else "server.url"
    )
    needs_guest: dict[Place, object] = {
        ("slots",): pool.slots != 1 and "more than 1",
        ("max_uses",): pool.max_uses not in (None, 1) and "anything but 1",
        ("forges",): not pool.forges and problems.was_read(at, "forges") and "a pool with none",
        ("heartbeat",): pool.heartbeat and "a heartbeat",
        ("warm", "min_suspended"): pool.warm.min_suspended and "a suspended tier",
    }
    for key, what in needs_guest.items():
        if what:
            problems.error((*at, *key), f"{what} needs machines that call home; set {remedy}")
    if pool.grow_on_oom:
        message = f"does nothing without machines that call home; set {remedy}"
        problems.warn((*at, "grow_on_oom"), message)
    if pool.idle_confirmation is not None and pool.idle_confirmation < AGENTLESS_CONFIRMATION:
        problems.warn(
            (*at, "idle_confirmation"),
            f"under {AGENTLESS_CONFIRMATION / 60:g}m can end a running job: these machines do not "
            "call home, and a forge's busy flag can be stale for over 12 minutes",
        )


def _check_pool(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    if not pool.forges and problems.was_read(at, "forges"):
        if pool.labels:
            message = "none is listed, so no job comes for the pool's labels"
            problems.error((*at, "forges"), f"{message}; list one, or remove `labels`")
        elif pool.only_repos:
            message = "none is listed, and a pool with `repos` serves no lease either"
            problems.error((*at, "forges"), f"{message}; list one, or remove `repos`")
        elif pool.docker == "runner":
            message = 'none is listed, and with docker = "runner" it serves no lease either'
            problems.error((*at, "forges"), f"{message}; list one, or remove `docker`")
    for name in pool.secrets:
        if name in pool.env:
            problems.error((*at, "secrets", name), "is in `env` too; remove one of them")
        elif name.upper().startswith("HOSTLER_") or name in _OF_THE_MACHINE:
            problems.error((*at, "secrets", name), "is the machine's own variable; rename it")
    if pool.slots_per_machine < pool.slots:
        problems.warn((*at, "max_uses"), f"only {pool.uses} of {pool.slots} slots can be used")
    if pool.forges and pool.max_age and pool.max_age < 2 * pool.grace:
        problems.warn(
            (*at, "max_age"),
            "is under twice grace, so a job that its forge lists but never gives out may get one "
            "machine after another",
        )
    shared = pool.uses != 1 and len(pool.forges) > 1
    if shared and not pool.share_machines and problems.was_read(at, "share_machines", "max_uses"):
        problems.error(
            (*at, "share_machines"),
            f"jobs of {' and '.join(pool.forges)} would share a machine; "
            "set share_machines = true, or give each forge a pool",
        )
    if (
        pool.grow_on_oom
        and problems.was_read(at, "shapes")
        and not (pool.shapes and pool.shapes.ram)
    ):
        message = "needs a limit; add ram = { max = 16 } to the pool's `shapes` table"
        problems.error((*at, "grow_on_oom"), message)
    if pool.create_burst and pool.create_rate is None and problems.was_read(at, "create_rate"):
        problems.error((*at, "create_burst"), "needs a create_rate")
    needs_price = pool.daily_budget is not None and not pool.price
    if (
        needs_price
        and problems.was_read(at, "price")
        and _providers_read(config, pool, at, problems, "price")
    ):
        tables = {name: config.providers[name] for name in pool.provider_names}
        free = [
            name for name, each in tables.items() if not (each.has_prices or each.api_has_prices)
        ]
        if len(free) == len(pool.providers):
            problems.error((*at, "daily_budget"), f"needs a price; set providers.{free[0]}.price")
        elif free:
            problems.warn((*at, "daily_budget"), f'"{free[0]}" has no price, so it counts as free')


def _providers_read(
    config: Config, pool: PoolConfig, at: Place, problems: Problems, key: str
) -> bool:
    """Whether the pool's providers, and this key of each, were read without error."""
    return (
        bool(pool.providers)
        and problems.was_read(at, "providers")
        and all(
            name in config.providers and problems.was_read(("providers", name), key)
            for name in pool.provider_names
        )
    )


def _check_warm(config: Config, pool: PoolConfig, at: Place, problems: Problems) -> None:
    warm = pool.warm
    if warm.listening and not pool.forges and problems.was_read(at, "forges"):
        problems.error((*at, "warm", "listening"), "needs a forge to listen to")
    for index, schedule in enumerate(warm.schedule):
        if index and "* * * * *" in schedule.periods:
            message = "covers every minute and the last match wins, so those before it never apply"
            problems.warn((*at, "warm", "schedule", index), message)
    if not problems.was_read(at, "max_machines", "slots", "max_uses"):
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
