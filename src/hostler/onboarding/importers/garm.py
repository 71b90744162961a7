"""Imports GARM: its pools or scale sets from `garm-cli ... --format json`, and its config.toml."""

from collections.abc import Sequence

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common
from hostler.onboarding.importers.result import FILL_IN, MAY_BE_SECRET, Result
from hostler.onboarding.importers.source import Source

_PLAIN_LABELS = ("self-hosted", "linux", "x64", "amd64", "arm64")
_BOOKKEEPING = (
    "id instances generation created_at updated_at repo_id org_id enterprise_id scale_set_id "
    "state extended_state desired_runner_count status_messages template_id proxy_id"
)
_REASONS = {
    "^priority$": "a job goes to the plainest pool that fits and has room",
    "^runner_prefix$": "server.name begins every name",
    "^template_name$": "hostler's guest starts the runner; put your own steps in `setup`",
    "^proxy_name$": "set the pool's `proxy`",
    "^enable_shell$": "use `hostler exec`, or the pool's `keep_failed`",
    "^ca_cert_bundle$": "save it in a file, for the forge's `ca_file` and the pool's `ca_bundle`",
}


def is_pool(source: Source) -> bool:
    return "provider_name" in source


def is_config(source: Source) -> bool:
    return "provider" in source and isinstance(source.data.get("provider"), list)


def translate(sources: Sequence[Source], result: Result) -> None:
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
        result.leave_the_rest(source, _REASONS)


def _pool(source: Source, programs: dict[str | None, Source], result: Result) -> None:
    source.skip(*_BOOKKEEPING.split())
    scale_set = source.text("name")
    labels = list(dict.fromkeys([*filter(None, [scale_set]), *_labels(source)])) or result.labels
    own = [label for label in labels if label.lower() not in _PLAIN_LABELS]
    pool = result.new("pools", (own or labels or [""])[0])
    result.put_or_guess((*pool, "labels"), labels, [pool[1]], "the labels that jobs ask for")
    forge, provider = _forge(source, bool(scale_set), result), _provider(source, programs, result)
    for_forge, for_provider = result.link(pool, forge, provider)
    result.put_or_guess((*pool, "image"), source.text("image"), FILL_IN, "the image")
    result.put_or_guess((*pool, "size"), source.text("flavor"), FILL_IN, "the flavor")
    cap = common.set_cap(result, pool, source.count("max_runners"), source.place("max_runners"))
    # An export leaves out whatever is false or zero.
    if not source.flag("enabled"):
        result.builder.put((*pool, "max_machines"), 0, f"disabled in GARM, with a cap of {cap}")
        result.change(source, "enabled", "a disabled pool gets max_machines = 0")
    timeout = "runner_bootstrap_timeout"
    result.put((*pool, "boot_timeout"), common.minutes(source, timeout), source.place(timeout))
    idle = common.spares(result, source, "min_idle_runners", cap)
    result.put((*pool, "warm", "min_idle"), idle or None, source.place("min_idle_runners"))
    result.put((*for_forge, "scale_set"), scale_set)
    if (source.text("github-runner-group") or "default").lower() != "default":
        result.copy(for_forge, source, runner_group="github-runner-group")
    if source.text("os_arch") != "amd64":
        result.copy(for_provider, source, arch="os_arch")
    specs = source.table("extra_specs")
    result.leave(specs, "runner_install_template", _REASONS["^template_name$"])
    for key in ("pre_install_scripts", "extra_context"):
        result.leave(specs, key, MAY_BE_SECRET)
    kept = {key: specs.value(key) for _, key in list(specs.unread())}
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
    result.leave(endpoint, "ca_cert_bundle", _REASONS["^ca_cert_bundle$"])
    endpoint.skip_all()
    named = [(what, source.text(f"{what}_name")) for what in ("repo", "org", "enterprise")]
    scope = next((f"{what}:{name}" for what, name in named if name), None)
    scope = scope or ("instance" if source.text("forge_instance_id") else result.scope)
    wish = (scope or kind).rpartition(":")[2] + ("-sets" if scale_sets else "")
    forge, first = result.shared("forges", wish, (kind, url, scope, scale_sets))
    if first:
        result.put((*forge, "kind"), kind)
        result.put_or_guess((*forge, "url"), url, "https://fill-in.invalid", "the forge's address")
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", "whose jobs to serve")
        scope = result.builder.get(*forge, "scope")
        if kind == "github":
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
