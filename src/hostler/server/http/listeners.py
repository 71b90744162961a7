"""Binds the ports, and serves an app on them.

Binding (`bind`) is separate from serving (`serving`), so a follower's app and then the leader's can
use the same sockets. In between, callers wait in the kernel's backlog and none is refused.

With `tls_cert`, a port speaks only TLS. Without it, a port speaks TLS with hostler's own
certificate to a caller that begins a handshake, and plain HTTP to the rest, such as a proxy, a
forge's webhooks or a command on this host.
"""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from hostler.config import job_links
from hostler.config.own_certificate import OwnCertificate
from hostler.config.server import ServerConfig
from hostler.config.values import split_listen
from hostler.errors import HostlerError
from hostler.guest.protocol import PREFIX as GUEST_PREFIX
from hostler.server.auth.access import origin
from hostler.server.auth.clients import PEER_PROOF, PROXIES, peers_client
from hostler.server.http.acceptor import Acceptor
from hostler.server.http.connections import Connection, ConnectionTracker, Limits
from hostler.server.http.long_polls import LONG_POLLS, LongPolls
from hostler.server.http.tls import Certificate

BACKLOG = 16384  # after a restart every guest calls at once
HOUSEKEEPING_INTERVAL = 1.0  # seconds between looks for overdue clients and a renewed certificate

# The route groups, named by the config key that sets each one's port. Replicas may use any route.
HOOKS, GUESTS, API, PEERS = "hooks_listen", "guest_listen", "api_listen", "listen"


class PortInUse(HostlerError):
    """Another process listens on the port."""


@dataclass(frozen=True, slots=True)
class Ports:
    """The bound sockets, and what every app on them shares."""

    config: ServerConfig
    sockets: dict[socket.socket, frozenset[str]]  # with the route groups that each serves
    certificate: Certificate | None
    tracker: ConnectionTracker

    @property
    def url(self) -> str:
        """The URL of the API and the dashboard, as seen from this host."""
        return self.url_of(API)

    @property
    def port(self) -> int:
        """The port that was really bound for `listen`."""
        return self._port_of(PEERS)

    @property
    def tls(self) -> bool:
        return self.certificate is not None

    @property
    def certificate_sha256(self) -> str | None:
        """The hash of `tls_cert` at start, in hex. Replicas are served that one after a renewal."""
        return self.certificate.sha256 if self.certificate else None

    def url_of(self, group: str) -> str:
        host = split_listen(getattr(self.config, group) or self.config.listen)[0]
        return origin(host, self._port_of(group), tls=self.tls)

    def _port_of(self, group: str) -> int:
        return next(int(s.getsockname()[1]) for s, has in self.sockets.items() if group in has)


@contextmanager
def bind(config: ServerConfig, limits: Limits | None = None) -> Iterator[Ports]:
    """Bind every configured address for as long as the block runs."""
    certificate = None
    if config.tls_cert and config.tls_key:
        try:
            certificate = Certificate(config.tls_cert, config.tls_key)
        except ValueError as error:
            raise HostlerError(f"server.tls_cert: {error}") from None
    shared: dict[str, list[str]] = {}
    for key in (PEERS, HOOKS, GUESTS, API):
        own = getattr(config, key)
        # Each port 0 is a port of its own.
        place = f"{own} {key}" if own and key != PEERS and own.endswith(":0") else own
        shared.setdefault(place or config.listen, []).append(key)
    with ExitStack() as stack:
        sockets = {
            listener: frozenset(keys)
            for keys in shared.values()
            for listener in _listen(keys[0], getattr(config, keys[0]), stack)
        }
        yield Ports(config, sockets, certificate, ConnectionTracker(limits or Limits()))


def _listen(key: str, address: str, stack: ExitStack) -> list[socket.socket]:
    """Listen on each address that the host name resolves to and that this host can use."""
    host, port = split_listen(address)
    listeners: list[socket.socket] = []
    try:
        found = dict.fromkeys(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        for left, (family, _, _, _, (ip, *_)) in enumerate(found, 1 - len(found)):
            try:
                listener = socket.create_server((ip, port), family=family, backlog=BACKLOG)
            except OSError as error:
                if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT) and (listeners or left):
                    continue
                raise
            listeners.append(stack.enter_context(listener))
            if hasattr(socket, "TCP_DEFER_ACCEPT"):  # so that the first bytes are there to peek at
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
            port = listener.getsockname()[1]
    except (OSError, UnicodeError) as error:
        kind = PortInUse if getattr(error, "errno", 0) == errno.EADDRINUSE else HostlerError
        raise kind(f"server.{key}: cannot listen on {address}: {_cause(error)}") from None
    return listeners


def _cause(error: OSError | UnicodeError) -> str:
    if not isinstance(error, OSError):
        return "that is not a host's name"
    if error.errno == errno.EADDRINUSE:
        return "the port is in use; stop what holds it, or choose another"
    return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)


async def _keep_house(ports: Ports) -> None:
    """Drop overdue clients and pick up a renewed certificate, until cancelled."""
    while True:
        await asyncio.sleep(HOUSEKEEPING_INTERVAL)
        ports.tracker.drop_overdue()
        if ports.certificate:
            ports.certificate.renew()


@asynccontextmanager
async def serving(
    ports: Ports, app: web.Application, own: OwnCertificate, peer_proof: str | None = None
) -> AsyncIterator[None]:
    """Serve `app`, which must not have been served before. On exit, close its connections."""
    app[PEER_PROOF], app[PROXIES] = peer_proof, ports.config.trusted_proxies
    polls = ports.tracker.long_polls = app[LONG_POLLS] = LongPolls()
    app.middlewares.insert(0, _gate(ports.tracker))
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.25)
    await runner.setup()
    assert runner.server is not None
    try:
        with ExitStack() as stack:
            # Copies, so that two apps that overlap do not take each other's place in the loop.
            copies = {stack.enter_context(s.dup()): has for s, has in ports.sockets.items()}
            acceptor = Acceptor(copies, runner.server, ports.tracker, ports.certificate, own)
            stack.callback(asyncio.create_task(_keep_house(ports)).cancel)
            try:
                acceptor.start()
                yield
            finally:
                await acceptor.close()
    finally:
        polls.closing = True
        await runner.cleanup()
        await polls.close()


def _gate(tracker: ConnectionTracker) -> Middleware:
    """Return the middleware that tracks each request, and hides routes of other ports."""

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, Connection)
        tracker.begin(connection, request)
        try:
            if not _belongs(request, connection.route_groups):
                raise web.HTTPNotFound
            return await handler(request)
        finally:
            tracker.end(connection)

    return gate


def _belongs(request: web.Request, route_groups: frozenset[str]) -> bool:
    """Whether the request's route may be served on the port where it arrived."""
    path = request.path
    if "/.." in path:  # whoever passes it on might resolve that
        group = API
    elif path.startswith(GUEST_PREFIX):
        group = GUESTS
    else:
        group = HOOKS if path.startswith("/hooks/") else API
    if group in route_groups or path == "/healthz":
        return True
    if path.startswith(job_links.PREFIX) and "/.." not in path:  # its link is all that it takes
        return True
    return PEERS in route_groups and peers_client(request) is not None
