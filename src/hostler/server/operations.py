from aiohttp import web

from hostler.runtime.service import Runtime


def add_routes(app: web.Application, runtime: Runtime) -> None:
    pass
