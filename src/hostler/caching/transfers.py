"""Move an entry's bytes over HTTP, in constant memory. All three protocols use this."""

import asyncio
import io
import re
import time
from collections.abc import Sequence
from contextlib import closing
from typing import TypeVar
from weakref import WeakValueDictionary

from aiohttp import web
from pydantic import BaseModel, ValidationError

from hostler.caching.cache import UPLOAD_IDLE, Cache
from hostler.caching.callers import Callers
from hostler.caching.entries import Entry
from hostler.caching.stores import Readable
from hostler.caching.uploads import Declined, Span, TooLarge, Upload

B = TypeVar("B", bound=BaseModel)

BLOBS = "/hostler/blobs"  # Azure's client needs an account and a container in the path
ROOM_STEP = 2**20  # room is made for so much at a time, as bytes arrive
WRITEBACK_STEP = 2**20
MAX_DOWNLOADS = 64  # of one runner at once. More wait, since each holds a file and buffers
READ_SIZE = 2**18
SENDFILE_SIZE = 2**24
MAX_JSON = 2**16
BODY_TIMEOUT = 30.0
# BuildKit fails its build if a save is refused, where the others only warn.
_BUILDKIT = re.compile(r"buildkit|go-actions-cache|Go-http-client|azsdk-go", re.IGNORECASE)


class Transfers:
    def __init__(self, cache: Cache, callers: Callers) -> None:
        self.cache, self.callers = cache, callers
        self._downloads: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def look_up(
        self, request: web.Request, version: str, keys: Sequence[str]
    ) -> tuple[str, str] | None:
        """Return the key that matches, and a URL that only this job's runner keeps alive."""
        runner, grant = await self.callers.of(request)
        began = time.thread_time()
        entry = self.cache.match(grant, version, keys)
        self.callers.charge(runner, time.thread_time() - began)  # it grows with a ref's entries
        entry = await self.cache.confirm(grant, entry)
        if entry is None:
            return None
        return entry.key, f"{grant.url}{BLOBS}/{self.callers.link(runner, entry.id)}"

    async def download(self, request: web.Request) -> web.StreamResponse:
        runner, entry_id = await self.callers.linked(request.match_info["id"])
        if (entry := self.cache.by_id(entry_id)) is None:
            raise web.HTTPNotFound
        return await self.send(request, runner, entry)

    async def send(self, request: web.Request, runner: str, entry: Entry) -> web.StreamResponse:
        """Answer with the entry, or with the range of it that is asked for."""
        asked = request.headers.get("x-ms-range") or request.headers.get("Range", "")
        response, start, end = web.StreamResponse(), 0, entry.size
        if match := re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})", asked):
            start, end = int(match[1]), min(end, int(match[2] or end) + 1)
            if start >= end:
                headers = {"Content-Range": f"bytes */{entry.size}"}
                raise web.HTTPRequestRangeNotSatisfiable(headers=headers)
            response.set_status(206)
            response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{entry.size}"
        response.content_length, response.content_type = end - start, "application/octet-stream"
        response.last_modified, response.etag = entry.created_at, entry.id
        if request.method == "HEAD":
            return response
        async with self._downloads.setdefault(runner, asyncio.Semaphore(MAX_DOWNLOADS)):
            await self._send_span(request, response, entry, (start, end))
        return response

    async def _send_span(
        self, request: web.Request, response: web.StreamResponse, entry: Entry, span: Span
    ) -> None:
        start, end = span
        try:
            file = await self.cache.open(entry, start)
        except OSError:
            raise web.HTTPNotFound from None
        with closing(file):
            await response.prepare(request)
            try:
                while start < end:
                    async with asyncio.timeout(UPLOAD_IDLE):
                        sent = await self._send_some(request, response, file, start, end)
                    self.cache.restored(entry, sent)
                    start += sent
            except OSError:
                if request.transport:
                    request.transport.abort()  # so that the client sees that it is short

    async def _send_some(
        self, request: web.Request, response: web.StreamResponse, file: Readable, at: int, end: int
    ) -> int:
        transport = request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        if isinstance(file, io.BufferedReader) and not request.secure:
            loop, count = asyncio.get_running_loop(), min(SENDFILE_SIZE, end - at)
            sent = await loop.sendfile(transport, file, at, count)
        else:
            data = await self.cache.read(file, min(READ_SIZE, end - at))
            await response.write(data)
            sent = len(data)
        if not sent:
            raise OSError("the entry is shorter than its record says")
        return sent

    async def receive(self, request: web.Request, upload: Upload, name: str, span: Span) -> None:
        """Write the body to this part of the upload, which it must fill exactly."""
        at, end = span
        queued = at  # for the disk
        self.cache.check_size(end)
        upload.pieces.pop(name, None)
        upload.writers += 1
        try:
            while True:
                async with asyncio.timeout(UPLOAD_IDLE):
                    data = await request.content.readany()
                if not data or at + len(data) > end:
                    break
                if at + len(data) > upload.length or upload.unchecked + len(data) > ROOM_STEP:
                    self.cache.make_room(upload, min(end, at + len(data) + ROOM_STEP))
                upload.write(at, data)
                at += len(data)
                if at == end or at - queued >= WRITEBACK_STEP:
                    await self.cache.writeback.add(upload.path, queued, at)
                    queued = at
        finally:
            upload.writers -= 1
        if data or at != end:
            raise Declined("a piece does not have the length that it states")
        self.cache.add_piece(upload, name, span)


def must_not_fail(request: web.Request) -> bool:
    """Whether the client is one to which a refused save must look like a success."""
    return bool(_BUILDKIT.match(request.headers.get("User-Agent", "")))


async def read_body(request: web.Request, limit: int = MAX_JSON) -> bytes:
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            return await request.clone(client_max_size=limit).read()
    except web.HTTPRequestEntityTooLarge:
        raise TooLarge(f"this body may have at most {limit:,} bytes") from None


async def read_json(request: web.Request, model: type[B]) -> B:
    try:
        return model.model_validate_json(await read_body(request))
    except ValidationError as error:
        first = error.errors()[0]
        raise Declined(
            f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}"
        ) from None


async def discard_body(request: web.Request) -> None:
    """Read the rest of a body, so that its sender gets as far as the answer."""
    async with asyncio.timeout(UPLOAD_IDLE):
        await request.release()
