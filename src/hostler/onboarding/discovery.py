"""Goes from a few options to a working config, by asking the forge and trying a machine."""

import re
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from hostler.config.exposure_checks import is_whole_instance
from hostler.config.problems import Problems
from hostler.config.server import ServerConfig
from hostler.config.validation import validate
from hostler.errors import ConfigError, Misconfigured
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.first_pool import FirstPool, usual_of
from hostler.onboarding.forge_detection import Detector, Site, known_site, scope_by_path
from hostler.onboarding.options import FORGE, POOL, PROVIDER, StartOptions, refuse_clear
from hostler.onboarding.state_directory import DATA, STATE, state_directory
from hostler.onboarding.trial.adapter_check import check_live
from hostler.onboarding.trial.container_network import (
    BootstrapFailed,
    NeedsHostNetwork,
    NetworkProbe,
    assume_bridge,
    chosen_address,
)
from hostler.providers.qemu import host as qemu_host
from hostler.server.auth.access import listen_url
from hostler.settings import FilePath, Secret, Settings, Url
from hostler.store.locations import is_postgres
from hostler.trials.machine import Say
from hostler.util.addresses import is_in_clear

CACHE = "near"
_IMAGES = (("pools", POOL, "image"), ("providers", PROVIDER, "image"))


class _Access(Settings):
    forge: Url
    token: Secret
    ca_file: FilePath | None = None


def _access(options: StartOptions, base_dir: Path, token: str) -> _Access:
    address = re.sub(r"[?#].*", "", options.forge.strip())
    given = {"forge": address if "://" in address else f"https://{address}", "token": token}
    problems, ca_file = Problems(""), options.setting("forges", FORGE, "ca_file")
    access = validate(_Access, given | {"ca_file": ca_file}, (), base_dir, problems)
    if access is None or problems.errors:
        raise ConfigError(*(f"--{problem}" for problem in problems.errors))
    refuse_clear(access.forge, options.allows_plain_forge)
    return access


async def find_forge(options: StartOptions, base_dir: Path) -> tuple[Site, list[str]]:
    """Ask the server which forge it is. Return that, and the scopes to serve on it."""
    access = _access(options, base_dir, options.token)
    detector = Detector(access.forge, access.token.get_secret_value(), str(access.ca_file or ""))
    try:
        kind = str(options.setting("forges", FORGE, "kind") or "")
        site = known_site(access.forge, kind) or await detector.site()
        return site, [options.scope] if options.scope else await detector.scopes(site)
    finally:
        await detector.close()


def guess_forge(options: StartOptions, base_dir: Path) -> tuple[Site, list[str]]:
    """Like `find_forge`, but from the address alone, with no request."""
    access = _access(options, base_dir, "unread")
    site = known_site(access.forge, str(options.setting("forges", FORGE, "kind") or ""))
    if site is None:
        raise ConfigError(
            f"--offline: name the forge's kind, as in --set forges.{FORGE}.kind=gitea"
        )
    if not (scope := options.scope or scope_by_path(site)):
        raise ConfigError("--offline: give --scope, or the address of an organisation")
    return site, [scope]


def first_config(
    options: StartOptions, site: Site, scopes: list[str], first: FirstPool
) -> ConfigBuilder:
    """Build the config from the options, before anything is tried."""
    builder, pool = ConfigBuilder(), ("pools", POOL)
    builder.put(("server", "listen"), options.listen)
    names = [FORGE, *(f"{FORGE}-{number}" for number in range(2, len(scopes) + 1))]
    for name, scope in zip(names, scopes, strict=True):
        builder.update(("forges", name), kind=site.kind, url=site.url)
        builder.put(("forges", name, "scope"), scope, "whose jobs to serve")
        builder.put(("forges", name, "token"), options.token, "it never reaches a machine")
    local = options.provider == "local"
    warning = "no isolation: jobs run as hostler's own user" if local else ""
    builder.put(("providers", PROVIDER, "kind"), options.provider, warning)
    first.write(builder, names)
    builder.put((*pool, "max_machines"), options.max_machines, "a hard cap")
    builder.put((*pool, "warm", "min_idle"), 0, "machines to keep ready for the next job")
    if options.provider == "docker" and (ahead := usual_of(site.kind).next_stage):
        why = "containers to start ahead, for jobs with `needs`"
        builder.put((*pool, "warm", "next_stage"), ahead, why)
    for key, value in options.settings:
        if key in _IMAGES and first.job_image:
            continue  # the pool has it, unless it could not be a machine
        at = 1 if key[0] == "forges" else 3
        of_forge = key[at - 1 : at + 1] in (("forges", FORGE), ("forge", FORGE))
        for name in names if of_forge else [""]:
            builder.put((*key[:at], name, *key[at + 1 :]) if of_forge else key, value)
    if options.plain_http:
        _allow_plain_http(builder, names)
    if local and any(map(is_whole_instance, scopes)):  # the user has named this provider
        builder.put(("providers", PROVIDER, "whole_instance"), True, "any job can read the token")
    if local and not builder.get("server", "url"):
        builder.put(("server", "url"), listen_url(_server(builder)), "how machines reach hostler")
    return builder


def _allow_plain_http(builder: ConfigBuilder, forges: list[str]) -> None:
    """Set `plain_http` only where an address needs it, so that the rest still use TLS."""
    for name in forges:
        if any(is_in_clear(builder.get("forges", name, key)) for key in ("url", "runner_url")):
            builder.put(("forges", name, "plain_http"), True, "the token travels in clear")
    if any(is_in_clear(builder.get(*at, "url")) for at in (("server",), ("providers", PROVIDER))):
        builder.put(("server", "plain_http"), True, "machines' orders travel in clear")


def place_state(builder: ConfigBuilder, base_dir: Path) -> None:
    """Put the state outside `base_dir`, unless it is there already or the user chose a path."""
    if (directory := state_directory(base_dir)) == base_dir:
        return
    if not builder.get("server", "state"):
        builder.put(("server", "state"), str(directory / STATE), "its key lies beside it")
    elif is_postgres(_server(builder, base_dir).state) and not builder.get("server", "data_dir"):
        builder.put(("server", "data_dir"), str(directory / DATA))


def _server(builder: ConfigBuilder, base_dir: Path = Path()) -> ServerConfig:
    problems = Problems("--listen")
    server = validate(ServerConfig, builder.get("server") or {}, (), base_dir, problems)
    problems.raise_errors()
    if not (server and server.port):
        raise ConfigError("--listen: machines need a fixed port, so it cannot be 0")
    return server


async def prove(
    options: StartOptions, site: Site, scopes: list[str], base_dir: Path, source: str, say: Say
) -> ConfigBuilder:
    """Build the config and try it. Raises if the token or a trial container does not work."""
    first = FirstPool.of(options, site.kind)
    builder = first_config(options, site, scopes, first)
    _server(builder)
    config = builder.config(base_dir, source)
    on_docker = config.providers[PROVIDER].kind == "docker"
    if config.providers[PROVIDER].kind in ("docker", "local") and qemu_host.has_kvm():
        say(
            "this host has KVM and QEMU: `--provider qemu` gives each job a virtual machine, "
            "with sudo and Docker and no way to this host"
        )
    findings = await check_live(config, providers=not on_docker)
    if problems := [f"{found.place}: {found.problem}" for found in findings if found.problem]:
        raise Misconfigured("\n".join(problems))
    for advice in dict.fromkeys(advice for found in findings for advice in found.advice):
        say(advice, warning=True)
    while on_docker:
        listen = chosen_address(builder.get("server", "listen"))
        try:
            builder = await NetworkProbe(
                base_dir, source, listen, say, bool(first.job_image)
            ).settle(builder)
            break
        except (BootstrapFailed, NeedsHostNetwork) as error:
            first = _next_best(first, error, say)
            builder = first_config(options, site, scopes, first)
    for line in first.describe(options.provider):
        say(line)
    return _with_cache(builder, site, base_dir, source, say)


def _with_cache(
    builder: ConfigBuilder, site: Site, base_dir: Path, source: str, say: Say | None = None
) -> ConfigBuilder:
    """Add a cache, if the forge has none of its own, and machines can reach one safely."""
    config = builder.config(base_dir, source)
    is_chosen = config.caches or builder.get("pools", POOL, "cache") is not None
    if is_chosen or not usual_of(site.kind).needs_cache:
        return builder
    cached = deepcopy(builder)
    cached.put(("caches", CACHE, "size"), "20g", "of what jobs cache, kept on this host")
    cached.put(("pools", POOL, "cache"), CACHE)
    with suppress(ConfigError):
        if config.callback_url(PROVIDER) and cached.config(base_dir, source):
            return cached
    if say:
        say("jobs keep no cache, since machines have no safe way to one on this host")
    return builder


def _next_best(first: FirstPool, error: Misconfigured, say: Say) -> FirstPool:
    """Return a simpler pool to try after a failed trial, or raise if there is none."""
    if isinstance(error, BootstrapFailed):
        if other := first.on_usual_machines():
            say(f"{first.image} is for jobs alone, since {error}")
            return other
        if first.chosen:
            raise error
    if other := first.on_the_machines():
        say(
            f"jobs will run on their machines, with no container of their own: {error}",
            warning=True,
        )
        return other
    raise error


def assume(
    options: StartOptions, site: Site, scopes: list[str], base_dir: Path, source: str
) -> ConfigBuilder:
    """Like `prove`, but with the usual settings and no trial, for --offline."""
    builder = first_config(options, site, scopes, FirstPool.of(options, site.kind))
    config = builder.config(base_dir, source)
    if config.providers[PROVIDER].kind == "docker" and not config.server.url:
        assume_bridge(builder, config, chosen_address(builder.get("server", "listen")))
    return _with_cache(builder, site, base_dir, source)
