"""The lease routes. A dropped connection never ends a lease; a time to live that runs out does."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from hostler.core.shapes import MAX_LABEL
from hostler.errors import Refused
from hostler.leasing.values import (
    DEFAULT_TTL,
    MAX_HOLD,
    MAX_TIME,
    MIN_TTL,
    Capacity,
    Lease,
    checked_key,
)
from hostler.providers.port import ConnectInfo
from hostler.runtime.lease_service import LeaseService
from hostler.server.api import commands, openapi
from hostler.server.api.routing import PREFIX
from hostler.server.http.bodies import Body, read_body

POOL = f"{PREFIX}/pools/{{pool:[^/]+}}"
LEASE = f"{POOL}/leases/{{key:[^/]+}}"
REFUSALS = {
    400: "`bad_request`",
    404: "`pool_not_found`, `lease_not_found` or `machine_not_found`",
    409: "`no_capacity`, `acquire_timeout`, `lease_conflict` or `lease_suspended`",
    410: "`machine_lost`",
    502: "`unavailable`: the provider or the machine failed",
    503: "`stopping`: try again",
}

Ttl = Annotated[float, Field(ge=MIN_TTL, le=MAX_TIME, description="Seconds to live.")]
Timeout = Annotated[float, Field(ge=0, le=MAX_TIME, description="Seconds to wait for a slot.")]
Shape = Annotated[str, Field(max_length=MAX_LABEL, description="Such as linux/cpu=8/ram=32.")]


class Reservation(Body):
    ttl: Ttl = DEFAULT_TTL
    shape: Shape = ""


class Replacement(Body):
    timeout: Timeout | None = None


class Acquisition(Reservation, Replacement):
    pass


class Health(Body):
    healthy: bool


def add_routes(app: web.Application, lease_service: LeaseService) -> None:
    def add(
        name: str,
        method: str,
        path: str,
        call: Callable[..., Awaitable[Any]],
        summary: str,
        body: type[Body] | None = None,
        reply: type | None = None,
    ) -> None:
        """`call` is given the names in the path, then the body's fields by name."""

        async def handle(request: web.Request) -> web.Response:
            given = dict(await read_body(request, body)) if body else {}
            result = await call(*_names(request), **given)
            return web.json_response(asdict(result)) if reply else web.Response(status=204)

        openapi.route(
            app, method, path, handle, summary, name=name, body=body, reply=reply, refusals=REFUSALS
        )

    async def get_lease(request: web.Request) -> web.Response:
        pool, key = _names(request)
        return web.json_response(asdict(await lease_service.read(pool, key, _wait(request))))

    for verb, call, summary, body, reply in (
        ("reserve", lease_service.reserve, "Hold a place, and start nothing.", Reservation, Lease),
        ("unreserve", lease_service.unreserve, "Give up a reservation.", None, None),
        ("acquire", lease_service.acquire, "Begin to wait for a slot.", Acquisition, Lease),
        (
            "replace",
            lease_service.replace,
            "Give up the slot, and wait for another.",
            Replacement,
            Lease,
        ),
        ("renew", lease_service.renew, "Start its time to live afresh.", None, None),
        ("suspend", lease_service.suspend, "Park the slot.", None, Lease),
        ("resume", lease_service.resume, "Begin to wake the slot.", None, Lease),
        ("connect", lease_service.connect_info, "How to reach its machine.", None, ConnectInfo),
    ):
        add(verb, "POST", f"{LEASE}/{verb}", call, summary, body, reply)
    add("release", "DELETE", LEASE, lease_service.release, "Give up whatever the key has.")
    add(
        "capacity",
        "GET",
        f"{POOL}/capacity",
        lease_service.capacity,
        "The pool's slots.",
        None,
        Capacity,
    )
    health = f"{POOL}/machines/{{machine:[^/]+}}/health"
    add(
        "report_health", "POST", health, lease_service.report_health, "Report on a machine.", Health
    )
    wait = f"Seconds, at most {MAX_HOLD:g}, to hold the answer while it waits or resumes."
    openapi.route(
        app, "GET", LEASE, get_lease, "What the key holds.",
        query={"wait": wait}, reply=Lease, refusals=REFUSALS,
    )  # fmt: skip
    summary = "Run a command in the slot, over a WebSocket."
    openapi.route(
        app,
        "GET",
        f"{LEASE}/run",
        commands.handler(lease_service),
        summary,
        status=101,
        refusals=REFUSALS,
    )


def _names(request: web.Request) -> list[str]:
    found = request.match_info.items()
    return [checked_key(value) if name == "key" else value for name, value in found]


def _wait(request: web.Request) -> float:
    try:
        if 0 <= (wait := float(request.query.get("wait", "0"))) <= MAX_HOLD:
            return wait
    except ValueError:
        pass
    raise Refused(f"wait must be a number of seconds from 0 to {MAX_HOLD:g}")
