"""Builds the web application, and serves it for as long as the runtime runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from hostler.config import Config
from hostler.config.own_certificate import OwnCertificate
from hostler.runtime.lease_service import LeaseService
from hostler.runtime.reloading import Reloader
from hostler.runtime.service import Runtime
from hostler.server import (
    cache_link,
    cache_processes,
    certificate,
    dashboard,
    guests,
    job_page,
    metrics,
    webhooks,
)
from hostler.server.api import (
    caches,
    images,
    job_list,
    lease_list,
    leases,
    logs,
    openapi,
    operations,
    reload,
    report,
    routing,
    shell,
    status,
    trials,
    why,
)
from hostler.server.auth.access import origin
from hostler.server.auth.clients import peer_proof
from hostler.server.http.listeners import Ports, bind, serving
from hostler.store.election import Election


@dataclass(frozen=True, slots=True)
class Server:
    """A running hostler."""

    runtime: Runtime
    lease_service: LeaseService
    url: str  # as seen from this host, with the port that was really bound
    app: web.Application


def build(
    runtime: Runtime, lease_service: LeaseService, reloader: Reloader | None = None
) -> web.Application:
    """Return the application with every route."""

    async def healthz(request: web.Request) -> web.Response:
        if runtime.stalled:
            return web.Response(status=503, text="the state cannot be written\n")
        return web.Response(text="ok\n")

    app = web.Application(middlewares=[routing.guard(runtime)])
    app.router.add_get("/healthz", healthz)
    for routes in (metrics, webhooks, why, status, operations, logs, dashboard, certificate):
        routes.add_routes(app, runtime)
    openapi.serve_document(app)
    job_page.add_routes(app, runtime)
    shell.add_routes(app, runtime)
    reload.add_routes(app, reloader, partial(routing.grant_of, runtime))
    job_list.add_routes(app, runtime)
    lease_list.add_routes(app, runtime)
    report.add_routes(app, runtime)
    images.add_routes(app, runtime)
    caches.add_routes(app, runtime)
    cache_link.add_routes(app, runtime.caches)
    trials.add_routes(app, runtime.trials)
    leases.add_routes(app, lease_service)
    guests.add_routes(app, runtime.hub, lambda: bool(runtime.leadership.doubt))
    return app


@asynccontextmanager
async def serve(
    config: Config,
    ports: Ports | None = None,
    won: Election | None = None,
    reloader: Reloader | None = None,
) -> AsyncIterator[Server]:
    """Run all of hostler: take the state's lock, bind the ports, then start the control loop.

    A replica passes in the `ports` that it has bound and the election that it has `won`.
    """
    async with Runtime.open(config, won) as runtime:
        lease_service = LeaseService(runtime)
        app, election = build(runtime, lease_service, reloader), runtime.store.election
        with nullcontext(ports) if ports else bind(config.server) as bound:
            proof = peer_proof(runtime.store.secret) if election else None
            async with serving(bound, app, runtime.certificate, proof):
                if election:
                    _advertise(election, bound, runtime.certificate)
                with lease_service.open():
                    async with runtime.running(), cache_processes.running(runtime):
                        yield Server(runtime, lease_service, bound.url, app)


def _advertise(election: Election, ports: Ports, own: OwnCertificate) -> None:
    """Publish the address and certificate at which followers can reach this leader."""
    host = ports.config.host
    if host in ("0.0.0.0", "::"):
        host = election.database.own_host() or host
    url = ports.config.peer_url or origin(host, ports.port, tls=True)
    election.advertise(url, ports.certificate_sha256 or own.sha256)
