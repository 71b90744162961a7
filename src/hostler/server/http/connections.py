"""Keeps slow and idle clients from using up the connections that guests and webhooks need.

A connection is either *pending* (idle, or its request is still arriving) or being served. Only a
caller with a credential is ever served for long, so at the limit the oldest pending connection is
evicted. Nothing is counted by address, since a proxy, a NAT or another replica may stand for every
guest.
"""

import asyncio
import logging
import resource
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Callable, Sized
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from hostler.server.http.tls_transport import TlsTransport, shake_hands


def _by_file_limit() -> int:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    files = 2**20 if files == resource.RLIM_INFINITY else files
    return files - min(files // 8, 2048)  # the rest is for the state, forges and providers


@dataclass(frozen=True, slots=True)
class Limits:
    connections: int = field(default_factory=_by_file_limit)
    pending: int = 4096
    buffered: int = 64 * 1024 * 1024  # bytes, over all pending connections
    header_timeout: float = 30.0  # for the TLS handshake and the headers, of a busy machine too
    eviction_grace: float = 1.0  # seconds before a pending connection may be evicted
    header_size: int = 8190
    headers: int = 128


class Connection(web.RequestHandler):
    """aiohttp's connection handler, reporting its traffic to the tracker."""

    __slots__ = ("_server", "_socket", "_tracker", "buffered", "request", "route_groups")

    def __init__(
        self,
        server: web.Server,
        tracker: "ConnectionTracker",
        accepted: socket.socket,
        route_groups: frozenset[str],
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # so a limit on a body bounds the work too
            logger=logging.getLogger("hostler.http"),
            max_line_size=tracker.limits.header_size,
            max_field_size=tracker.limits.header_size,
            max_headers=tracker.limits.headers,
        )
        self._server, self._tracker, self._socket = server, tracker, accepted
        self.route_groups = route_groups
        self.request: web.Request | None = None  # the one that a handler has
        self.buffered = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data:
            self._tracker.received(self, len(data))

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.transport is not None:
            self._tracker.charge(self, self.transport.get_write_buffer_size())

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._tracker.forget(self)

    async def start_tls(self, context: ssl.SSLContext) -> None:
        """Complete the handshake, and begin to serve. After an `OSError` the socket is closed."""
        with ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._socket = on_failure.enter_context(
                context.wrap_socket(self._socket, server_side=True, do_handshake_on_connect=False)
            )
            await shake_hands(self._socket)
            on_failure.pop_all()
        TlsTransport(self._socket, self)

    def detach(self) -> Callable[[asyncio.Transport], "Connection"]:
        """End this handler but leave its transport open. Return what gives that a new handler."""
        self.transport = None
        self.connection_lost(None)
        return partial(_attach, self._server, self._tracker, self._socket, self.route_groups)

    def drop(self) -> None:
        if self.transport is not None:
            self.transport.abort()
        else:  # in its handshake, or closing with an answer that nobody reads
            with suppress(OSError):
                # `SSLSocket.shutdown` would turn TLS off, and leave it to go on in plain text.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


def _attach(
    server: web.Server,
    tracker: "ConnectionTracker",
    accepted: socket.socket,
    route_groups: frozenset[str],
    transport: asyncio.Transport,
) -> Connection:
    connection = Connection(server, tracker, accepted, route_groups)
    transport.set_protocol(connection)
    connection.connection_made(transport)
    tracker.readmit(connection)
    return connection


class ConnectionTracker:
    """Tracks every open connection on all ports, and enforces the `Limits`."""

    def __init__(self, limits: Limits, now: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self.long_polls: Sized = ()
        self._now = now
        self._open: set[Connection] = set()
        # Both map a connection to when it began to wait, oldest first.
        self._pending: OrderedDict[Connection, float] = OrderedDict()
        self._awaiting_headers: dict[Connection, float] = {}
        self._buffered = 0

    def __len__(self) -> int:
        return len(self._open) + len(self.long_polls)

    @property
    def full(self) -> bool:
        """Whether the limit is reached and no connection is pending, so none can be evicted."""
        return len(self) >= self.limits.connections and not self._pending

    @property
    def at_limit(self) -> bool:
        limits = self.limits
        return len(self) >= limits.connections or len(self._pending) >= limits.pending

    def must_wait(self, queued: int = 0) -> bool:
        """Whether a new caller must wait for room, given so many accepted ones before it."""
        if queued and len(self) + queued >= self.limits.connections:
            return True
        return self.at_limit and not (self.full or self.can_evict())

    def can_evict(self) -> bool:
        """Whether the oldest pending connection has used up its grace period."""
        since = next(iter(self._pending.values()), None)
        return since is not None and self._now() - since >= self.limits.eviction_grace

    def evict_oldest(self) -> None:
        if self.can_evict():
            self._drop(next(iter(self._pending)))

    def admit(self, connection: Connection) -> None:
        self._open.add(connection)
        self._pending[connection] = self._awaiting_headers[connection] = self._now()

    def readmit(self, connection: Connection) -> None:
        """Track a connection again, whose long poll has been answered."""
        self._open.add(connection)
        self.end(connection)

    def received(self, connection: Connection, size: int) -> None:
        """Note that data has arrived on a connection."""
        if connection not in self._pending:
            return
        if connection.request is None:
            if connection not in self._awaiting_headers:  # an idle one begins its next request
                self._pending[connection] = self._awaiting_headers[connection] = self._now()
                self._pending.move_to_end(connection)
        elif connection.request.content.is_eof():
            self._leave_pending(connection)
            return
        self.charge(connection, size)

    def begin(self, connection: Connection, request: web.Request) -> None:
        """Note that a request's headers are complete. Its handler limits the time for its body."""
        connection.request = request
        self._awaiting_headers.pop(connection, None)
        if request.content.is_eof():
            self._leave_pending(connection)

    def end(self, connection: Connection) -> None:
        """Note that a request has been answered, so its connection is pending again."""
        connection.request = None
        self._leave_pending(connection)
        if connection in self._open:
            self._pending[connection] = self._now()

    def charge(self, connection: Connection, size: int) -> None:
        """Count a pending connection's buffered bytes, and evict if the total is over the limit."""
        if connection not in self._pending:
            return
        connection.buffered += size
        self._buffered += size
        if self._buffered > self.limits.buffered:
            # The largest go, since real requests are small; and many, so that sorting is rare.
            largest_last = sorted(self._pending, key=lambda each: each.buffered)
            while self._buffered > self.limits.buffered * 3 // 4:
                self._drop(largest_last.pop())

    def drop_overdue(self) -> None:
        """Close the connections whose headers have not arrived in time."""
        due = self._now() - self.limits.header_timeout
        for connection in [each for each, since in self._awaiting_headers.items() if since <= due]:
            self._drop(connection)

    def forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._awaiting_headers.pop(connection, None)
        self._leave_pending(connection)

    def _leave_pending(self, connection: Connection) -> None:
        self._pending.pop(connection, None)
        self._buffered -= connection.buffered
        connection.buffered = 0

    def _drop(self, connection: Connection) -> None:
        self.forget(connection)
        connection.drop()
