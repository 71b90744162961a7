"""A replica that does not lead: it forwards requests to the leader, and stands for election."""

import asyncio
from asyncio import sslproto
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial

import aiohttp
from aiohttp import WSMsgType, web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest
from yarl import URL

from hostler.config.own_certificate import OwnCertificate
from hostler.errors import StateUnavailable
from hostler.leasing.streams import MAX_MESSAGE
from hostler.runtime.logs.logger import Logger
from hostler.runtime.reloading import Reloader
from hostler.server import metrics, webhooks
from hostler.server.api import reload
from hostler.server.api.routing import refusal
from hostler.server.auth.access import Grant, grant_for
from hostler.server.auth.clients import PEER_HEADER, client_address, peer_proof, peers_client
from hostler.server.http.bodies import read_up_to
from hostler.server.http.listeners import Ports, serving
from hostler.server.http.tls import PEER_NAME
from hostler.store.election import POLL_INTERVAL, Election, Leader
from hostler.util import systemd

TIMEOUT = aiohttp.ClientTimeout(sock_connect=2)  # a guest's or a caller's wait may be long
_HOP_BY_HOP = frozenset({
    "connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding",
    "upgrade", "sec-websocket-extensions", "sec-websocket-key", "sec-websocket-version",
    PEER_HEADER.lower(),
})  # fmt: skip
_UNREACHED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ServerFingerprintMismatch,
)

# Each guest's poll takes a TLS connection to the leader, and asyncio would give each a buffer of
# 256 KiB, which is 2.5 GB for 10,000 guests.
sslproto.SSLProtocol.max_size = 4096

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse[bool]


async def follow(election: Election, ports: Ports, reloader: Reloader, logger: Logger) -> None:
    """Forward requests until `election` is won. Raises `StateError` for an unusable state."""
    await _join(election, logger)
    proof, own = peer_proof(election.key.secret), OwnCertificate(election.key.secret)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=TIMEOUT,
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    ) as http:
        relay = Relay(http, proof, own.sha256, logger)
        if not await _try_to_lead(election, relay, logger):
            app = relay.app(
                reloader,
                lambda given: grant_for(given, reloader.config.server, lambda: election.key.secret),
            )
            async with serving(ports, app, own, proof):
                systemd.announce_ready()
                while not await _try_to_lead(election, relay, logger):
                    await asyncio.sleep(POLL_INTERVAL)


async def _join(election: Election, logger: Logger) -> None:
    while True:
        try:
            return await asyncio.to_thread(election.join)
        except StateUnavailable as error:
            logger.warn_once("database", "state.stalled", f"waiting for the database: {error}")
            await asyncio.sleep(1)


async def _try_to_lead(election: Election, relay: "Relay", logger: Logger) -> bool:
    """Try once to take the lock. If another replica holds it, point the relay there."""
    try:
        leader = await asyncio.to_thread(election.try_acquire)
    except StateUnavailable as error:  # the leader may still reach it, so calls are passed on
        logger.warn_once("database", "state.stalled", f"waiting for the database: {error}")
        return False
    if logger.resolved("database"):
        logger.info("state.recovered", "the database answers again")
    relay.set_leader(leader)
    return leader is None


class Relay:
    """A reverse proxy to the current leader, for HTTP and WebSockets."""

    def __init__(
        self, http: aiohttp.ClientSession, proof: str, own_certificate: str, logger: Logger
    ) -> None:
        self._http = http
        self._proof = proof
        self._own_certificate = own_certificate  # its SHA-256
        self._logger = logger
        self._leader: Leader | None = None
        self._calls: set[asyncio.Timeout] = set()

    def app(self, reloader: Reloader, grant_of: Callable[[str], Grant | None]) -> web.Application:
        registry = CollectorRegistry()
        Gauge(f"hostler_{metrics.LEADER[0]}", metrics.LEADER[1], registry=registry)
        ProcessCollector(registry=registry)
        app = web.Application()
        # Its own, or every figure of the leader would be counted once for each replica.
        app.router.add_get("/metrics", metrics.scraper(lambda: generate_latest(registry), grant_of))
        app.router.add_post(reload.PATH, reload.handler(reloader, grant_of))
        app.router.add_route("*", "/{path:.*}", self._answer)
        return app

    def set_leader(self, leader: Leader | None) -> None:
        """Switch to another leader, and abort the requests that wait for the old one."""
        if leader == self._leader:
            return
        self._leader = leader
        for call in self._calls:  # a frozen leader would never answer them
            if not call.expired():
                call.reschedule(0)
        if leader and leader.url:
            message = f"following {leader.process} at {leader.url}"
            self._logger.info("replica.following", message, url=leader.url)

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        leader = self._leader
        if not (leader and leader.url) or peers_client(request) is not None:
            return _no_leader()
        try:
            body = await read_up_to(request, webhooks.MAX_BODY)  # no route takes more
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        except (ConnectionError, web.RequestPayloadError):
            raise web.HTTPBadRequest from None
        if body is None:
            raise web.HTTPRequestEntityTooLarge(webhooks.MAX_BODY)
        socket = web.WebSocketResponse(max_msg_size=MAX_MESSAGE, compress=False)
        try:
            async with asyncio.timeout(None if leader == self._leader else 0) as call:
                self._calls.add(call)
                try:
                    return await self._forward(request, body, leader, socket)
                finally:
                    self._calls.discard(call)
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, _UNREACHED):
                message = f"no answer from the leader; if it runs, set its server.peer_url: {error}"
                self._logger.warn_once(("leader", leader), "replica.cut_off", message)
            return socket if socket.prepared else _no_leader()

    async def _forward(
        self, request: web.Request, body: bytes, leader: Leader, socket: web.WebSocketResponse
    ) -> web.StreamResponse:
        send = partial(self._send, request, body, leader, socket)
        if not (leader.certificate and leader.url.startswith("https:")):
            return await send(True, None)
        # The state vouches for the leader's certificate, whose names are for other callers.
        pinned = _fingerprint(leader.certificate)
        if leader.certificate != self._own_certificate:
            return await send(pinned, PEER_NAME)
        try:
            return await send(pinned, None)
        except aiohttp.ServerFingerprintMismatch:  # a proxy may end TLS, if a CA vouches for it
            return await send(True, None)

    async def _send(
        self,
        request: web.Request,
        body: bytes,
        leader: Leader,
        socket: web.WebSocketResponse,
        trust: aiohttp.Fingerprint | bool,
        name: str | None,
    ) -> web.StreamResponse:
        url = URL(f"{leader.url}{request.rel_url.raw_path_qs}", encoded=True)
        headers = [*_end_to_end(request.headers)]
        headers.append((PEER_HEADER, f"{self._proof} {client_address(request)}"))
        if "Upgrade" in request.headers and socket.can_prepare(request):
            try:
                async with self._http.ws_connect(
                    url, headers=headers, ssl=trust, server_hostname=name
                ) as upstream:
                    await socket.prepare(request)
                    await _bridge(socket, upstream)
                return socket
            except aiohttp.WSServerHandshakeError as error:
                return web.Response(status=error.status)
        async with self._http.request(
            request.method,
            url,
            data=body or None,
            headers=headers,
            allow_redirects=False,
            ssl=trust,
            server_hostname=name,
        ) as reply:
            answer = await reply.read()
        return web.Response(status=reply.status, body=answer, headers=_end_to_end(reply.headers))


@lru_cache(maxsize=8)
def _fingerprint(sha256: str) -> aiohttp.Fingerprint:
    """Return the same object for each hash, or aiohttp would reuse no connection."""
    return aiohttp.Fingerprint(bytes.fromhex(sha256))


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the headers to forward: not hop-by-hop ones, nor those that are not valid text."""
    return [(k, v) for k, v in headers.items() if k.lower() not in _HOP_BY_HOP and v.isprintable()]


def _no_leader() -> web.Response:
    response = refusal(503, "stopping", "no replica leads just now; try again")
    response.headers["Retry-After"] = "1"
    return response


async def _bridge(one: Socket, other: Socket) -> None:
    """Copy messages both ways between two WebSockets until they close."""

    async def pump(source: Socket, sink: Socket) -> None:
        with suppress(ConnectionError):
            async for message in source:
                if message.type is WSMsgType.TEXT:
                    await sink.send_str(message.data)
                elif message.type is WSMsgType.BINARY:
                    await sink.send_bytes(message.data)
        await sink.close()

    await asyncio.gather(pump(one, other), pump(other, one))
