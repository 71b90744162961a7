"""Accepts connections, and paces those that may come by the thousand.

After a restart every guest calls at once, and their handshakes take many seconds in all. So guests,
and all callers that begin with TLS, wait in a queue that gets a share of each turn of the loop.
Other callers pass them, and the control loop goes on deciding.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from ssl import SSLContext

from aiohttp import web

from hostler.config.own_certificate import OwnCertificate
from hostler.guest.protocol import PREFIX as GUEST_PREFIX
from hostler.server.http.connections import Connection, ConnectionTracker
from hostler.server.http.tls import HANDSHAKE, Certificate, speaks_tls

MAX_ACCEPTS = 256  # in one turn of the loop
RETRY = 0.05  # seconds until a port at its limit accepts again
# A turn takes one caller from the queue for each 4 ms that the last turn lasted, within these
# bounds. A handshake takes 1 to 3 ms, so turns stay short, and a busy core cannot starve the queue.
PACE, MIN_FROM_QUEUE, MAX_FROM_QUEUE = 0.004, 8, 128

_QUEUED = (HANDSHAKE, f"POST {GUEST_PREFIX}".encode(), f"GET {GUEST_PREFIX}".encode())
_FULL = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


class Acceptor:
    """Accepts connections for one app. `listeners` has the route groups that each serves."""

    def __init__(
        self,
        listeners: Mapping[socket.socket, frozenset[str]],
        server: web.Server,
        tracker: ConnectionTracker,
        certificate: Certificate | None,
        own: OwnCertificate,
    ) -> None:
        self._listeners, self._server, self._tracker = listeners, server, tracker
        self._certificate, self._own = certificate, own
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[socket.socket, frozenset[str]]] = deque()
        self._next_turn: asyncio.Handle | None = None  # set while the queue has callers
        self._handshakes: dict[asyncio.Task[None], Connection] = {}
        self._retry: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._stop_accepting()
        for listener in self._listeners:
            listener.setblocking(False)
            self._loop.add_reader(listener, self._accept, listener)

    async def close(self) -> None:
        """Stop accepting, and give the first callers in the queue a moment for their handshakes."""
        self._stop_accepting()
        if self._next_turn is not None:
            self._next_turn.cancel()
        self._admit_from_queue(MAX_FROM_QUEUE)
        while self._queue:
            self._queue.pop()[0].close()
        if self._handshakes:
            _, late = await asyncio.wait(self._handshakes, timeout=0.25)
            for handshake in late:
                self._handshakes[handshake].drop()
            await asyncio.gather(*late)

    def _stop_accepting(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
        for listener in self._listeners:
            self._loop.remove_reader(listener)

    def _try_later(self) -> None:
        self._stop_accepting()
        self._retry = self._loop.call_later(RETRY, self.start)

    def _accept(self, listener: socket.socket) -> None:
        tracker = self._tracker
        for _ in range(MAX_ACCEPTS):
            if tracker.must_wait(len(self._queue)):
                return self._try_later()
            try:
                accepted = listener.accept()[0]
            except (BlockingIOError, ConnectionError):
                return None
            except OSError:  # out of files or memory
                tracker.evict_oldest()
                return self._try_later()
            accepted.setblocking(False)
            if _first_bytes(accepted).startswith(_QUEUED):
                self._queue.append((accepted, self._listeners[listener]))
                if self._next_turn is None:
                    self._next_turn = self._loop.call_soon(self._take_turn, self._loop.time())
            else:
                self._admit(accepted, self._listeners[listener])
        return None

    def _take_turn(self, last_turn: float) -> None:
        now = self._loop.time()
        self._admit_from_queue(min(max((now - last_turn) / PACE, MIN_FROM_QUEUE), MAX_FROM_QUEUE))
        pause = RETRY if self._tracker.must_wait() else 0
        self._next_turn = (
            self._loop.call_later(pause, self._take_turn, now) if self._queue else None
        )

    def _admit_from_queue(self, most: float) -> None:
        for _ in range(int(most)):
            if not self._queue or self._tracker.must_wait():
                return
            self._admit(*self._queue.popleft())

    def _admit(self, accepted: socket.socket, route_groups: frozenset[str]) -> None:
        tracker = self._tracker
        if tracker.full:
            return self._turn_away(accepted)
        if tracker.at_limit:
            tracker.evict_oldest()
        connection = Connection(self._server, tracker, accepted, route_groups)
        tracker.admit(connection)
        handshake = self._loop.create_task(self._handshake(connection, accepted))
        self._handshakes[handshake] = connection
        handshake.add_done_callback(self._handshakes.pop)
        return None

    def _turn_away(self, accepted: socket.socket) -> None:
        with accepted, suppress(OSError):
            if not self._certificate:
                accepted.send(_FULL)
                accepted.recv(65536)  # closing with unread data would reset the connection

    async def _handshake(self, connection: Connection, accepted: socket.socket) -> None:
        """Complete TLS if the caller speaks it, and attach the connection's protocol."""
        context: SSLContext | None
        if self._certificate:
            context = self._certificate.context
        else:
            context = self._own.context if await speaks_tls(accepted) else None
        try:
            if context:
                await connection.start_tls(context)
            else:
                await self._loop.connect_accepted_socket(lambda: connection, accepted)
        except OSError:  # a failed handshake, which has closed the socket
            self._tracker.forget(connection)


def _first_bytes(accepted: socket.socket) -> bytes:
    try:
        return accepted.recv(32, socket.MSG_PEEK)
    except OSError:
        return b""
