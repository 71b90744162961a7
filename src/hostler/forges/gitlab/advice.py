"""Warnings about a GitLab setup that works, but may lose jobs."""

from hostler.adapters import Pools
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api, Page
from hostler.forges.gitlab.labels import options_of


async def advice(api: Api, pools: Pools) -> list[str]:
    """Warn if instance runners compete for untagged jobs.

    Once the compute minutes are used up, GitLab fails a job that fits an instance runner and no
    online runner of ours.
    """
    scope = await api.scope()
    if not scope.id or not any(options_of(pool).run_untagged for pool in pools.values()):
        return []
    query = [("type", "instance_type"), ("status", "online")]
    reply = await api.first_page(f"{scope.route}/runners", query, allow=(403, 404))
    if reply.status != 200 or not Page.of(reply, wire.Runner).items:
        return []
    return [
        f"GitLab's instance runners also serve {scope.path}: they may take its untagged jobs, and "
        "once its compute minutes are used up GitLab fails those jobs at once; turn instance "
        "runners off in its CI/CD settings, or give jobs `tags:`"
    ]
