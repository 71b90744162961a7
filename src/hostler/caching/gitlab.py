"""GitLab's `cache:`, whose runner takes the service for an S3 bucket.

The access key in a presigned URL is the runner's credential, which is all the proof that is needed.
"""

import re

from aiohttp import web

from hostler.caching.entries import Entry
from hostler.caching.protocol import Grant
from hostler.caching.transfers import Transfers
from hostler.caching.uploads import Declined

VERSION = "gitlab"


class GitLab:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers, self._cache, self._callers = transfers, transfers.cache, transfers.callers

    def routes(self) -> list[web.RouteDef]:
        path = "/gitlab/project/{ignored}/{key:.+}"
        return [web.get(path, self._get), web.put(path, self._put)]

    async def _get(self, request: web.Request) -> web.StreamResponse:
        runner, grant = await self._callers.of(request)
        entry = self._find(grant, request.match_info["key"])
        # A download in parallel ranges is one lookup.
        if request.method == "GET" and request.headers.get("Range", "bytes=0-0") == "bytes=0-0":
            entry = await self._cache.confirm(grant, entry)
        if entry is None:
            raise web.HTTPNotFound
        return await self._transfers.send(request, runner, entry)

    def _find(self, grant: Grant, key: str) -> Entry | None:
        """GitLab ends a key with whether its ref is protected, which may differ in a fallback."""
        stem = re.sub(r"-(non_)?protected$", "", key)
        twins = (f"{stem}-protected", f"{stem}-non_protected") if stem != key else ()
        places = ((ref, each) for ref in grant.scope.readable for each in (key, *twins))
        found = (self._cache.exact(grant, ref, VERSION, each) for ref, each in places)
        return next(filter(None, found), None)

    async def _put(self, request: web.Request) -> web.Response:
        runner, grant = await self._callers.of(request)
        if (size := request.content_length) is None:
            raise Declined("an upload needs a Content-Length")
        upload = self._cache.begin(runner, grant, request.match_info["key"], VERSION, replaces=True)
        try:
            await self._transfers.receive(request, upload, "", (0, size))
        except BaseException:
            self._cache.abandon(upload)
            raise
        await self._cache.commit(upload, size, replaces=True)
        return web.Response()
