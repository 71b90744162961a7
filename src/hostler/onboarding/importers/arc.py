"""Imports the scale sets of Actions Runner Controller: the values of gha-runner-scale-set."""

from collections.abc import Sequence
from pathlib import Path

from hostler.onboarding.config_builder import Key
from hostler.onboarding.forge_detection import known_site, scope_by_path
from hostler.onboarding.importers import arc_pods, common
from hostler.onboarding.importers.manifests import (
    Manifests,
    entries,
    kind_of,
    name_of,
    namespace_of,
)
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source
from hostler.settings import parse_url

IMAGE = "ghcr.io/actions/actions-runner:latest"
_MARKS = ("githubConfigUrl", "githubConfigSecret", "runnerScaleSetName", "containerMode")
REASONS = {
    "listenermetrics": common.OWN_MONITORING,
    "*listener* controller* resourcemeta *metadata *nameoverride labels annotations": (
        "hostler has no listener pod, controller or resources of its own"
    ),
    "githubservertls": common.AS_A_CA_FILE,
    "keyvault vaultconfig": 'a secret comes from "env:NAME" or "file:PATH"',
    "credentialsecretref": "put the login in the pool's `proxy`",
    "kubernetesmode*": arc_pods.NO_HOOKS,
    "nodeselector tolerations affinity resources image imagepullsecrets": (
        "ARC's chart ignores it here; put it in the `template`"
    ),
}


def is_values(source: Source) -> bool:
    has_counts = any(key in source.data for key in ("minRunners", "maxRunners"))
    return has_counts or any(key in source for key in _MARKS)


def is_scale_set(source: Source) -> bool:
    return kind_of(source) == "AutoscalingRunnerSet" or is_values(source)


def translate(sources: Sequence[Source], manifests: Manifests, result: Result) -> None:
    for source in sources:
        values = source
        if kind_of(source) == "AutoscalingRunnerSet":
            usual = {
                "runnerScaleSetName": name_of(source),
                "namespaceOverride": namespace_of(source),
            }
            given = {key: value for key, value in usual.items() if value}
            values = source.inner(given | source.table("spec").data, "spec")
            values.respell(scalesetlabels="runnerScaleSetLabels")
        if arc_pods.node_label(values.table("template"), "os") == "windows":
            result.leave_whole(values, common.LINUX_ONLY)
            continue
        values.skip("enabled", "global")  # a wrapper chart's
        _scale_set(values, _forge(values, manifests, result), result)
        result.leave_the_rest(values, REASONS)


def _scale_set(source: Source, forge: Key, result: Result) -> None:
    key = "runnerScaleSetName"
    name = source.text(key) or (None if source.raw(key) else next(iter(result.labels), None))
    pool = result.new("pools", name or Path(source.file).stem)
    labels = list(dict.fromkeys([*filter(None, [name]), *source.words("scaleSetLabels")]))
    what = "the Helm release's name, which jobs give as runs-on"
    if name or source.raw(key):
        origin = source.place("scaleSetLabels" if name else key)
        result.put_or_guess((*pool, "labels"), labels, [pool[1]], what, origin)
    else:
        result.guess((*pool, "labels"), [FILL_IN, *labels], what)
    namespace = source.text("namespaceOverride")
    provider = arc_pods.cluster(result, namespace, source.place("namespaceOverride"))
    for_forge, for_provider = result.link(pool, forge, provider)
    result.put((*for_forge, "scale_set"), name)
    common.runner_group(result, for_forge, source, "runnerGroup")
    cap = common.set_cap(result, pool, source.count("maxRunners"), source.place("maxRunners"))
    idle = common.spares(result, source, "minRunners", cap)
    result.put((*pool, "warm", "min_idle"), idle or None, source.place("minRunners"))
    mode = source.table("containerMode")
    if (kind := (mode.text("type") or "").lower()) == "dind" or not kind:
        result.put((*pool, "docker"), kind and "private", mode.place("type"))
    else:
        result.leave(mode, "type", arc_pods.NO_HOOKS)
    _proxy(source.table("proxy"), pool, result)
    arc_pods.translate(source.table("template"), IMAGE, pool, for_provider, result)


def _proxy(proxy: Source, pool: Key, result: Result) -> None:
    secure, plain = proxy.table("https"), proxy.table("http")
    chosen = secure if secure.raw("url") else plain
    if "@" in str(chosen.raw("url")):
        result.secret((*pool, "proxy"), "PROXY_URL", f"the value of {chosen.place('url')}")
    else:
        result.copy(pool, chosen, proxy="url")
    if secure.raw("url") and plain.raw("url") not in (None, secure.raw("url")):
        result.leave(plain, "url", "one proxy serves both HTTP and HTTPS")
    if chosen.raw("url"):
        result.copy(pool, proxy, no_proxy="noProxy")
    else:
        result.leave(proxy, "noProxy", "it does nothing without a proxy")


def _forge(source: Source, manifests: Manifests, result: Result) -> Key:
    url, scope, key = "https://github.com", result.scope, "githubConfigUrl"
    if address := source.text(key):
        try:
            site = known_site(parse_url(address), "github")
        except ValueError as error:
            raise source.error(str(error), key) from None
        assert site is not None
        url, scope = site.url, scope_by_path(site) or scope
    wish = (scope or "github").rpartition(":")[2]
    forge, first = result.shared("forges", wish, (url, scope or source.raw(key)))
    login = source.raw("githubConfigSecret")
    if isinstance(login, str):
        if secret := manifests.find("Secret", login, source):
            login = entries(secret)
        else:
            reason = "that Secret is not given; if it holds an App, set `app_id` and `private_key`"
            result.leave(source, "githubConfigSecret", reason)
    if not first:
        return forge
    result.builder.update(forge, kind="github", url=url)
    what = "whose jobs to serve"
    result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", what, source.place(key))
    login = source.inner(login if isinstance(login, dict) else {}, "githubConfigSecret")
    if login.raw("github_app_id"):
        common.github_app(result, forge, login, "github_app_id")
        installation = str(login.raw("github_app_installation_id"))
        if installation.isdecimal():  # otherwise hostler finds it
            origin = source.place("githubConfigSecret")
            result.put(
                (*forge, "installation_id"), login.count("github_app_installation_id"), origin
            )
    else:
        common.github_token(result, forge, scope or ".".join(forge))
    return forge
