"""Install the webhook by which GitHub tells hostler of a job at once."""

from hostler.errors import Misconfigured
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.missed_webhooks import Webhooks

NEEDS = 'the permission "Webhooks: write" (classic: admin:org_hook or admin:repo_hook)'


async def install(api: Api, url: str, secret: str) -> None:
    """Update the webhook for this URL, or else add one. GitHub refuses a second one for a URL."""
    path, config = f"{api.scope.path}/hooks", {"url": url, "content_type": "json", "secret": secret}
    webhook = {"active": True, "events": ["workflow_job"], "config": config}
    try:
        pages = await api.pages(path, Webhooks)
        earlier = sorted(each.id for page in pages for each in page.root if each.config.url == url)
        if earlier:
            await api.call("PATCH", f"{path}/{earlier.pop()}", json=webhook)
        else:
            await api.call("POST", path, json={"name": "web", **webhook})
    except Denied as denied:
        raise Misconfigured(f"{denied.reply.summary}; a webhook needs {NEEDS}") from None
    for number in earlier:
        await api.call("DELETE", f"{path}/{number}", allow=[404])
