"""Checks that need an adapter object, such as whether labels and boot scripts fit. No I/O."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from hostler.adapters import Installation
from hostler.caching.protocol import credential
from hostler.config.assembly import make_forge, make_provider, needs_of, with_secrets
from hostler.config.fences import check_fence
from hostler.config.machine_profile_checks import check_machine_profile
from hostler.config.models import Config, PoolConfig
from hostler.config.problems import Place, Problems
from hostler.config.shape_checks import (
    check_caps_count,
    check_forge_takes_shapes,
    check_providers_make_shapes,
)
from hostler.core.reports import RunnerRef
from hostler.errors import HostlerError
from hostler.forges.port import AnyForge
from hostler.guest import boot
from hostler.guest.bootstrap import one_job_preparation
from hostler.guest.launch import Launch, Needs
from hostler.providers.port import AnyProvider, MachineRequest, Provider

_WITHOUT = {
    "image": "remove it",
    "size": "remove it, or on Docker and QEMU set `memory` and `cpus`",
}
_LONG_BILLING_MINUTES = 10  # longer than a usual job
_TOKEN = hashlib.sha256().hexdigest()  # as long as a real one, and as hard to compress
# The one credential that is much longer is GitHub's, which holds an RSA key. This is an estimate.
_CREDENTIALS = {
    "token": _TOKEN,
    "jit_config": base64.b64encode(hashlib.shake_128().digest(3300)).decode(),
}


def trial_installation(config: Config) -> Installation:
    """Return a placeholder installation, for adapters that are built before there is a state."""
    return Installation(config.server.name, "000000", config.server.data_dir)


@contextmanager
def _reporting(
    problems: Problems, at: Place, prefix: str = "", sound: bool = True
) -> Iterator[None]:
    """Report an adapter's error at `at`, unless its table had errors and so holds defaults."""
    try:
        yield
    except (HostlerError, ValueError) as error:
        if sound:
            problems.error(at, f"{prefix}{error}")


def check_adapters(config: Config, problems: Problems) -> None:
    installation = trial_installation(config)
    forges: list[AnyForge] = []
    for name in (name for name in config.forges if name in config.forge_types):
        at = ("forges", name)
        with _reporting(problems, at, sound=problems.was_read(at)):
            forge = make_forge(config, name, installation)
            _check_forge(config, forge, problems)
            forges.append(forge)
    ignored: dict[str, tuple[str, ...]] = {}
    cannot_bake: set[str] = set()
    shape_keys: dict[str, tuple[str, ...]] = {}
    for name in (name for name in config.providers if name in config.provider_types):
        at = ("providers", name)
        with _reporting(problems, at, sound=problems.was_read(at)):
            provider = make_provider(config, name, installation)
            ignored[name], shape_keys[name] = provider.traits.ignores, provider.traits.shape_keys
            cannot_bake |= set() if provider.traits.saves_images else {name}
            _check_provider(config, provider, forges, problems)
    for name, pool in config.pools.items():
        check_providers_make_shapes(name, pool, shape_keys, problems)
        if pool.bake and pool.provider_names and cannot_bake.issuperset(pool.provider_names):
            problems.error(("pools", name, "bake"), "no provider of the pool can save images")
        for key in (key for key in _WITHOUT if getattr(pool, key) and pool.provider_names):
            if all(key in ignored.get(each, ()) for each in pool.provider_names):
                names = " and ".join(f'"{each}"' for each in pool.provider_names)
                problems.error(("pools", name, key), f"has no effect on {names}; {_WITHOUT[key]}")


def _check_forge(config: Config, forge: AnyForge, problems: Problems) -> None:
    for name, view in forge.pools.items():
        at = ("pools", view.menu_of or name)
        sound = problems.was_read(at, "labels") and problems.was_read((*at, "forge"), forge.name)
        with _reporting(problems, (*at, "labels"), f'forge "{forge.name}": ', sound):
            forge.offer(view)
        if not view.menu_of:
            check_fence(config, name, forge, problems)
            check_forge_takes_shapes(name, config.pools[name], forge, problems)


def _check_provider(
    config: Config, provider: AnyProvider, forges: list[AnyForge], problems: Problems
) -> None:
    if not problems.was_read(("providers", provider.name)):
        return
    check_caps_count(provider, problems)
    machine_id = _machine_id(provider.installation)
    for name in provider.pools:
        at, pool = ("pools", name), config.pools[name]
        if pool.warm.min_suspended and not provider.traits.can_suspend:
            message = f'provider "{provider.name}" cannot suspend machines'
            problems.error((*at, "warm", "min_suspended"), message)
        if pool.grow_on_oom and provider.traits.shares_host:
            message = f'does nothing on "{provider.name}", whose machines have no limit on memory'
            problems.warn((*at, "grow_on_oom"), message)
        has_console = type(provider).console is not Provider.console
        can_report = has_console or config.callback_url(provider.name)
        if pool.bake and provider.traits.saves_images and not can_report:
            message = f'needs a `url` for "{provider.name}", whose machines have no console'
            problems.error((*at, "bake"), message)
        minutes = provider.traits.billing_period / 60
        rebuilds = provider.traits.can_rebuild and config.callback_url(provider.name)
        one_use = pool.max_uses is None and pool.uses == 1
        if minutes >= _LONG_BILLING_MINUTES and one_use and not rebuilds:
            problems.warn(
                (*at, "max_uses"),
                f'is 1 by default, so each job pays for {minutes:g} minutes of "{provider.name}"; '
                "set 0 to let a repository's jobs follow each other on a machine, or 1 to accept "
                "the cost",
            )
        needs = needs_of(name, forges) if problems.was_read(at, "labels", "forge") else []
        check_machine_profile(pool, at, provider, needs, problems)
        launches = [_whole_launch(config, f, name, provider) for f in forges if name in f.pools]
        if problems.was_read(at, "image", "size") and problems.was_read(
            (*at, "provider"), provider.name
        ):
            with _reporting(problems, at, f'provider "{provider.name}": '):
                for script in _boot_scripts(config, pool, provider, launches, needs):
                    provider.validate(MachineRequest(machine_id, name, script))


def _whole_launch(config: Config, forge: AnyForge, pool: str, provider: AnyProvider) -> Launch:
    """Return a launch as `Setup.launch` would, with made-up credentials."""
    launch = _trial_launch(forge, pool)
    if url := config.cache_url(pool, forge.name, provider.name):
        launch = launch.with_cache(url, credential(_TOKEN, _machine_id(provider.installation)))
    return with_secrets(launch, config.pools[pool])


def _boot_scripts(
    config: Config,
    pool: PoolConfig,
    provider: AnyProvider,
    launches: list[Launch],
    needs: list[Needs],
) -> list[str]:
    """Return realistic boot scripts for the pool, so that the provider can check their size."""
    halt = provider.traits.halt_command
    machine_id, profile = _machine_id(provider.installation), pool.machine_profile(provider.traits)
    if url := config.callback_url(provider.name):
        return [boot.calling_home(machine_id, url, _TOKEN, halt, profile)]
    first = one_job_preparation(profile, needs, machine_id)
    return [boot.one_job(launch, halt, first, profile) for launch in launches]


def _machine_id(installation: Installation) -> str:
    return f"{installation.prefix}-{'0' * 10}"


def _trial_launch(forge: AnyForge, pool: str) -> Launch:
    credentials = defaultdict(lambda: _TOKEN, _CREDENTIALS)
    try:
        return forge.launch(RunnerRef(_machine_id(forge.installation), pool, "1", credentials))
    except Exception:  # it may need real credentials, and then the guest alone is measured
        return Launch("", "")
