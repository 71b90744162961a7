"""Version 2 of `actions/cache`'s protocol: Twirp calls, and uploads as to Azure's block blobs."""

import re
import secrets

from aiohttp import web
from pydantic import BaseModel, Field

from hostler.caching.transfers import (
    BLOBS,
    Transfers,
    discard_body,
    must_not_fail,
    read_body,
    read_json,
)
from hostler.caching.uploads import Declined, Exists, Forbidden, Upload

SERVICE = "twirp/github.actions.results.api.v1.CacheService"
MAX_BLOCK_ID = 128
_BLOCK = re.compile(rb"<(?:Latest|Committed|Uncommitted)>([^<]*)<")  # base64 needs no escapes


class _Call(BaseModel):
    key: str
    version: str
    restore_keys: list[str] | None = None
    size_bytes: int = Field(default=0, ge=0)


class ActionsV2:
    def __init__(self, transfers: Transfers) -> None:
        self._transfers, self._cache, self._callers = transfers, transfers.cache, transfers.callers

    def routes(self) -> list[web.RouteDef]:
        calls = {
            "GetCacheEntryDownloadURL": self._look_up,
            "CreateCacheEntry": self._create,
            "FinalizeCacheEntryUpload": self._finalize,
        }
        bases = (f"/{SERVICE}", f"/runners/{{credential}}/{SERVICE}")
        routes = [
            web.post(f"{base}/{name}", call) for base in bases for name, call in calls.items()
        ]
        return [*routes, web.put(f"{BLOBS}/{{id}}", self._put)]

    async def _look_up(self, request: web.Request) -> web.Response:
        call = await read_json(request, _Call)
        keys = list(dict.fromkeys([call.key, *filter(None, call.restore_keys or ())]))
        try:
            found = await self._transfers.look_up(request, call.version, keys)
        except Forbidden:
            if not must_not_fail(request):
                raise
            found = None
        key, url = found or ("", "")
        return web.json_response(
            {"ok": bool(found), "signed_download_url": url, "matched_key": key}
        )

    async def _create(self, request: web.Request) -> web.Response:
        call = await read_json(request, _Call)
        try:
            runner, grant = await self._callers.of(request)
            url = (
                f"{grant.url}{BLOBS}/{self._cache.begin(runner, grant, call.key, call.version).id}"
            )
        except (Declined, OSError) as error:
            if isinstance(error, Exists) or not must_not_fail(request):
                raise
            scheme = request.headers.get("X-Forwarded-Proto", request.scheme)
            url = f"{scheme}://{request.host}{BLOBS}/none"
        return web.json_response({"ok": True, "signed_upload_url": url})

    async def _put(self, request: web.Request) -> web.Response:
        """Take a whole blob, one block, or the list that puts the blocks in order."""
        try:
            if (upload := self._cache.uploads.get(request.match_info["id"])) is None:
                raise Forbidden("there is no such upload")
            await self._callers.admit(upload.runner)
            if request.query.get("comp") == "blocklist":
                await _take_list(request, upload)
            else:
                await self._take_block(request, upload, request.query.get("blockid", ""))
        except (Declined, OSError):
            if not must_not_fail(request):
                raise
            await discard_body(request)
        return web.Response(status=201, headers={"x-ms-request-id": secrets.token_hex(8)})

    async def _take_block(self, request: web.Request, upload: Upload, name: str) -> None:
        """Add it at the end of the file, since its place in the entry is not known yet."""
        if request.content_length is None or len(name) > MAX_BLOCK_ID:
            raise Declined(
                f"a block needs a length, and an id of at most {MAX_BLOCK_ID} characters"
            )
        start = upload.promised
        upload.promised += request.content_length
        await self._transfers.receive(request, upload, name, (start, upload.promised))
        if not name:
            _order(upload, [name])

    async def _finalize(self, request: web.Request) -> web.Response:
        call, number = await read_json(request, _Call), 1
        try:
            runner, _ = await self._callers.of(request)
            for upload in self._cache.uploads.values():
                is_meant = (upload.runner, upload.key, upload.version) == (
                    runner,
                    call.key,
                    call.version,
                )
                if is_meant and upload.order is not None:
                    break
            else:
                raise Declined("this job has not uploaded that entry")
            number = upload.number
            await self._cache.commit(upload, call.size_bytes)
        except (Declined, OSError):
            if not must_not_fail(request):
                raise
        return web.json_response({"ok": True, "entry_id": str(number)})


async def _take_list(request: web.Request, upload: Upload) -> None:
    """One at a time, since it is read into memory."""
    if upload.is_listing:
        raise Declined("another list of this upload's blocks is still arriving")
    upload.is_listing = True
    try:
        body = await read_body(request, (len(upload.pieces) + 2) * (MAX_BLOCK_ID + 64))
    finally:
        upload.is_listing = False
    _order(upload, [name.decode(errors="replace") for name in _BLOCK.findall(body)])


def _order(upload: Upload, names: list[str]) -> None:
    if len(set(names)) < len(names) or not upload.pieces.keys() >= set(names):
        raise Declined("the list names a block twice, or one that has not arrived")
    upload.order = names
