"""Requests to GitHub's REST API under one credential, with rate limits, ETags and paging."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic
from urllib.parse import parse_qsl

from cachetools import LRUCache

from hostler.errors import AdapterError, Misconfigured, Unavailable
from hostler.forges.github.config import GitHubConfig
from hostler.forges.github.rate_limits import ApiQuota, Clock, RateLimit
from hostler.util.http_client import Http, M, Reply

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
MAX_PAGES = 200
MAX_REMEMBERED = 4096

Query = Mapping[str, str | int]

_NEXT = re.compile(r'<[^<>?]*\?([^<>]*)>;\s*rel="next"')


class Denied(Misconfigured):
    """GitHub refused a request. It answers 404 both for what is absent and for what is hidden."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message)
        self.reply = reply


@dataclass(frozen=True, slots=True)
class Page(Generic[M]):
    """One page of a reply. `following` is the query for the next page, if there is one."""

    content: M
    following: Query | None
    etag: str


class Client(ABC):
    """The base of the two clients in `auth.py`, which supply the token and explain refusals."""

    def __init__(self, config: GitHubConfig, clock: Clock) -> None:
        self.config, self.scope, self.clock = config, config.where, clock
        self.limit = RateLimit(clock)
        self.http = Http(
            config.api_url,
            headers=HEADERS,
            ca_file=str(config.ca_file or ""),
            classify=self.limit.observe,
        )
        self.redirected = False  # a call about the scope was redirected, as after a rename
        self._pages: LRUCache[tuple[object, ...], Page[Any]] = LRUCache(MAX_REMEMBERED)

    @abstractmethod
    async def token(self) -> str: ...

    @abstractmethod
    def explain(self, path: str, reply: Reply) -> AdapterError:
        """Return the error for a 401, 403, 404 or 451, with its remedy."""

    def discard(self, token: str) -> bool:
        """Forget a token that GitHub has refused, and return whether a new one can be had."""
        return False

    async def call(
        self,
        method: str,
        path: str,
        *,
        allow: Collection[int] = (),
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Reply:
        """Send a request, and once more with a new token after a 401."""
        refusals = (401, 403, 404, 451)
        for _ in range(2):
            self.limit.admit()
            token = await self.token()
            signed = {**(headers or {}), "Authorization": f"Bearer {token}"}
            reply = await self.http.call(
                method, path, headers=signed, allow=(*allow, *refusals), **options
            )
            if reply.status != 401 or not self.discard(token):
                break
        if reply.status in refusals and reply.status not in allow:
            raise self.explain(path, reply)
        if path.startswith(f"{self.scope.path}/") and not reply.url.endswith(path):
            self.redirected = True
        return reply

    async def page(
        self, path: str, model: type[M], query: Query, quota: ApiQuota | None = None
    ) -> Page[M]:
        """Read one page.

        A known ETag is sent, since a 304 does not count against the hourly limit.
        """
        key = (path, *query.items())
        known = self._pages.get(key)
        if quota:
            quota.charge()
        condition = {"If-None-Match": known.etag} if known else {}
        reply = await self.call("GET", path, params=query, headers=condition, allow=(304,))
        if known and reply.status == 304:
            page = known
            if quota:
                quota.unchanged()
        else:
            # Only the link's query is used, so that the token goes nowhere else.
            link = _NEXT.search(reply.headers.get("Link", ""))
            following = dict(parse_qsl(link[1])) if link else None
            page = Page(reply.parse(model), following, reply.headers.get("ETag", ""))
        self._pages.pop(key, None)
        if page.etag:
            self._pages[key] = page
        return page

    async def get(self, path: str, model: type[M], quota: ApiQuota | None = None) -> M:
        return (await self.page(path, model, {}, quota)).content

    async def pages(
        self, path: str, model: type[M], quota: ApiQuota | None = None, **filters: str
    ) -> list[M]:
        return await self.pages_from({**filters, "per_page": 100}, path, model, quota)

    async def pages_from(
        self, query: Query | None, path: str, model: type[M], quota: ApiQuota | None
    ) -> list[M]:
        contents: list[M] = []
        while query is not None:
            if len(contents) == MAX_PAGES:
                raise Unavailable(f"GET {path}: the list is over {MAX_PAGES} pages long")
            page = await self.page(path, model, query, quota)
            contents.append(page.content)
            query = page.following
        return contents

    async def close(self) -> None:
        await self.http.close()
