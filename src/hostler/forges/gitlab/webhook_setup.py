"""Install the webhook by which GitLab tells hostler of a job at once."""

from hostler.errors import Misconfigured
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, segment
from hostler.util.http_client import Reply

NEEDS = "a Maintainer of the project, or an Owner of a group on a paid tier"
_REFUSALS = (403, 404)


class _Webhook(wire.Identified):
    url: str


async def install(api: Api, url: str, secret: str) -> None:
    """Add a webhook for job events, then delete earlier ones for the same URL."""
    path = f"/{api.config.scope_kind}s/{segment(api.config.scope_path)}/hooks"
    first = _allowed(await api.first_page(path, allow=_REFUSALS))
    earlier, _ = await api.all_pages(path, first, _Webhook)
    webhook = {"url": url, "token": secret, "job_events": True, "push_events": False}
    _allowed(await api.call("POST", path, json=webhook, allow=_REFUSALS))
    for number in (each.id for each in earlier if each.url == url):
        await api.call("DELETE", f"{path}/{number}", allow=[404])


def _allowed(reply: Reply) -> Reply:
    if reply.status in _REFUSALS:
        raise Misconfigured(f"{reply.summary}; a webhook needs {NEEDS}")
    return reply
