"""GitLab's refusals, paging and rate limits, for the fake's routes."""

import base64
import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from typing import Any, Protocol, TypeVar

from aiohttp import web
from yarl import URL


class Refusal(Exception):
    """An error that becomes a JSON response. The framework's own refusals use the key `error`."""

    def __init__(self, status: int, text: str, key: str = "message", **more: str) -> None:
        self.response = web.json_response({key: text, **more}, status=status)


def not_found(what: str = "") -> Refusal:
    return Refusal(404, f"404 {what} Not Found" if what else "404 Not found")


def forbidden(why: str = "") -> Refusal:
    return Refusal(403, f"403 Forbidden - {why}" if why else "403 Forbidden")


def invalid(parameter: str) -> Refusal:
    return Refusal(400, f"{parameter} does not have a valid value", "error")


async def parameters(request: web.Request) -> dict[str, Any]:
    """Return the query and the JSON body as one mapping."""
    try:
        return {**request.query, **json.loads(await request.read() or "{}")}
    except (ValueError, TypeError):
        raise Refusal(400, "message body does not match declared format", "error") from None


def flag(value: object) -> bool:
    return str(value).lower() in ("true", "1")


class Row(Protocol):
    id: int


R = TypeVar("R", bound=Row)


def page(
    request: web.Request,
    rows: Sequence[R],
    shape: Callable[[R], object],
    external_url: str,
    *,
    count: bool = True,
    keyset: bool = False,
) -> web.Response:
    """Return one page of rows that are already in order. Links lead to `external_url`."""
    query = request.query
    size = min(int(query.get("per_page", 20)), 100)
    here = URL(external_url + request.raw_path, encoded=True)
    headers = {}
    if keyset and query.get("pagination") == "keyset":
        if "cursor" in query:
            last = int(json.loads(base64.urlsafe_b64decode(query["cursor"]))["id"])
            sign = 1 if query.get("sort") == "asc" else -1
            rows = [row for row in rows if sign * row.id > sign * last]
        if len(rows) > size:
            cursor = base64.urlsafe_b64encode(json.dumps({"id": str(rows[size - 1].id)}).encode())
            headers["Link"] = f'<{here.update_query(cursor=cursor.decode())}>; rel="next"'
        return web.json_response([shape(row) for row in rows[:size]], headers=headers)
    number = int(query.get("page", 1))
    links = {"first": 1}
    if number > 1:
        links["prev"] = number - 1
    if len(rows) > number * size:
        links["next"] = number + 1
    if count:
        links["last"] = max(1, math.ceil(len(rows) / size))
        headers = {"X-Total": str(len(rows)), "X-Total-Pages": str(links["last"])}
    headers |= {
        "X-Page": str(number),
        "X-Per-Page": str(size),
        "X-Next-Page": str(links.get("next", "")),
        "X-Prev-Page": str(links.get("prev", "")),
        "Link": ", ".join(f'<{here.update_query(page=n)}>; rel="{r}"' for r, n in links.items()),
    }
    shown = rows[(number - 1) * size : number * size]
    return web.json_response([shape(row) for row in shown], headers=headers)


@dataclass
class RateLimit:
    """A fixed window. GitLab's general limits show in headers; its limit on job lists does not."""

    requests: int
    period: float = 60.0
    clock: Callable[[], float] = time.time
    observed: int = 0
    reset: float = 0.0

    def exceeded(self) -> bool:
        if self.clock() >= self.reset:
            self.observed, self.reset = 0, self.clock() + self.period
        self.observed += 1
        return self.observed > self.requests

    def headers(self) -> dict[str, str]:
        headers = {
            "RateLimit-Name": "throttle_authenticated_api",
            "RateLimit-Limit": str(self.requests),
            "RateLimit-Observed": str(self.observed),
            "RateLimit-Remaining": str(max(0, self.requests - self.observed)),
            "RateLimit-Reset": str(math.ceil(self.reset)),
        }
        if self.observed > self.requests:
            headers["Retry-After"] = str(math.ceil(self.reset - self.clock()))
            headers["RateLimit-ResetTime"] = formatdate(self.reset, usegmt=True)
        return headers
