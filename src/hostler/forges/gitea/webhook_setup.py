"""Install the webhook by which Gitea tells hostler of a job at once."""

from collections.abc import Awaitable, Callable
from functools import partial

from hostler.adapters import Resource
from hostler.errors import Misconfigured
from hostler.forges.act.config import Scope
from hostler.forges.act.paging import Numbered, each_page
from hostler.util.http_client import Http, Reply

ALLOWED_HOSTS = "Gitea calls a private address only if its [webhook] ALLOWED_HOST_LIST has it."


class _Webhook(Numbered):
    config: dict[str, object]


def _call(api: Http, scope: Scope) -> Callable[..., Awaitable[Reply]]:
    def refusal(reply: Reply) -> Misconfigured | None:
        if reply.status not in (401, 403, 404):
            return None
        return Misconfigured(f"{reply.summary}; a webhook needs {scope.permission}")

    return partial(api.call, classify=refusal)


async def listed(api: Http, scope: Scope) -> list[Resource]:
    path, call = f"{scope.route}/hooks", _call(api, scope)

    async def delete(number: int) -> bool:
        await api.call("DELETE", f"{path}/{number}", allow=[404])
        return True

    pages = each_page(lambda **query: call("GET", path, params=query), _Webhook)
    return [
        Resource("webhook", str(each.config.get("url")), partial(delete, each.id))
        async for page in pages
        for each in page
    ]


async def install(api: Http, scope: Scope, url: str, secret: str) -> None:
    """Add a webhook, then delete earlier ones for the URL. Gitea cannot change their secret."""
    earlier = [each for each in await listed(api, scope) if each.name == url]
    config = {"url": url, "content_type": "json", "secret": secret}
    if scope.kind == "instance":  # otherwise it is only a template for new repositories
        config["is_system_webhook"] = "true"
    webhook = {"type": "gitea", "active": True, "events": ["workflow_job"], "config": config}
    await _call(api, scope)("POST", f"{scope.route}/hooks", json=webhook)
    for each in earlier:
        await each.delete()
