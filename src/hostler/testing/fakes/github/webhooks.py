"""The fake's webhooks. As on GitHub, each is sent once, never retried, and listed afterwards."""

import asyncio
import hmac
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode

import aiohttp
from aiohttp import web

from hostler.testing.fakes.github.gateway import PREFIX, Refusal, found
from hostler.testing.fakes.github.rest import SCOPE, Rest
from hostler.testing.fakes.github.shapes import Json, identity, stamp
from hostler.testing.fakes.github.world import Job

Receiver = Callable[[dict[str, str], bytes], int]


@dataclass
class Delivery:
    id: int
    guid: str
    at: float
    payload: Json
    status_code: int  # 0: no answer


@dataclass
class Webhook:
    id: int
    scope: str  # "app", or as in a path
    url: str
    secret: str
    receiver: Receiver | None = None  # called in place of a POST to `url`
    deliveries: list[Delivery] = field(default_factory=list)


def signed(
    payload: Json, secret: str, *, form: bool = False, guid: str = ""
) -> tuple[dict[str, str], bytes]:
    """Return the headers, in lower case, and the body of a workflow_job delivery."""
    text = json.dumps(payload, separators=(",", ":"))
    body = (urlencode({"payload": text}) if form else text).encode()
    return {
        "content-type": "application/x-www-form-urlencoded" if form else "application/json",
        "user-agent": "GitHub-Hookshot/0000000",
        "x-github-event": "workflow_job",
        "x-github-delivery": guid or str(uuid.uuid4()),
        "x-hub-signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }, body


class Webhooks:
    def __init__(self, rest: Rest) -> None:
        self.rest, self.world = rest, rest.world
        self.webhooks: list[Webhook] = []
        self.held: list[tuple[Webhook, str, Json]] = []
        self._sending: set[asyncio.Task[None]] = set()
        self.world.observers.append(self._announce)

    def add(self, scope: str, url: str, secret: str, receiver: Receiver | None = None) -> Webhook:
        self.webhooks.append(Webhook(next(self.world.ids), scope.lower(), url, secret, receiver))
        return self.webhooks[-1]

    def release(self, *order: int) -> None:
        """Send the held deliveries with these indexes, or else all of them, last first."""
        held, self.held = self.held, []
        for index in order or reversed(range(len(held))):
            self._send(*held[index])

    async def drain(self) -> None:
        await asyncio.gather(*self._sending)

    def _announce(self, action: str, job: Job) -> None:
        switches, guid = self.world.switches, str(uuid.uuid4())
        if action in switches.unsent:
            return
        owner = job.run.repo.partition("/")[0].lower()
        installed = [n for n, a in self.rest.gateway.installations.items() if a.owner == owner]
        for hook in self.webhooks:
            payload = self.rest.shapes.event(action, job)
            if hook.scope == "app" and installed:
                payload["installation"] = identity(installed[0])
            elif not self.world.covers(hook.scope, job.run.repo):
                continue
            if action in switches.dropped:
                self._record(hook, guid, payload, 0)
            elif action in switches.held:
                self.held.append((hook, guid, payload))
            else:
                for _ in range(1 + switches.doubled):
                    self._send(hook, guid, payload)

    def _send(self, hook: Webhook, guid: str, payload: Json) -> None:
        switches = self.world.switches
        secret = "not the secret" if switches.badly_signed else hook.secret
        headers, body = signed(payload, secret, form=switches.form_encoded, guid=guid)
        if hook.receiver:
            self._record(hook, guid, payload, hook.receiver(headers, body))
            return

        async def post() -> None:
            timeout = aiohttp.ClientTimeout(total=10)
            try:
                async with aiohttp.request(
                    "POST", hook.url, headers=headers, data=body, timeout=timeout
                ) as reply:
                    self._record(hook, guid, payload, reply.status)
            except (aiohttp.ClientError, TimeoutError):
                self._record(hook, guid, payload, 0)

        task = asyncio.create_task(post())
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    def _record(self, hook: Webhook, guid: str, payload: Json, status_code: int) -> None:
        number, now = next(self.world.ids), self.world.clock()
        hook.deliveries.append(Delivery(number, guid, now, payload, status_code))

    def routes(self) -> list[web.RouteDef]:
        routes = [
            web.get(f"{SCOPE}/hooks", self.list_hooks),
            web.post(f"{SCOPE}/hooks", self.create),
            web.patch(SCOPE + r"/hooks/{hook:\d+}", self.update),
            web.delete(SCOPE + r"/hooks/{hook:\d+}", self.delete),
        ]
        for hook in (f"{PREFIX}/app/hook", SCOPE + r"/hooks/{hook:\d+}"):
            routes.append(web.get(f"{hook}/deliveries", self.deliveries))
            routes.append(web.get(hook + r"/deliveries/{id:\d+}", self.delivery))
        return routes

    def _visible(self, request: web.Request) -> list[Webhook]:
        scope = request.match_info.get("scope", "app")
        if scope != "app":
            kind = "repository" if scope.startswith("repos/") else "organization"
            level = "read" if request.method == "GET" else "write"
            scope = self.rest.scope(request, f"{kind}_hooks", level)
        number = request.match_info.get("hook")
        return [h for h in self.webhooks if h.scope == scope and number in (None, str(h.id))]

    async def list_hooks(self, request: web.Request) -> web.Response:
        shape = self.rest.shapes.hook
        return self.rest.gateway.page(
            request, self._visible(request), lambda hook: shape(hook.id, hook.scope, hook.url)
        )

    async def create(self, request: web.Request) -> web.Response:
        config = (await request.json())["config"]
        if any(hook.url == config["url"] for hook in self._visible(request)):
            raise Refusal(422, "Validation Failed: Hook already exists")
        hook = self.add(request.match_info["scope"], config["url"], config.get("secret", ""))
        return web.json_response(self.rest.shapes.hook(hook.id, hook.scope, hook.url), status=201)

    async def update(self, request: web.Request) -> web.Response:
        hook = found(next(iter(self._visible(request)), None))
        config = (await request.json())["config"]
        hook.url, hook.secret = config["url"], config.get("secret", "")
        return web.json_response(self.rest.shapes.hook(hook.id, hook.scope, hook.url))

    async def delete(self, request: web.Request) -> web.Response:
        self.webhooks.remove(found(next(iter(self._visible(request)), None)))
        return web.Response(status=204)

    def _deliveries(self, request: web.Request) -> list[Delivery]:
        return found(next(iter(self._visible(request)), None)).deliveries[::-1]

    async def deliveries(self, request: web.Request) -> web.Response:
        cursor = int(request.query.get("cursor", "v1_0").removeprefix("v1_"))
        rest = [d for d in self._deliveries(request) if not cursor or d.id <= cursor]
        size = self.rest.gateway.page_size(request)
        response = web.json_response([_summary(delivery) for delivery in rest[:size]])
        if len(rest) > size:
            following = request.url.update_query(cursor=f"v1_{rest[size].id}")
            response.headers["Link"] = f'<{following}>; rel="next"'
        return response

    async def delivery(self, request: web.Request) -> web.Response:
        number = int(request.match_info["id"])
        delivery = found(next((d for d in self._deliveries(request) if d.id == number), None))
        sent = {"headers": {}, "payload": delivery.payload}
        answer = {"headers": {}, "payload": ""}
        return web.json_response(_summary(delivery) | {"request": sent, "response": answer})


def _summary(delivery: Delivery) -> Json:
    code, payload = delivery.status_code, delivery.payload
    failure = f"Invalid HTTP Response: {code}" if code else "timed out"
    return {
        "id": delivery.id,
        "guid": delivery.guid,
        "delivered_at": stamp(delivery.at),
        "redelivery": False,
        "duration": 0.1,
        "status": "OK" if 200 <= code < 300 else failure,
        "status_code": code,
        "event": "workflow_job",
        "action": payload["action"],
        "installation_id": payload.get("installation", {}).get("id"),
        "repository_id": payload["repository"]["id"],
    }
