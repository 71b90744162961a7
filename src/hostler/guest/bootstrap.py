"""The bootstrap script: shell that makes a machine ready, with only the parts that it needs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from shlex import join, quote

from hostler.core import job_messages
from hostler.core.spec import AGENTLESS_CONFIRMATION
from hostler.guest.launch import Needs, Preparation
from hostler.guest.machine_profile import (
    CA_IN_CONTAINERS,
    CA_VARIABLES,
    SHARED_ENGINE,
    MachineProfile,
    Network,
    basic_auth,
)
from hostler.guest.scripts import (
    BAKED,
    BAKED_RUNNERS,
    assign,
    digest,
    exports,
    part,
    relay,
    source,
    with_fetch,
    write,
)

TOOL_CACHE = "/opt/hostedtoolcache"
# hostler's own, explained stop comes first, though it may learn of a job a whole window late.
MARGIN = 2 * AGENTLESS_CONFIRMATION
_MAX_SECONDS = 10**9  # seconds that any shell can count
_DOCKER_HUB = "https://index.docker.io/v1/"  # as Docker's own config names it


def recipe(profile: MachineProfile) -> str:
    """Return the recipe as a script of its own, to run as root while baking an image."""
    return f"#!/bin/sh\n{_settings(profile)}\n{source('users.sh')}\n{source('recipe.sh')}\nrecipe\n"


def network_settings(network: Network) -> str:
    """Return shell that sets the proxy and the CA. It needs $state.

    It is part of the boot script, since the guest's first call needs both.
    """
    script = exports(network.proxy_env)
    if network.ca_bundle:
        script += write("ca.pem", network.ca_bundle) + part("trust")
        script += 'export HOSTLER_CA_BUNDLE="${state%/*}/ca.pem"\n'
        script += 'bundle_certificates "$HOSTLER_CA_BUNDLE"\n'
        script += f'for each in {join(CA_VARIABLES)}; do export "$each=$HOSTLER_CA_BUNDLE"; done\n'
    return script


def one_job_preparation(
    profile: MachineProfile, needs: Sequence[Needs], machine_id: str
) -> Preparation:
    """Return the bootstrap script for an agentless machine.

    Boot data is scarce, so the runner is fetched ahead only where machines share the download.
    """
    if not profile.shares_host:
        needs = [replace(each, script="") for each in needs]
    return preparation(profile, needs, machine_id)


def preparation(
    profile: MachineProfile,
    needs: Sequence[Needs] = (),
    machine_id: str = "",
    slots: int = 1,
    *,
    baking: bool = False,
) -> Preparation:
    """Return the bootstrap script for a machine profile. It is empty if there is nothing to do.

    With `baking`, the machine becomes an image: it keeps the runner and a record of `setup` in
    `BAKED`, and leaves out the steps that belong to each boot.
    """
    steps = "".join(
        (
            *_system(profile),
            *_profile(profile),
            *_docker(profile, machine_id, slots),
            _setup(profile),
            *_ca_for_containers(profile),
            *_tools(profile, needs),
            *(_runner_ahead(each.script, profile, baking) for each in needs if each.script),
            _record_baking(profile) if baking else _ready_command(profile),
        )
    )
    if not steps:
        return Preparation()
    if (
        profile.user
        or profile.env
        or profile.recipe
        or profile.docker != "none"
        or any(each.script for each in needs)
    ):
        steps += f'for_tasks HOSTLER_RUNNERS "$HOSTLER_RUNNERS"\n{write("enter", part("enter"))}'
    # A provider may give the guest a PATH without these.
    start = f"PATH=$PATH:/usr/sbin:/sbin\n{_settings(profile)}{part('users')}{part('prepare')}"
    if baking:
        start += f'need_root "to bake an image"\nmkdir -p {BAKED_RUNNERS} || exit 1\n'
    if not profile.shares_host:  # the host's own image is not the pool's
        start += f"[ ! -d {BAKED_RUNNERS} ] || HOSTLER_RUNNERS={BAKED_RUNNERS}\n"
    return Preparation(start + steps, profile.network.secrets)


def _settings(profile: MachineProfile) -> str:
    docker = {"private": "engine", "host": "client"}.get(profile.docker, "")
    return assign(user=profile.user, sudo="yes" if profile.sudo else "", docker=docker)


def _system(profile: MachineProfile) -> Iterator[str]:
    trusts = bool(profile.network.ca_bundle) and not profile.shares_host
    if trusts:
        yield part("trust") + part("system_trust") + "trust_everywhere\n"
    if profile.recipe:
        yield part("recipe") + "recipe\n"
        if trusts:  # the recipe may have brought the system's certificates
            yield "trust_everywhere\n"
    elif profile.user:
        yield "add_user\n"


def _profile(profile: MachineProfile) -> Iterator[str]:
    if profile.user:
        yield part("switch") + "switch_user\n"
    if profile.recipe:
        yield f"for_tasks RUNNER_TOOL_CACHE {TOOL_CACHE}\n"
        yield f"for_tasks AGENT_TOOLSDIRECTORY {TOOL_CACHE}\n"
    if profile.env:
        yield f'printf %s {quote(exports(profile.env))} >>"$state/profile"\n'


def _docker(profile: MachineProfile, machine_id: str, slots: int) -> Iterator[str]:
    network = profile.network
    client = _client_config(network, profile.docker != "none")
    if client or profile.docker != "none":
        yield part("docker")
    if profile.docker != "none":
        yield f"describe_engine {profile.docker}\n"
    if client:
        yield f"configure_client {quote(json.dumps(client))}\n"
    if profile.docker == "private":
        mirror = network.registry_mirror
        daemon = json.dumps({"registry-mirrors": [mirror]}) if mirror else ""
        yield f"{part('private_engine')}start_engine {join((daemon, _service_settings(network)))}\n"
        yield "await_engine\n"
    elif profile.docker in SHARED_ENGINE:
        arguments = join((profile.docker, machine_id, str(slots)))
        yield f"{relay()}{part('shared_engine')}start_relay {arguments}\n"


def _client_config(network: Network, runs_containers: bool) -> dict[str, object]:
    """Return Docker's config.json. Runners, kaniko and buildah read their logins from it too."""
    config: dict[str, object] = {}
    if network.logins:
        config["auths"] = {
            _DOCKER_HUB if registry == "docker.io" else registry: {"auth": basic_auth(login)}
            for registry, login in network.logins.items()
        }
    if runs_containers and (env := network.proxy_env):
        names = {"httpProxy": "http_proxy", "httpsProxy": "https_proxy", "noProxy": "no_proxy"}
        config["proxies"] = {"default": {key: env[name] for key, name in names.items()}}
    return config


def _service_settings(network: Network) -> str:
    lines = (f'Environment="{name}={value}"\n' for name, value in network.proxy_env.items())
    return f"[Service]\n{''.join(lines)}".replace("%", "%%") if network.proxy else ""


def _ca_for_containers(profile: MachineProfile) -> Iterator[str]:
    if profile.network.ca_bundle and profile.docker != "none":
        flags = " ".join(f"-e {name}={CA_IN_CONTAINERS}" for name in CA_VARIABLES)
        yield f"wrap_client {quote(flags)}\n"


def _tools(profile: MachineProfile, needs: Sequence[Needs]) -> Iterator[str]:
    if profile.shares_host:  # its tools are the operator's own, and a look would slow every start
        needs = ()
    required = _joined(profile.tools, *(each.tools for each in needs))
    usual = _joined(*(each.usual_tools for each in needs))
    if profile.docker in ("private", "host"):
        usual = _joined(usual, ["docker"])
    if profile.recipe:  # it has promised them
        required, usual = _joined(required, usual), ()
    if required:
        yield f'look_for {join(required)} || fail "this machine lacks ${{lacking% }}"\n'
    if usual:
        warning = "its machines lack ${lacking% }, which many jobs need"
        yield f'look_for {join(usual)} || hostler_warn "{warning}"\n'


def _joined(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _runner_ahead(script: str, profile: MachineProfile, baking: bool) -> str:
    otherwise = 'hostler_warn "a runner could not be fetched ahead of its job"'
    if baking:
        otherwise = 'fail "the runner could not be fetched for the image"'
    if profile.shares_host:  # one machine fetches it while the others wait
        script = f'exec 9<"$HOSTLER_RUNNERS"\nflock 9\n{script}'
    return f'(\n. "$state/profile"\n{script}) || {otherwise}\n'


def _setup(profile: MachineProfile) -> str:
    if profile.setup.lstrip().startswith("#!"):
        script = _pools_script("setup", profile.setup.lstrip(), "")
    else:
        script = _pools_script("setup", with_fetch(profile.setup), "sh -e ")
    if not script or profile.shares_host:
        return script
    return f"grep -qsx {_setup_digest(profile)} {BAKED}/baked || {script}"


def _setup_digest(profile: MachineProfile) -> str:
    """Return a digest of `setup` and of the settings that it sees."""
    return digest(json.dumps([profile.setup, profile.user, dict(profile.env)], sort_keys=True))


def _record_baking(profile: MachineProfile) -> str:
    record = f"echo {_setup_digest(profile)} >{BAKED}/baked"
    return f"{record} && chmod a+rx {BAKED} && chmod -R a+rX {BAKED_RUNNERS} || exit 1\n"


def _ready_command(profile: MachineProfile) -> str:
    return _pools_script("ready_command", with_fetch(profile.ready_command), "sh ")


def _pools_script(name: str, text: str, shell: str) -> str:
    return f"run_script {name} {quote(text)} {shell}./{name}\n" if text.strip() else ""


def self_limits(profile: MachineProfile) -> str:
    """Return the settings by which a machine limits its own life if hostler cannot reach it."""
    limits = {
        "boot_limit": profile.boot_timeout + MARGIN,
        "idle_limit": profile.max_idle,
        "job_limit": profile.max_job_time + MARGIN,
    }
    seconds = {name: f"{min(limit, _MAX_SECONDS):.0f}" for name, limit in limits.items()}
    return assign(**seconds, limit_notice=job_messages.time_limit(profile.max_job_time))
