"""List runners that are registered with one repository, which a wider scope's list leaves out."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import inf

from cachetools import TTLCache

from hostler.adapters import Pools
from hostler.core.reports import RunnerRef, RunnerReport
from hostler.errors import AdapterError

REMEMBERED_FOR = 900.0  # by then orphan collection has found a runner whose reply was lost
LISTED_AT_ONCE = 8
LIST_TIMEOUT = 5.0  # for one repository's list
REST = 60.0  # a repository whose list took longer is skipped for so long
CHECKED = 20  # repositories that `check` tries


class RepoRunners:
    """Remembers the repositories that have lately had a runner of ours, and lists them in turn."""

    def __init__(self) -> None:
        self._used_at: dict[str, float] = {}  # in the order in which they will be listed
        self._resting: TTLCache[str, None] = TTLCache(inf, REST)

    def note(self, runner: RunnerRef) -> None:
        if runner.repo:
            self._used_at[runner.repo] = time.monotonic()

    async def listed(
        self, read: Callable[[str], Awaitable[Sequence[RunnerReport]]]
    ) -> list[RunnerReport]:
        """Return the runners of the next few repositories. Errors are ignored.

        The core reads a runner by id if no list shows it.
        """

        async def of(repo: str) -> list[RunnerReport]:
            try:
                with suppress(AdapterError):
                    async with asyncio.timeout(LIST_TIMEOUT):
                        return [replace(report, repo=repo) for report in await read(repo)]
            except TimeoutError:
                self._resting[repo] = None
            return []

        oldest = time.monotonic() - REMEMBERED_FOR
        self._used_at = {repo: at for repo, at in self._used_at.items() if at > oldest}
        due = (repo for repo in self._used_at if repo not in self._resting)
        repos = list(islice(due, LISTED_AT_ONCE))
        for repo in repos:
            self._used_at[repo] = self._used_at.pop(repo)
        return [report for some in await asyncio.gather(*map(of, repos)) for report in some]


def is_one_repo(pattern: str) -> bool:
    """Return whether a pattern of `repos` names one repository, with no wildcard."""
    return "/" in pattern and not re.search(r"[*?\[]", pattern)


def named_repos(pools: Pools) -> list[str]:
    """Return the first repositories that the pools' `repos` name in full, for `check` to try."""
    patterns = dict.fromkeys(pattern for pool in pools.values() for pattern in pool.repos)
    return list(filter(is_one_repo, patterns))[:CHECKED]
