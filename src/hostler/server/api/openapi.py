"""Builds the API's OpenAPI document from the routes that are added through `route`."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import TypeAdapter

Json = dict[str, Any]
Shape = type | Json  # a type that pydantic understands, or a JSON Schema

PATH = "/api/v1/openapi.json"
REFUSAL: Json = {
    "type": "object",
    "required": ["error", "message"],
    "properties": {
        "error": {"type": "string", "description": "A stable word, for programs."},
        "message": {"type": "string", "description": "For people."},
    },
}

OF_EVERY_ROUTE = {401: "`unauthorized`", 403: "`forbidden`", 429: "`throttled`: try again"}

_OPERATIONS = web.AppKey("operations", list[tuple[str, str, Json]])


def route(
    app: web.Application,
    method: str,
    path: str,
    handler: Handler,
    summary: str,
    *,
    name: str = "",
    query: Mapping[str, str] | None = None,
    body: Shape | None = None,
    reply: Shape | None = None,
    status: int | None = None,
    media_type: str = "application/json",
    refusals: Mapping[int, str] | None = None,
) -> None:
    """Add a route, and describe it in the OpenAPI document.

    `name` is the operation's id, by default the handler's name. `query` and `refusals` say what
    each optional parameter and each error status means. With no `reply`, success is 204.
    """
    app.router.add_route(method, path, handler)
    status = status or (204 if reply is None else 200)
    success: Json = {"description": HTTPStatus(status).phrase}
    if reply is not None:
        success["content"] = {media_type: {"schema": reply}}
    refused = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
    names = re.findall(r"\{(\w+)", path)
    usual = OF_EVERY_ROUTE | ({404: "It names nothing that exists"} if names else {})
    usual |= {400: "`bad_request`"} if query or body else {}
    responses = {str(status): success} | {
        str(code): {"description": meaning, "content": refused}
        for code, meaning in sorted({**usual, **(refusals or {})}.items())
    }
    text = {"schema": {"type": "string"}}
    parameters = [{"name": word, "in": "path", "required": True, **text} for word in names] + [
        {"name": word, "in": "query", "description": meaning, **text}
        for word, meaning in (query or {}).items()
    ]
    operation: Json = {
        "operationId": name or handler.__name__,
        "summary": summary,
        "parameters": parameters,
        "responses": responses,
    }
    if body is not None:
        operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
    plain_path = re.sub(r"\{(\w+):[^}]*\}", r"{\1}", path)
    app.setdefault(_OPERATIONS, []).append((plain_path, method.lower(), operation))


def document(app: web.Application) -> Json:
    schemas: Json = {"Refusal": REFUSAL}

    def resolved(value: Any) -> Any:
        if isinstance(value, type):
            schema = TypeAdapter(value).json_schema(ref_template="#/components/schemas/{model}")
            schemas.update(schema.pop("$defs", {}))
            if "title" not in schema:
                return schema
            schemas[schema["title"]] = schema
            return {"$ref": f"#/components/schemas/{schema['title']}"}
        return {k: resolved(v) for k, v in value.items()} if isinstance(value, dict) else value

    paths: Json = {}
    for path, method, operation in app.get(_OPERATIONS, []):
        paths.setdefault(path, {})[method] = resolved(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "hostler", "version": version("hostler")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def serve_document(app: web.Application) -> None:
    async def get_openapi(request: web.Request) -> web.Response:
        return web.json_response(document(app))

    route(app, "GET", PATH, get_openapi, "This document.", reply={"type": "object"})
