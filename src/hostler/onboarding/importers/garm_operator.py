"""Rewrites garm-operator's resources as the pools that GARM itself would list."""

from typing import Any

from hostler.onboarding.importers.files import parse_documents
from hostler.onboarding.importers.manifests import Manifests, kind_of
from hostler.onboarding.importers.source import Source

_GARMS_NAMES = {
    "provider_name": "providerName",
    "max_runners": "maxRunners",
    "min_idle_runners": "minIdleRunners",
    "os_type": "osType",
    "os_arch": "osArch",
    "runner_bootstrap_timeout": "runnerBootstrapTimeout",
    "runner_prefix": "runnerPrefix",
    "github-runner-group": "githubRunnerGroup",
    "extra_specs": "extraSpecs",
    "image": "imageName",
}
_NOT_GIVEN = "${%s}"  # a placeholder for what another resource would say


def is_pool(source: Source) -> bool:
    return kind_of(source) == "Pool" and "garm" in str(source.data.get("apiVersion"))


def as_garm_pool(source: Source, manifests: Manifests) -> Source:
    spec = source.table("spec")
    data = {"enabled": True, "providerName": ""} | spec.data
    data.pop("githubScopeRef", None)
    if name := spec.text("imageName"):
        image = manifests.find("Image", name, source)
        data["imageName"] = (
            image.table("spec").raw("tag") if image else _NOT_GIVEN % f"Image.{name}"
        )
    if isinstance(specs := spec.raw("extraSpecs"), str) and specs.startswith("{"):
        data["extraSpecs"] = next(iter(parse_documents(specs, spec.place("extraSpecs"))), {})
    pool = spec.inner(data | _scope(spec.table("githubScopeRef"), source, manifests))
    pool.respell(**_GARMS_NAMES)
    return pool


def _scope(reference: Source, source: Source, manifests: Manifests) -> dict[str, Any]:
    """Return the pool's scope, with its forge's address and App if their resources are given."""
    kind, name = reference.text("kind") or "", reference.text("name")
    nothing = source.inner({})
    scope = (manifests.find(kind, name, source) or nothing).table("spec")
    if kind == "Repository" and name:
        name = f"{scope.text('owner') or _NOT_GIVEN % f'Repository.{name}.owner'}/{name}"
    key = {"Repository": "repo_name", "Enterprise": "enterprise_name"}.get(kind, "org_name")
    wanted = scope.table("credentialsRef").raw("name")
    logins = (manifests.find(k, wanted, source) for k in ("GitHubCredential", "GitHubCredentials"))
    login = next(filter(None, logins), nothing).table("spec")
    endpoint = manifests.find("GitHubEndpoint", login.table("endpointRef").raw("name"), source)
    url = (endpoint or nothing).table("spec").raw("baseUrl")
    found = {key: name, "endpoint": url and {"base_url": url}, "app_id": login.raw("appId")}
    return {key: value for key, value in found.items() if value}
