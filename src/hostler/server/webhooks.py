"""Receives webhooks at POST /hooks/{forge}.

The forge's adapter parses each delivery, after verifying its signature with
`forges/webhook_verification.py`. The response is sent only once the jobs in it are committed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from operator import attrgetter

from aiohttp import web

from hostler.core.events import JobsHinted
from hostler.errors import BadPayload, BadSignature, StateError, Throttled
from hostler.forges.port import AnyForge
from hostler.runtime.logs.logger import describe
from hostler.runtime.service import Runtime
from hostler.server.http.bodies import read_up_to
from hostler.util.rate_limits import RateLimiter

MAX_BODY = 1024 * 1024  # a job's delivery is 5 to 30 kB
DELIVERIES_PER_SECOND = 2000  # for each forge; only verified ones count against it
COMMIT_TIMEOUT = 4.0  # Gitea gives up after 5 s

STATUS = {
    "accepted": 202,
    "ignored": 202,
    "malformed": 400,
    "bad_signature": 401,
    "too_slow": 408,
    "too_large": 413,
    "throttled": 429,
    "failed": 500,
    "unavailable": 503,
}


def add_routes(app: web.Application, runtime: Runtime) -> None:
    limiters: dict[str, RateLimiter] = defaultdict(RateLimiter)

    async def deliver(request: web.Request) -> web.Response:
        name = request.match_info["forge"]
        if name not in runtime.setup.forges:
            return web.Response(status=404, text="no such forge\n")
        outcome, cause = await _receive(request, runtime, name, limiters[name])
        runtime.instruments.webhooks.labels(name, outcome).inc()
        if outcome in ("malformed", "bad_signature", "too_large"):
            # Never resolved: anyone can send these, and must not be able to fill the log.
            message = f"forges.{name}: a webhook was refused: {cause}"
            runtime.logger.warn_once((name, "hook", outcome), "webhook.refused", message)
        return web.Response(status=STATUS[outcome], text=f"{outcome.replace('_', ' ')}\n")

    app.router.add_post("/hooks/{forge}", deliver)


async def _receive(
    request: web.Request, runtime: Runtime, name: str, limiter: RateLimiter
) -> tuple[str, str]:
    """Read, verify and commit one delivery. Return its outcome, and the cause of a refusal."""
    forges = runtime.setup.forges
    try:
        body = await read_up_to(request, MAX_BODY)
    except TimeoutError:
        return "too_slow", ""
    except (ConnectionError, web.RequestPayloadError):
        return "malformed", "its body was cut short or badly encoded"
    if body is None:
        return "too_large", f"it is larger than {MAX_BODY} bytes"
    try:
        notifications = _verify_and_parse(
            forges, name, {k.lower(): v for k, v in request.headers.items()}, body
        )
        limiter.spend(DELIVERIES_PER_SECOND)
    except Throttled:
        return "throttled", ""
    except BadSignature as error:
        return "bad_signature", str(error)
    except BadPayload as error:
        return "malformed", str(error)
    except Exception as error:
        message = f"forges.{name}: webhook raised {describe(error)}"
        runtime.logger.warn_once((name, "hook", type(error)), "adapter.bug", message, error)
        return "failed", ""
    if not notifications:
        return "ignored", ""
    if runtime.stalled:
        return "unavailable", ""
    try:
        async with asyncio.timeout(COMMIT_TIMEOUT):
            for notification in notifications:
                await runtime.submit(notification)
    except (TimeoutError, StateError):
        return "unavailable", ""
    return "accepted", ""


def _verify_and_parse(
    forges: Mapping[str, AnyForge], name: str, headers: Mapping[str, str], body: bytes
) -> list[JobsHinted]:
    """Have the adapter verify and parse a delivery. Return an event for each forge concerned."""
    named = forges[name]
    if (jobs := named.webhook(headers, body)) is not None:
        return [JobsHinted(name, tuple(jobs))]
    # A GitHub App has one webhook for all its scopes, and each scope is a forge of its own.
    sender = attrgetter("config.kind", "config.url", "config.webhook_secret")
    return [
        JobsHinted(other, tuple(jobs))
        for other, forge in forges.items()
        if forge is not named
        and sender(forge) == sender(named)
        and (jobs := forge.webhook(headers, body)) is not None
    ]
