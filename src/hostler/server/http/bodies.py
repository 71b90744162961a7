"""Reads request bodies within limits of size and time, and parses the API's as JSON."""

import asyncio
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError

from hostler.errors import Refused

MAX_BODY = 16 * 1024
BODY_TIMEOUT = 10.0


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


B = TypeVar("B", bound=Body)


async def read_up_to(request: web.Request, limit: int, within: float | None = None) -> bytes | None:
    """Return the body, or None if it is over `limit`. Raises `TimeoutError` if it is too slow."""
    if (request.content_length or 0) > limit:
        return None
    body = bytearray()
    async with asyncio.timeout(None if request.content.is_eof() else within or BODY_TIMEOUT):
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > limit:
                return None
    return bytes(body)


async def read_body(request: web.Request, kind: type[B]) -> B:
    """Read and validate a JSON body. An empty body counts as an empty object."""
    try:
        data = await read_up_to(request, MAX_BODY)
    except TimeoutError:
        raise Refused(f"the body did not arrive in {BODY_TIMEOUT:g} s") from None
    if data is None:
        raise Refused(f"the body is limited to {MAX_BODY} bytes")
    return parse_body(data or b"{}", kind)


def parse_body(data: bytes | str, kind: type[B]) -> B:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = str(first["loc"][0])[:80] if first["loc"] else "the body"
        raise Refused(f"{place}: {first['msg']}") from None
