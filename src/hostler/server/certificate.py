"""GET /api/v1/certificate: hostler's own certificate, for clients that must trust it."""

from dataclasses import asdict, dataclass

from aiohttp import web

from hostler.runtime.service import Runtime
from hostler.server.api import openapi, routing

PATH = f"{routing.PREFIX}/certificate"


@dataclass(frozen=True, slots=True)
class Certificate:
    pem: str
    pin: str  # of its key, as curl's --pinnedpubkey takes it


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def get_certificate(request: web.Request) -> web.Response:
        own = runtime.certificate
        return web.json_response(asdict(Certificate(own.pem, own.pin)))

    summary = "The certificate that hostler serves when it has no `tls_cert`."
    openapi.route(app, "GET", PATH, get_certificate, summary, reply=Certificate)
