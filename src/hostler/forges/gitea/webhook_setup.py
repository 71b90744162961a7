"""Install the webhook by which Gitea tells hostler of a job at once."""

from functools import partial

from hostler.errors import Misconfigured
from hostler.forges.act.config import Scope
from hostler.forges.act.paging import Numbered, each_page
from hostler.util.http_client import Http, Reply

ALLOWED_HOSTS = "Gitea calls a private address only if its [webhook] ALLOWED_HOST_LIST has it."


class _Webhook(Numbered):
    config: dict[str, object]


async def install(api: Http, scope: Scope, url: str, secret: str) -> None:
    """Add a webhook, then delete earlier ones for the URL. Gitea cannot change their secret."""

    def refusal(reply: Reply) -> Misconfigured | None:
        if reply.status not in (401, 403, 404):
            return None
        return Misconfigured(f"{reply.summary}; a webhook needs {scope.permission}")

    path, call = f"{scope.route}/hooks", partial(api.call, classify=refusal)
    pages = each_page(lambda **query: call("GET", path, params=query), _Webhook)
    earlier = [each.id async for page in pages for each in page if each.config.get("url") == url]
    config = {"url": url, "content_type": "json", "secret": secret}
    if scope.kind == "instance":  # otherwise it is only a template for new repositories
        config["is_system_webhook"] = "true"
    webhook = {"type": "gitea", "active": True, "events": ["workflow_job"], "config": config}
    await call("POST", path, json=webhook)
    for number in earlier:
        await api.call("DELETE", f"{path}/{number}", allow=[404])
