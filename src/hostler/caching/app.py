"""Serve one cache to jobs: open its directory and its store, and listen on its port."""

import asyncio
import logging
import shutil
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from xml.sax.saxutils import escape

from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.caching import home
from hostler.caching.actions_v1 import ActionsV1
from hostler.caching.actions_v2 import ActionsV2
from hostler.caching.cache import Cache
from hostler.caching.callers import Callers
from hostler.caching.gitlab import GitLab
from hostler.caching.protocol import Grant, Settings
from hostler.caching.transfers import BLOBS, Transfers
from hostler.caching.uploads import Declined, Exists
from hostler.errors import Throttled

SWEEP_INTERVAL = 15.0
SILENT_FOR = 60.0  # a connection with no request is then closed
READ_BUFFER = 2**16
_QUIET = logging.Logger("hostler.cache.http")  # any job can send a malformed request
_QUIET.addHandler(logging.NullHandler())


@asynccontextmanager
async def serving(
    settings: Settings, key: str, ask: Callable[[str], Awaitable[Grant | None]]
) -> AsyncIterator[Cache]:
    """Raises `OSError`, with the cause, if the cache cannot be served. See `Callers` for `ask`."""
    async with AsyncExitStack() as stack:
        directory = stack.enter_context(home.locked(settings))
        spool = directory / home.UPLOADS
        shutil.rmtree(spool, ignore_errors=True)
        spool.mkdir(mode=0o700)
        cache = Cache(settings, await asyncio.to_thread(home.store_of, settings), spool)
        stack.push_async_callback(cache.close)
        await cache.load()
        callers, heard = Callers(key, ask, directory / home.JOBS), set[object]()
        runner = web.AppRunner(
            _application(Transfers(cache, callers), heard),
            access_log=None,
            logger=_QUIET,
            handler_cancellation=True,
            auto_decompress=False,
            shutdown_timeout=1,
            keepalive_timeout=SILENT_FOR,
            max_line_size=2**15,  # ten long keys in a query
            read_bufsize=READ_BUFFER,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        tls = _tls(settings)
        try:
            await web.TCPSite(runner, settings.host, settings.port, ssl_context=tls).start()
        except OSError as error:
            cause = (error.strerror or str(error)).rpartition(": ")[2]
            raise OSError(f"cannot listen on {settings.host}:{settings.port}: {cause}") from None
        stack.callback(asyncio.create_task(_sweep(cache, callers, tls)).cancel)
        stack.callback(asyncio.create_task(_close_silent(runner, heard)).cancel)
        yield cache


def _tls(settings: Settings, context: ssl.SSLContext | None = None) -> ssl.SSLContext | None:
    """Load the certificate, into the context if one is given."""
    if not settings.tls_cert:
        return None
    context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise OSError(f"cannot use {settings.tls_cert} and its key: {error}") from None
    return context


def _application(transfers: Transfers, heard: set[object]) -> web.Application:
    @web.middleware
    async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
        heard.add(request.protocol)
        transfers.cache.was_called = True
        try:
            return await handler(request)
        except Declined as error:
            code = "already_exists" if isinstance(error, Exists) else "refused"
            return _refusal(request, error.status, code, str(error))
        except Throttled as error:
            return _refusal(request, 429, "resource_exhausted", str(error))
        except (TimeoutError, ConnectionError):
            return _refusal(request, 408, "deadline_exceeded", "the request did not arrive")
        except OSError as error:  # no 5xx, which clients would retry for a minute
            transfers.cache.problem = f"an upload could not be written: {error}"
            return _refusal(request, 413, "resource_exhausted", "the cache cannot save it now")
        except (web.HTTPException, web.RequestPayloadError):
            raise
        except Exception as error:
            transfers.cache.problem = f"a request raised {type(error).__name__}, which is a bug"
            return _refusal(request, 400, "internal", "the cache has failed")

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="hostler cache\n")

    app = web.Application(middlewares=[refusals])
    app.add_routes([web.get("/healthz", healthz), web.get(f"{BLOBS}/{{id}}", transfers.download)])
    for protocol in (ActionsV1, ActionsV2, GitLab):
        app.add_routes(protocol(transfers).routes())
    return app


def _refusal(request: web.Request, status: int, code: str, message: str) -> web.Response:
    """Return an error in the form whose message the client shows."""
    headers = {"Retry-After": "1"} if status == 429 else {}
    if request.path.startswith(("/gitlab/", BLOBS)):
        text = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
        return web.Response(status=status, text=text, content_type="text/xml", headers=headers)
    body = {"code": code, "msg": message, "message": message}
    return web.json_response(body, status=status, headers=headers)


async def _sweep(cache: Cache, callers: Callers, tls: ssl.SSLContext | None) -> None:
    tidied_at = 0.0
    while True:
        await asyncio.sleep(SWEEP_INTERVAL)
        try:
            for upload in list(cache.uploads.values()):
                if not await callers.grant(upload.runner) and upload.is_open:
                    cache.abandon(upload)
            await cache.sweep()
            if time.time() > tidied_at + 3600:
                tidied_at = time.time()
                callers.forget_old_tokens()
                if _tls(cache.settings):  # a renewal, once its files belong together
                    _tls(cache.settings, tls)
        except OSError as error:
            cache.problem = str(error)


async def _close_silent(runner: web.AppRunner, heard: set[object]) -> None:
    """Close connections that never send a request, for which aiohttp has no time-out."""
    assert runner.server is not None
    while True:
        earlier = set(runner.server.connections)
        await asyncio.sleep(SILENT_FOR)
        for connection in earlier - heard:
            connection.force_close()
        heard.intersection_update(runner.server.connections)
