"""Install the webhook by which GitLab tells hostler of a job at once."""

from functools import partial

from hostler.adapters import Resource
from hostler.errors import Misconfigured
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, segment
from hostler.util.http_client import Reply

NEEDS = "a Maintainer of the project, or an Owner of a group on a paid tier"
_REFUSALS = (403, 404)


class _Webhook(wire.Identified):
    url: str


def _path(api: Api) -> str:
    return f"/{api.config.scope_kind}s/{segment(api.config.scope_path)}/hooks"


async def listed(api: Api) -> list[Resource]:
    async def delete(number: int) -> bool:
        await api.call("DELETE", f"{_path(api)}/{number}", allow=[404])
        return True

    first = _allowed(await api.first_page(_path(api), allow=_REFUSALS))
    found, _ = await api.all_pages(_path(api), first, _Webhook)
    return [Resource("webhook", each.url, partial(delete, each.id)) for each in found]


async def install(api: Api, url: str, secret: str) -> None:
    """Add a webhook for job events, then delete earlier ones for the same URL."""
    earlier = [each for each in await listed(api) if each.name == url]
    webhook = {"url": url, "token": secret, "job_events": True, "push_events": False}
    _allowed(await api.call("POST", _path(api), json=webhook, allow=_REFUSALS))
    for each in earlier:
        await each.delete()


def _allowed(reply: Reply) -> Reply:
    if reply.status in _REFUSALS:
        raise Misconfigured(f"{reply.summary}; a webhook needs {NEEDS}")
    return reply
