"""The routes that list, build and delete baked images.

Their paths have no `{pool}`, so a token that is limited to pools cannot use them.
"""

from dataclasses import asdict, dataclass

from aiohttp import web

from hostler.baking.baker import ImageStatus
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX

PATH = f"{PREFIX}/images"


@dataclass(frozen=True, slots=True)
class Images:
    images: list[ImageStatus]


def add_routes(app: web.Application, runtime: Runtime) -> None:
    baker = runtime.baker

    async def list_images(request: web.Request) -> web.Response:
        return web.json_response(asdict(Images(baker.status())))

    async def build_images(request: web.Request) -> web.Response:
        baker.ask(request.match_info["name"])
        return await list_images(request)

    async def delete_images(request: web.Request) -> web.Response:
        await baker.forget(request.match_info["name"])
        return await list_images(request)

    openapi.route(app, "GET", PATH, list_images, "Baked images, and builds.", reply=Images)
    refusals = {400: "`bad_request`", 404: "`pool_not_found`", 503: "`stopping`: try again"}
    for method, handler, summary in (
        ("POST", build_images, "Begin to bake the images of the pool with this name."),
        ("DELETE", delete_images, "Stop using that pool's baked images, and delete them."),
    ):
        path = f"{PATH}/{{name}}"
        openapi.route(app, method, path, handler, summary, reply=Images, refusals=refusals)
