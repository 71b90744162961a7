"""Warnings about settings that keep jobs from a pool or its cache, though every call works."""

import re
from collections.abc import Iterator
from contextlib import suppress

from hostler.adapters import Pools, PoolView
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.client import Denied, Query
from hostler.forges.github.config import GitHubConfig
from hostler.forges.github.registry import group_name

MAX_REPO_PAGES = 10  # of repositories, in search of a public one

_HOSTED = re.compile(r"(ubuntu|windows|macos)-(latest|slim|\d[\d.]*)(-(arm|intel|x?large))?", re.I)
_ADDRESS = re.compile(r"\d+(\.\d+){3}(/\d+|:\d+)?")


def on_settings(config: GitHubConfig, pool: PoolView) -> Iterator[str]:
    """Yield warnings about a pool's own keys."""
    if config.hosted and (labels := list(filter(_HOSTED.fullmatch, pool.labels))):
        yield (
            f"pool {pool.name} has the label {', '.join(labels)} of GitHub's hosted runners, so "
            "the two share those jobs; give it a label of its own, and put that in `runs-on`"
        )
    if pool.network.proxy and (ignored := list(filter(_ADDRESS.fullmatch, pool.network.no_proxy))):
        yield (
            f"GitHub's runner ignores {', '.join(ignored)} in the no_proxy of pool {pool.name}, "
            "though a job's own programs may not; give the names of hosts that the runner calls"
        )


def on_cache(api: Api, pools: Pools) -> Iterator[str]:
    """Yield a warning if an App may not read what scopes a cache. Other tokens do not say."""
    granted = api.granted.permissions if api.granted else None
    if granted is not None and any(pool.has_cache for pool in pools.values()):
        for permission in ("Actions", "Contents"):
            if permission.lower() not in granted:
                yield (
                    "jobs will miss hostler's cache, since their refs cannot be read; give the "
                    f'App the permission "{permission}: read" and accept it on {api.scope}'
                )


async def on_groups(api: Api, pools: Pools) -> list[str]:
    """Return warnings about runner groups that refuse some jobs.

    A job that its group refuses waits for a day, and a scale set is never told of it.
    """
    if api.scope.kind == "repo":
        return []
    names = {(group_name(api.config, pool) or "").casefold() for pool in pools.values()}
    advice = []
    with suppress(Denied):
        for page in await api.pages(f"{api.scope.path}/actions/runner-groups", payloads.Groups):
            for group in page.runner_groups:
                if group.name.casefold() in names or (group.default and "" in names):
                    advice += await _on_group(api, group)
    return advice


async def _on_group(api: Api, group: payloads.Group) -> list[str]:
    limits = []
    if not group.allows_public_repositories and await _may_have_public_repos(api):
        limits.append("refuses public repositories")
    if group.visibility == "selected":
        limits.append(f"admits only some {'repositories' if api.scope.kind == 'org' else 'owners'}")
    if group.restricted_to_workflows:
        limits.append("admits only some workflows")
    return [
        f'the runner group "{group.name}" of {api.scope} {limit}, so jobs that it keeps out wait '
        "unseen; change that at GitHub (Settings, Actions, Runner groups), or set `runner_group`"
        for limit in limits
    ]


async def _may_have_public_repos(api: Api) -> bool:
    if api.scope.kind != "org":
        return True
    query: Query | None = {"per_page": 100}
    with suppress(Denied):
        for _ in range(MAX_REPO_PAGES):
            if query is None:
                return False
            page = await api.page(f"{api.scope.path}/repos", payloads.Repos, query)
            if not all(repo.private for repo in page.content.root):
                break
            query = page.following
    return True
