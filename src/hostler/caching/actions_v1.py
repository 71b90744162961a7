"""Version 1 of `actions/cache`'s protocol, and the calls by which Gitea's runner adds a job."""

import re

from aiohttp import web
from pydantic import BaseModel, Field

from hostler.caching.transfers import Transfers, discard_body, must_not_fail, read_json
from hostler.caching.uploads import Declined, Exists, Forbidden, Upload

API = "_apis/artifactcache"
NO_UPLOAD = 2**50  # the id of one that is thrown away


class _Reservation(BaseModel):
    key: str
    version: str
    size: int | None = Field(default=None, alias="cacheSize")


class _Commit(BaseModel):
    size: int = Field(ge=0)


class _Job(BaseModel):
    token: str = Field(min_length=1)


class ActionsV1:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers, self._cache, self._callers = transfers, transfers.cache, transfers.callers

    def routes(self) -> list[web.RouteDef]:
        routes = [
            web.post("/_internal/register", self._add),
            web.post("/_internal/revoke", self._end),
        ]
        for base in (f"/{API}", f"/runners/{{credential}}/{API}"):
            routes += [
                web.get(f"{base}/cache", self._look_up),
                web.post(f"{base}/caches", self._reserve),
                web.patch(f"{base}/caches/{{number}}", self._upload),
                web.post(f"{base}/caches/{{number}}", self._commit),
            ]
        return routes

    async def _add(self, request: web.Request) -> web.Response:
        """The repository that the runner names is ignored.

        The answer has no `results_url`, so artifacts go straight to Gitea and never depend on this.
        """
        await self._callers.register(request, (await read_json(request, _Job)).token)
        return web.json_response({})

    async def _end(self, request: web.Request) -> web.Response:
        await self._callers.revoke(request)
        return web.json_response({})

    async def _look_up(self, request: web.Request) -> web.Response:
        keys = [key.strip() for key in request.query.get("keys", "").split(",") if key.strip()]
        try:
            found = await self._transfers.look_up(request, request.query.get("version", ""), keys)
        except Forbidden:
            if not must_not_fail(request):
                raise
            found = None
        if found is None:
            return web.Response(status=204)
        return web.json_response({"cacheKey": found[0], "archiveLocation": found[1]})

    async def _reserve(self, request: web.Request) -> web.Response:
        try:
            runner, grant = await self._callers.of(request)
            asked = await read_json(request, _Reservation)
            self._cache.check_size(asked.size or 0)
            number = self._cache.begin(runner, grant, asked.key, asked.version).number
        except (Declined, OSError) as error:
            if isinstance(error, Exists) or not must_not_fail(request):
                raise
            number = NO_UPLOAD
        return web.json_response({"cacheId": number}, status=201)

    async def _upload(self, request: web.Request) -> web.Response:
        try:
            upload, stated = (
                await self._own_upload(request),
                request.headers.get("Content-Range", ""),
            )
            if not (match := re.fullmatch(r"bytes (\d{1,18})-(\d{1,18})/\S+", stated)):
                raise Declined("a piece needs a Content-Range such as bytes 0-99/*")
            span = int(match[1]), int(match[2]) + 1
            await self._transfers.receive(request, upload, match[1], span)
        except (Declined, OSError):
            if not must_not_fail(request):
                raise
            await discard_body(request)
        return web.Response(status=204)

    async def _commit(self, request: web.Request) -> web.Response:
        try:
            upload = await self._own_upload(request)
            await self._cache.commit(upload, (await read_json(request, _Commit)).size)
        except (Declined, OSError):
            if not must_not_fail(request):
                raise
        return web.Response(status=204)

    async def _own_upload(self, request: web.Request) -> Upload:
        runner, _ = await self._callers.of(request)
        for upload in self._cache.uploads.values():
            if (upload.runner, str(upload.number)) == (runner, request.match_info["number"]):
                return upload
        raise Declined("this job has no such upload")
