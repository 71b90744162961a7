"""Imports GARM: its pools or scale sets from `garm-cli ... --format json`, and its config.toml."""

from collections.abc import Sequence

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common
from hostler.onboarding.importers.manifests import Manifests
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import MAY_BE_SECRET, NO_MATCH, Result
from hostler.onboarding.importers.source import Source

_PLAIN_LABELS = ("self-hosted", "linux", "x64", "amd64", "arm64")
_BOOKKEEPING = (
    "id instances generation created_at updated_at repo_id org_id enterprise_id scale_set_id "
    "state extended_state desired_runner_count status_messages template_id proxy_id"
)
_OWN_STEPS = "hostler's guest starts the runner; put your own steps in `setup`"
_NO_POOLS = (
    "GARM's config.toml has no pools; also give the output of `garm-cli pool list --format json` "
    "or `garm-cli scaleset list --format json`, or garm-operator's Pool resources"
)
REASONS = {
    "priority pool_balancer_type": "a job goes to the plainest pool that fits and has room",
    "runner_prefix": "the server's `name` begins every name",
    "template_name": _OWN_STEPS,
    "proxy_name": "set the pool's `proxy`",
    "enable_shell": "use `hostler shell`, and the pool's `keep_failed`",
    "disable_update": "set the forge's `runner_version`",
    "github gitea": "set the forge's `token`, or `app_id` and `private_key`",
    "apiserver": "see the server's `listen`, `tls_cert` and `tls_key`",
    "database": "see the server's `state` and `state_key`",
    "jwt_auth": "see the server's `token` and `tokens`",
    "default": "see the server's `url` and `data_dir`",
    "logging metrics": common.OWN_MONITORING,
    "disable_jit_config": NO_MATCH,
}


def is_pool(source: Source) -> bool:
    return "provider_name" in source


def is_config(source: Source) -> bool:
    return isinstance(source.data.get("provider"), list) or "jwt_auth" in source


def translate(sources: Sequence[Source], _: Manifests, result: Result) -> None:
    if not any(map(is_pool, sources)):
        raise sources[0].error(_NO_POOLS)
    programs = {
        provider.text("name"): provider
        for source in sources
        if not is_pool(source)
        for provider in source.tables("provider")
    }
    for source in sources:
        if not is_pool(source):
            continue
        if not common.is_linux(source, "os_type"):
            result.leave_whole(source, common.LINUX_ONLY)
        else:
            _pool(source, programs, result)
    for source in sources:
        result.leave_the_rest(source, REASONS)


def _pool(source: Source, programs: dict[str | None, Source], result: Result) -> None:
    source.skip(*_BOOKKEEPING.split())
    scale_set = source.text("name")
    labels = list(dict.fromkeys([*filter(None, [scale_set]), *_labels(source)])) or result.labels
    own = [label for label in labels if label.lower() not in _PLAIN_LABELS]
    pool = result.new("pools", (own or labels or [""])[0])
    result.put_or_guess(
        (*pool, "labels"), labels, [pool[1]], "the labels that jobs ask for", source.place("tags")
    )
    forge, provider = _forge(source, bool(scale_set), result), _provider(source, programs, result)
    for_forge, for_provider = result.link(pool, forge, provider)
    for ours, key in (("image", "image"), ("size", "flavor")):
        result.put_or_guess(
            (*pool, ours), source.text(key), FILL_IN, f"the {key}", source.place(key)
        )
    cap = common.set_cap(result, pool, source.count("max_runners"), source.place("max_runners"))
    # An export leaves out whatever is false or zero.
    if not source.flag("enabled") and source.place("enabled") not in result.unresolved:
        result.builder.put((*pool, "max_machines"), 0, f"disabled in GARM, with a cap of {cap}")
        result.change(source, "enabled", "a disabled pool gets max_machines = 0")
    timeout = "runner_bootstrap_timeout"
    result.put((*pool, "boot_timeout"), common.minutes(source, timeout), source.place(timeout))
    idle = common.spares(result, source, "min_idle_runners", cap)
    result.put((*pool, "warm", "min_idle"), idle or None, source.place("min_idle_runners"))
    result.put((*for_forge, "scale_set"), scale_set)
    common.runner_group(result, for_forge, source, "github-runner-group")
    if source.text("os_arch") != "amd64":
        result.copy(for_provider, source, arch="os_arch")
    specs = source.table("extra_specs")
    result.leave(specs, "runner_install_template", _OWN_STEPS)
    result.leave(specs, "pre_install_scripts", common.AS_SETUP)
    result.leave(specs, "extra_context", MAY_BE_SECRET)
    kept = {key: specs.raw(key) for _, key in list(specs.unread())}
    result.put((*for_provider, "extra_specs"), kept, specs.place())


def _labels(source: Source) -> list[str]:
    tags = source.value("tags")
    if not (isinstance(tags, list) and isinstance(tags[0], dict)):
        return source.words("tags") + source.words("labels")
    tables = source.tables("tags")
    for tag in tables:
        tag.skip("id")
    return [name for tag in tables if (name := tag.text("name"))]


def _forge(source: Source, scale_sets: bool, result: Result) -> Key:
    endpoint = source.table("endpoint")
    kind = (endpoint.text("endpoint_type") or "github").lower()
    url = endpoint.text("base_url") or "https://github.com"
    result.leave(endpoint, "ca_cert_bundle", common.AS_A_CA_FILE)
    endpoint.skip_all()
    named = [(what, source.text(f"{what}_name")) for what in ("repo", "org", "enterprise")]
    scope = next((f"{what}:{name}" for what, name in named if name), None)
    scope = scope or ("instance" if source.text("forge_instance_id") else result.scope)
    source.skip("app_id")
    wish = (scope or kind).rpartition(":")[2] + ("-sets" if scale_sets else "")
    forge, first = result.shared("forges", wish, (kind, url, scope, scale_sets))
    if first:
        result.put((*forge, "kind"), kind)
        what, origin = "the forge's address", endpoint.place("base_url")
        result.put_or_guess((*forge, "url"), url, "https://fill-in.invalid", what, origin)
        if "endpoint" not in source:
            result.guess((*forge, "url"), url, "the forge's address, since no endpoint is given")
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", "whose jobs to serve")
        scope = result.builder.get(*forge, "scope")
        if source.raw("app_id"):
            common.github_app(result, forge, source, "app_id")
        elif kind == "github":
            common.github_token(result, forge, scope)
        else:
            result.secret((*forge, "token"), "GITEA_TOKEN", f"a token for {scope}")
        if kind == "github" and not scale_sets:
            common.github_webhook(result, forge)
    return forge


def _provider(source: Source, programs: dict[str | None, Source], result: Result) -> Key:
    name = source.text("provider_name")
    provider, first = result.shared("providers", name or "garm", name)
    if not first:
        return provider
    if (program := programs.get(name)) is None:
        common.garm_provider(result, provider, provider[1])
        return provider
    program.skip("description", "provider_type")
    external = program.table("external")
    external.skip("interface_version")
    folder = external.text("provider_dir")
    path = external.text("provider_executable") or (folder and f"{folder}/garm-external-provider")
    result.builder.put((*provider, "kind"), "garm")
    result.put_or_guess((*provider, "executable"), path, FILL_IN, "the provider program's path")
    config = external.text("config_file")
    result.put_or_guess((*provider, "config_file"), config, FILL_IN, "that program's config")
    result.copy(provider, external, environment_variables="environment_variables")
    result.put((*provider, "timeout"), external.count("exec_timeout_seconds") or None)
    return provider
