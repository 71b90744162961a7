from aiohttp import web

from hostler.runtime.service import Runtime
from hostler.server import openapi


def add_routes(app: web.Application, runtime: Runtime) -> None:
    openapi.serve_document(app)
