"""Install the webhook that tells hostler of a job at once."""

from typing import Any
from urllib.parse import quote

from hostler.errors import Misconfigured
from hostler.forges.act.config import ActConfig, Scope
from hostler.forges.github.client import HEADERS
from hostler.forges.github.config import GitHubConfig
from hostler.forges.gitlab.config import GitLabConfig
from hostler.forges.port import ForgeConfig
from hostler.util.http_client import Http, Reply

MOST_PAGES = 20


def why_no_webhook(kind: str, scope: str) -> str:
    """Empty where one can be installed."""
    if kind not in ("gitea", "github", "gitlab"):
        return f"{kind} sends no webhook for a job, and is polled"
    if (kind, scope.partition(":")[0]) in (("github", "enterprise"), ("gitlab", "instance")):
        return f"{kind} has no API for a job webhook on {scope}"
    return ""


async def install_webhook(forge: ForgeConfig, url: str) -> None:
    """Any earlier hook for the same URL gets the new secret, since its own cannot be read."""
    assert forge.webhook_secret is not None
    secret = forge.webhook_secret.get_secret_value()
    job_events = {"active": True, "events": ["workflow_job"]}
    delivery = {"url": url, "content_type": "json", "secret": secret}
    hook: dict[str, Any]
    if isinstance(forge, ActConfig):
        scope = Scope.parse(forge.scope)
        route, needs = f"{forge.url}{scope.route}/hooks", scope.permission
        headers = {"Authorization": f"token {forge.token.get_secret_value()}"}
        # Without this, an administrator's hook is only a template for new repositories.
        system = {"is_system_webhook": "true"} if scope.kind == "instance" else {}
        hook = {"type": "gitea", **job_events, "config": delivery | system}
    elif isinstance(forge, GitHubConfig) and forge.token:
        route = f"{forge.api_url}{forge.where.path}/hooks"
        needs = 'the permission "Webhooks: write" (classic: admin:org_hook or admin:repo_hook)'
        headers = HEADERS | {"Authorization": f"Bearer {forge.token.get_secret_value()}"}
        hook = {"name": "web", **job_events, "config": delivery}
    elif isinstance(forge, GitLabConfig):
        route = f"{forge.url}/api/v4/{forge.scope_kind}s/{quote(forge.scope_path, safe='')}/hooks"
        needs = "a Maintainer of the project, or an Owner of a group on a paid tier"
        headers = {"PRIVATE-TOKEN": forge.token.get_secret_value()}
        hook = {"url": url, "token": secret, "job_events": True, "push_events": False}
    else:
        raise Misconfigured("a webhook is installed with a `token`")

    def denied(reply: Reply) -> Misconfigured | None:
        if reply.status not in (401, 403, 404) or reply.request.startswith("DELETE"):
            return None
        return Misconfigured(f"{reply.summary}; a webhook needs {needs}")

    http = Http(route, headers=headers, ca_file=str(forge.ca_file or ""), classify=denied)
    try:
        size = "limit" if isinstance(forge, ActConfig) else "per_page"
        earlier = sorted(await _hooks_to(http, url, size))
        # GitHub refuses a second hook for a URL, and Gitea changes no hook's secret.
        if earlier and isinstance(forge, GitHubConfig):
            await http.call("PATCH", f"/{earlier.pop()}", json=job_events | {"config": delivery})
        else:
            await http.call("POST", "", json=hook)
        for number in earlier:
            await http.call("DELETE", f"/{number}", allow=[404])
    finally:
        await http.close()


async def _hooks_to(http: Http, url: str, size_key: str) -> set[int]:
    found = set()
    for page in range(1, MOST_PAGES + 1):
        reply = await http.call("GET", "", params={"page": page, size_key: 50})
        try:
            hooks = reply.json() or []
            found |= {int(h["id"]) for h in hooks if h.get("config", h).get("url") == url}
        except (AttributeError, KeyError, TypeError, ValueError):
            raise reply.garbled("it is not a list of webhooks") from None
        if len(hooks) < 50:
            break
    return found
