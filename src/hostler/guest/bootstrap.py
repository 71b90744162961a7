"""The bootstrap script: shell that makes a machine ready, with only the parts that it needs."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from shlex import join, quote

from hostler.core import job_messages
from hostler.core.spec import AGENTLESS_CONFIRMATION
from hostler.guest import recipe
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
    compact,
    digest,
    exports,
    functions_for,
    part,
    relay,
    with_fetch,
    without_files,
    write,
)

TOOL_CACHE = "/opt/hostedtoolcache"
# hostler's own, explained stop comes first, though it may learn of a job a whole window late.
MARGIN = 2 * AGENTLESS_CONFIRMATION
_MAX_SECONDS = 10**9  # seconds that any shell can count
_ENGINE_WAIT = 120  # the least, in seconds, for an engine that something else starts
_VARIABLES = """\
state=${HOSTLER_LOG%/tasks/*} daemon=
machine=${state%/*}
export HOSTLER_RUNNERS="${HOSTLER_RUNNERS:-$machine/runners}"
"""
_DOCKER_HUB = "https://index.docker.io/v1/"  # as Docker's own config names it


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

    Boot data is scarce, so it has only what the machine cannot do without. The runner is fetched
    ahead only where machines share the download, and Node 24 only for a runner that uses it.
    """
    uses_node = any("node" in each.usual_tools for each in needs)
    profile = replace(profile, current_node=uses_node)
    if not profile.shares_host:
        needs = [replace(each, script="") for each in needs]
    if profile.docker != "private":
        profile = replace(profile, recipe_if_needed=False)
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
    engine = _engine(profile, machine_id, slots)
    on_boot = "" if baking else _with_interpreter("on_boot", profile.on_boot)
    ready = "" if baking else _ready_command(profile)
    steps = "".join(
        (
            *_system(profile, baking),
            *_profile(profile),
            *_docker(profile),
            *_around_setup(profile, needs, engine),
            on_boot,
            *_ca_for_containers(profile),
            *_tools(profile, needs),
            *(_runner_ahead(each.script, profile, baking) for each in needs if each.script),
            _record_baking(profile) if baking else ready,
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
    first = 'true >"$state/profile"\n'
    if baking:
        first += f'need_root "to bake an image"\nmkdir -p {BAKED_RUNNERS} || exit 1\n'
    if not profile.shares_host:  # the host's own image is not the pool's
        first += f"[ ! -d {BAKED_RUNNERS} ] || HOSTLER_RUNNERS={BAKED_RUNNERS}\n"
    again = "" if baking else engine + on_boot + ready
    if again and profile.docker == "private":
        again = f"{engine}start_docker\n{on_boot}{ready}"
    return Preparation(
        _script(profile, first + steps), profile.network.secrets, again and _script(profile, again)
    )


def _script(profile: MachineProfile, steps: str) -> str:
    # The text of files that the steps write, such as the relay, names no function of ours.
    functions = compact(functions_for(without_files(steps)))
    return f"{recipe.SYSTEM_PATH}{_VARIABLES}{recipe.settings(profile)}{functions}{steps}"


def _system(profile: MachineProfile, baking: bool) -> Iterator[str]:
    trusts = bool(profile.network.ca_bundle) and not profile.shares_host
    if trusts:
        yield "trust_everywhere\n"
    if profile.recipe:
        yield recipe.steps(profile, for_image=baking)
        if trusts:  # the recipe may have brought the system's certificates
            yield "trust_everywhere\n"
    elif profile.user:
        yield "add_user\n"


def _profile(profile: MachineProfile) -> Iterator[str]:
    if profile.user:
        yield "switch_user\n"
    if profile.recipe:
        yield f"for_tasks RUNNER_TOOL_CACHE {TOOL_CACHE}\n"
        yield f"for_tasks AGENT_TOOLSDIRECTORY {TOOL_CACHE}\n"
        # Debian 13 and Amazon Linux keep /tmp in memory, which a large build would fill.
        yield 'if grep -qs "^[^ ]* /tmp tmpfs" /proc/mounts; then for_tasks TMPDIR /var/tmp; fi\n'
    if profile.env:
        yield f'printf %s {quote(exports(profile.env))} >>"$state/profile"\n'


def _docker(profile: MachineProfile) -> Iterator[str]:
    if profile.docker != "none":
        yield f"describe_engine {profile.docker}\n"
    if client := client_config(profile.network, profile.docker != "none"):
        yield f"configure_client {quote(json.dumps(client))}\n"


def _engine(profile: MachineProfile, machine_id: str, slots: int) -> str:
    """Return shell that starts the relay or, for a private engine, defines `start_docker`."""
    if profile.docker in SHARED_ENGINE:
        return f"{relay()}start_relay {join((profile.docker, machine_id, str(slots)))}\n"
    if profile.docker != "private":
        return ""
    network = profile.network
    # A running engine has read the system's certificates already.
    start = assign(verb="restart" if network.ca_bundle else "")
    if not profile.full_mtu:
        start += "! is_root || fit_mtu\n"
    if not profile.stock_image:
        start += "prepare_container\n"
    if network.registry_mirror:
        start += (
            f"set_daemon {quote(json.dumps({'registry-mirrors': [network.registry_mirror]}))}\n"
        )
    if network.proxy:
        start += f"set_service {quote(_service_settings(network))}\n"
    tries = max(_ENGINE_WAIT, min(profile.boot_timeout, _MAX_SECONDS) / 2)
    return (
        f'start_docker() {{\nat_step docker\nif [ -z "$DOCKER_HOST" ]; then\n{start}start_engine\n'
        f"fi\nawait_engine {tries:.0f}\n}}\n"
    )


def _around_setup(profile: MachineProfile, needs: Sequence[Needs], engine: str) -> Iterator[str]:
    """Yield `setup` and the engine's start, which comes first unless `setup` must bring it."""
    private = profile.docker == "private"
    may_come_late = private and bool(profile.setup or profile.recipe_if_needed)
    yield engine
    if may_come_late:
        yield "late=1\nif has_engine; then late= && start_docker; fi\n"
    yield _setup(profile)
    yield from _recipe_if_needed(profile, needs)
    if private:
        lack = 'this machine lacks dockerd, which docker = "private" needs; install it in setup'
        if not (profile.recipe or profile.recipe_if_needed):
            lack += ", or set recipe = true"
        yield f"has_engine || fail {quote(lack)}\n"
        yield (
            '[ -z "$late" ] || { add_user && start_docker; }\n'
            if may_come_late
            else "start_docker\n"
        )


def _recipe_if_needed(profile: MachineProfile, needs: Sequence[Needs]) -> Iterator[str]:
    """Yield a run of the recipe for a machine that could not do its jobs without it.

    Its failure is left to the checks that follow, since some of what it installs is optional.
    """
    tools = _joined(*(each.tools + each.usual_tools for each in needs))
    checks = [f"look_for {join(tools)}"] * bool(tools)
    checks += ["has_engine"] * (profile.docker == "private")
    if profile.recipe_if_needed and checks:
        yield write("recipe", compact(recipe.for_sudo(profile)))
        yield f"{' && '.join(checks)} || recipe_as_root\n"


def client_config(network: Network, runs_containers: bool) -> dict[str, dict[str, object]]:
    """Return Docker's config.json. Runners, kaniko and buildah read their logins from it too."""
    config: dict[str, dict[str, object]] = {}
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
    return f"[Service]\n{''.join(lines)}".replace("%", "%%")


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
    return f'at_step runner\n(\n. "$state/profile"\n{script}) || {otherwise}\n'


def _setup(profile: MachineProfile) -> str:
    script = _with_interpreter("setup", profile.setup)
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


def _with_interpreter(name: str, text: str) -> str:
    """Return shell that runs a script with the interpreter on its #! line, or else with `sh -e`."""
    if text.lstrip().startswith("#!"):
        return _pools_script(name, text.lstrip(), "")
    return _pools_script(name, with_fetch(text), "sh -e ")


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
