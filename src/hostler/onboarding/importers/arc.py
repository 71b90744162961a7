"""Imports Actions Runner Controller: the Helm values of its chart gha-runner-scale-set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hostler.onboarding.config_builder import Key
from hostler.onboarding.forge_detection import known_site, scope_by_path
from hostler.onboarding.importers import common
from hostler.onboarding.importers.result import FILL_IN, Result
from hostler.onboarding.importers.source import Source
from hostler.settings import parse_url

_RUNNER = "runner"  # the container that ARC runs jobs in
_MAIN_CONTAINER = "kubectl.kubernetes.io/default-container"
_REASONS = {
    "^(listener|controller|resourcemeta|fullnameoverride|labels|annotations)": (
        "hostler has no listener pod, controller or resources of its own"
    ),
    "^githubservertls$": "save it in a file, for the forge's `ca_file` and the pool's `ca_bundle`",
    "^keyvault$": 'a secret comes from "env:NAME" or "file:PATH"',
    "^credentialsecretref$": "put the login in the pool's `proxy`",
    "^kubernetesmode": "container hooks are not supported",
}


def is_values(source: Source) -> bool:
    return "githubConfigUrl" in source or "githubConfigSecret" in source


def translate(sources: Sequence[Source], result: Result) -> None:
    for source in sources:
        _scale_set(source, result)
        result.leave_the_rest(source, _REASONS)


def _scale_set(source: Source, result: Result) -> None:
    name = source.text("runnerScaleSetName") or next(iter(result.labels), None)
    pool = result.new("pools", name or Path(source.file).stem)
    labels = name and list(dict.fromkeys([name, *source.words("scaleSetLabels")]))
    what = "the Helm release's name, which jobs give as runs-on"
    result.put_or_guess((*pool, "labels"), labels, [pool[1]], what)
    namespace = source.text("namespaceOverride")
    provider, first = result.shared("providers", "cluster", namespace)
    if first:
        result.builder.put((*provider, "kind"), "kubernetes", "outside a pod, set `kubeconfig`")
        result.copy(provider, source, namespace="namespaceOverride")
    for_forge, for_provider = result.link(pool, _forge(source, result), provider)
    result.put((*for_forge, "scale_set"), name)
    if (source.text("runnerGroup") or "default").lower() != "default":
        result.copy(for_forge, source, runner_group="runnerGroup")
    cap = common.set_cap(result, pool, source.count("maxRunners"), source.place("maxRunners"))
    idle = common.spares(result, source, "minRunners", cap)
    result.put((*pool, "warm", "min_idle"), idle or None, source.place("minRunners"))
    mode = source.table("containerMode")
    if (mode.text("type") or "").lower() == "dind":
        result.put((*pool, "docker"), "private", mode.place("type"))
    else:
        result.leave(mode, "type", 'container hooks are not supported; set docker = "private"')
    proxy = source.table("proxy")
    secure, plain = proxy.table("https"), proxy.table("http")
    chosen = secure if secure.text("url") else plain
    if "@" in (chosen.text("url") or ""):
        result.secret((*pool, "proxy"), "PROXY_URL", f"the value of {chosen.place('url')}")
    else:
        result.copy(pool, chosen, proxy="url")
    if secure.text("url") and plain.text("url") not in (None, secure.text("url")):
        result.leave(plain, "url", "one proxy serves both HTTP and HTTPS")
    if chosen.text("url"):
        result.copy(pool, proxy, no_proxy="noProxy")
    else:
        result.leave(proxy, "noProxy", "it does nothing without a proxy")
    template = _template(source, pool, result)
    result.put((*for_provider, "template"), template, source.place("template"))


def _forge(source: Source, result: Result) -> Key:
    url, scope = "https://github.com", result.scope
    if address := source.text("githubConfigUrl"):
        try:
            site = known_site(parse_url(address), "github")
        except ValueError as error:
            raise source.error(str(error), "githubConfigUrl") from None
        assert site is not None
        url, scope = site.url, scope_by_path(site) or scope
    forge, first = result.shared("forges", (scope or "github").rpartition(":")[2], (url, scope))
    given = source.value("githubConfigSecret")
    if first:
        result.builder.update(forge, kind="github", url=url)
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", "whose jobs to serve")
        login = Source(
            source.file, given if isinstance(given, dict) else {}, ("githubConfigSecret",)
        )
        if app := login.text("github_app_id"):
            common.github_app(result, forge, app)
            installation = login.count("github_app_installation_id")
            result.put(
                (*forge, "installation_id"), installation, source.place("githubConfigSecret")
            )
        else:
            common.github_token(result, forge, result.builder.get(*forge, "scope"))
    if isinstance(given, str):
        reason = "hostler does not read that Secret; if it holds an App, set app_id and private_key"
        result.leave(source, "githubConfigSecret", reason)
    return forge


def _template(source: Source, pool: Key, result: Result) -> dict[str, Any]:
    """Return the pod template, without the runner's image and command, which hostler sets."""
    template = source.table("template")
    spec = template.table("spec")
    containers = []
    for container in spec.tables("containers"):
        kept = dict(container.data)
        if container.text("name") == _RUNNER:
            result.copy(pool, container, image="image")
            if container.words("command") != ["/home/runner/run.sh"]:
                result.leave(container, "command", "the guest is the command; see `setup`")
            result.leave(container, "args", "the guest is the command; see `setup`")
            kept = {k: v for k, v in kept.items() if k not in ("image", "command", "args")}
        containers.append(kept)
    pod = spec.data | {"containers": containers}
    if containers in ([], [{"name": _RUNNER}]):
        del pod["containers"]
    metadata = template.table("metadata")
    marks = {key: metadata.table(key).data for key in ("labels", "annotations") if key in metadata}
    if len(containers) > 1 and any(each.get("name") == _RUNNER for each in containers):
        marks["annotations"] = marks.get("annotations", {}) | {_MAIN_CONTAINER: _RUNNER}
    template.skip_all()
    return {key: part for key, part in (("metadata", marks), ("spec", pod)) if part}
