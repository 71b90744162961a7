"""Checks that a provider can give a pool's machines the profile that the pool asks for."""

import re
from collections.abc import Sequence

from hostler.config.machine_profile import MachineProfileConfig
from hostler.config.problems import Place, Problems
from hostler.guest.launch import Needs
from hostler.guest.machine_profile import MachineProfile
from hostler.providers.port import AnyProvider

_OF_THE_GUEST = re.compile(
    "HOSTLER_(CA_BUNDLE|CACHES|DIR|DOCKER|HOSTS|LOG|NOTICE|PID|RUNNERS|SLOT|USER|WORK|WORKSPACES)"
)


def check_machine_profile(
    pool: MachineProfileConfig,
    at: Place,
    provider: AnyProvider,
    needs: Sequence[Needs],
    problems: Problems,
) -> None:
    profile = pool.machine_profile(provider.traits)
    if profile.shares_host:
        for key in (key for key in ("user", "sudo", "recipe") if getattr(pool, key)):
            problems.error(
                (*at, key),
                f'machines of "{provider.name}" are processes on this host, which hostler does '
                "not change; remove it, or use a provider of containers or virtual machines",
            )
    elif pool.sudo and not profile.user and problems.was_read(at, "user"):
        problems.error((*at, "sudo"), f'needs a user on "{provider.name}"; set user = "runner"')
    if pool.no_proxy and not pool.proxy and problems.was_read(at, "proxy"):
        problems.error((*at, "no_proxy"), "does nothing without `proxy`; set that, or remove it")
    if problems.was_read(at, "docker"):
        _check_docker(pool, profile, at, provider, needs, problems)
    _check_env(pool, at, problems)


def _check_env(pool: MachineProfileConfig, at: Place, problems: Problems) -> None:
    for name in pool.env:
        if _OF_THE_GUEST.fullmatch(name):
            problems.error((*at, "env", name), "is the guest's own variable; choose another name")
        elif name in ("HOME", "DOCKER_CONFIG") and pool.registries:
            problems.error(
                (*at, "env", name),
                "would hide the logins of registries, which go in ~/.docker; remove it",
            )


def _check_docker(
    pool: MachineProfileConfig,
    profile: MachineProfile,
    at: Place,
    provider: AnyProvider,
    needs: Sequence[Needs],
    problems: Problems,
) -> None:
    traits, place = provider.traits, (*at, "docker")
    modes = dict.fromkeys(("private", *traits.docker_modes)[0 if traits.halt_command else 1 :])
    offered = " or ".join(f'"{mode}"' for mode in modes)
    if profile.docker not in ("none", *modes):
        rest = f"; it offers {offered}" if modes else ""
        problems.error(place, f'provider "{provider.name}" has no "{profile.docker}" engine{rest}')
        return
    if profile.docker == "host":
        problems.warn(
            place, f'"host" gives every job root on the server of "{provider.name}"\'s engine'
        )
    elif profile.docker == "private" and not traits.halt_command:
        problems.warn(
            place,
            f'"private" on "{provider.name}" takes a privileged container, from which a job can '
            "become root on its host",
        )
    remedy = f"set docker = {offered}" if modes else f'"{provider.name}" offers none'
    for what in (each.docker for each in needs if each.docker and profile.docker == "none"):
        if pool.docker == "none":
            problems.error(place, f'is "none", but {what} needs an engine; {remedy}')
        else:  # the image or the provider's own keys may bring one
            problems.warn(place, f"is not set, but {what} needs an engine; {remedy}")
    if pool.registry_mirror and profile.docker != "private":
        problems.error(
            (*at, "registry_mirror"),
            'needs docker = "private"; any other engine has its own settings',
        )
