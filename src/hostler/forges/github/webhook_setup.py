"""Install the webhook by which GitHub tells hostler of a job at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from hostler.adapters import Resource
from hostler.errors import Misconfigured
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied
from hostler.forges.github.missed_webhooks import Webhook, Webhooks

NEEDS = 'the permission "Webhooks: write" (classic: admin:org_hook or admin:repo_hook)'


@contextmanager
def _naming_the_permission() -> Iterator[None]:
    try:
        yield
    except Denied as denied:
        raise Misconfigured(f"{denied.reply.summary}; a webhook needs {NEEDS}") from None


async def _all(api: Api) -> list[Webhook]:
    with _naming_the_permission():
        pages = await api.pages(f"{api.scope.path}/hooks", Webhooks)
    return [each for page in pages for each in page.root]


async def _delete(api: Api, number: int) -> bool:
    with _naming_the_permission():
        await api.call("DELETE", f"{api.scope.path}/hooks/{number}", allow=[404])
    return True


async def listed(api: Api) -> list[Resource]:
    found = await _all(api)
    return [Resource("webhook", each.config.url, partial(_delete, api, each.id)) for each in found]


async def install(api: Api, url: str, secret: str) -> None:
    """Update the webhook for this URL, or else add one. GitHub refuses a second one for a URL."""
    path, config = f"{api.scope.path}/hooks", {"url": url, "content_type": "json", "secret": secret}
    webhook = {"active": True, "events": ["workflow_job"], "config": config}
    earlier = sorted(each.id for each in await _all(api) if each.config.url == url)
    with _naming_the_permission():
        if earlier:
            await api.call("PATCH", f"{path}/{earlier.pop()}", json=webhook)
        else:
            await api.call("POST", path, json={"name": "web", **webhook})
    for number in earlier:
        await _delete(api, number)
