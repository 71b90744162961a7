"""The Actions service's routes for scale sets, as the client in actions/scaleset uses them."""

import codecs
import json
import secrets
import time
import uuid
from collections.abc import Awaitable, Callable

import jwt
from aiohttp import web

from hostler.testing.fakes.github.gateway import PREFIX, Refusal, bearer
from hostler.testing.fakes.github.identity import jit_config
from hostler.testing.fakes.github.rest import Rest, valid_name
from hostler.testing.fakes.github.scale_sets import ScaleSet, ScaleSets, Session
from hostler.testing.fakes.github.shapes import Json, stamp
from hostler.testing.fakes.github.world import Runner

TENANT = "/_services/pipelines/tenant"
VERSION = "6.0-preview"

Call = Callable[[web.Request], Awaitable[Json | int]]  # a body with 200, or a bare status


class Fault(Exception):
    def __init__(self, status: int, kind: str, message: str = "") -> None:
        self.status = status
        name = f"GitHub.Actions.Runtime.WebApi.{kind}Exception, GitHub.Actions.Runtime.WebApi"
        self.body = {"typeName": name, "message": message or kind}


def counted(values: list[Json] | list[int]) -> Json:
    return {"count": len(values), "value": values}


class Service:
    def __init__(self, rest: Rest, sets: ScaleSets) -> None:
        self.rest, self.sets, self.world = rest, sets, rest.world
        self.admins: dict[str, tuple[str, float]] = {}  # each token's scope and expiry
        self.log: list[tuple[str, int]] = []  # the name of each call, and its status

    def routes(self) -> list[web.RouteDef]:
        sets = f"{TENANT}/_apis/runtime/runnerscalesets"
        agents = f"{TENANT}/_apis/distributedtask/pools/0/agents"
        one, queue = sets + r"/{set:\d+}", r"/_queues/{set:\d+}/messages"
        calls: list[tuple[str, str, Call]] = [
            ("GET", f"{TENANT}/_apis/runtime/runnergroups/", self.groups),
            ("GET", sets, self.find),
            ("POST", sets, self.create),
            ("GET", one, self.read),
            ("PATCH", one, self.update),
            ("DELETE", one, self.delete),
            ("POST", f"{one}/sessions", self.open_session),
            ("PATCH", one + "/sessions/{id}", self.refresh_session),
            ("DELETE", one + "/sessions/{id}", self.close_session),
            ("POST", f"{one}/acquirejobs", self.acquire),
            ("POST", f"{one}/generatejitconfig", self.generate),
            ("GET", agents, self.find_agent),
            ("GET", agents + r"/{id:\d+}", self.agent),
            ("DELETE", agents + r"/{id:\d+}", self.delete_agent),
            ("GET", queue, self.poll),
            ("DELETE", queue + r"/{id:\d+}", self.acknowledge),
        ]
        routes = [web.route(method, path, self._serve(call)) for method, path, call in calls]
        return [*routes, web.post(f"{PREFIX}/actions/runner-registration", self.connect)]

    def _serve(self, call: Call) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def serve(request: web.Request) -> web.Response:
            try:
                if request.path.startswith(TENANT) and request.query.get("api-version") != VERSION:
                    raise Fault(400, "VssVersionNotSpecified")
                if self.world.switches.use("server_errors"):
                    raise Fault(503, "ServiceUnavailable")
                answer = await call(request)
                status, body = (answer, None) if isinstance(answer, int) else (200, answer)
            except Fault as fault:
                status, body = fault.status, fault.body
            self.log.append((call.__name__, status))
            if body is None:
                return web.Response(status=status)
            data = codecs.BOM_UTF8 * self.world.switches.bom + json.dumps(body).encode()
            return web.Response(status=status, body=data, content_type="application/json")

        return serve

    async def connect(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        scope, asked = self.rest.registration_tokens.get(token), await request.json()
        if scheme != "RemoteAuth" or scope is None:
            raise Refusal(401, "Bad credentials")
        page = f"{self.rest.shapes.web}/{scope.removeprefix('orgs/').removeprefix('repos/')}"
        if asked.get("url", "").lower() != page or asked.get("runner_event") != "register":
            raise Refusal(404, "Not Found")
        expires_at = int(self.world.clock() + self.world.switches.token_life)
        admin = jwt.encode({"exp": expires_at}, secrets.token_hex(), "HS256")
        self.admins[admin] = scope, expires_at
        return web.json_response({"url": f"{self.rest.shapes.actions}{TENANT}/", "token": admin})

    def _scope(self, request: web.Request) -> str:
        scope, expires_at = self.admins.get(bearer(request), ("", 0.0))
        if self.world.clock() >= expires_at:
            raise Fault(401, "InvalidToken")
        return scope

    # Sets.

    def _set(self, request: web.Request, scope: str | None) -> ScaleSet:
        scale_set = self.sets.sets.get(int(request.match_info["set"]))
        if scale_set is None or scope not in (None, scale_set.scope):
            raise Fault(404, "RunnerScaleSetNotFound")
        return scale_set

    def _named(self, scope: str, group: int, name: str) -> list[ScaleSet]:
        wanted = scope, group, name.lower()
        return [s for s in self.sets.sets.values() if (s.scope, s.group, s.name.lower()) == wanted]

    def _shape(self, scale_set: ScaleSet) -> Json:
        return {
            "id": scale_set.id,
            "name": scale_set.name,
            "runnerGroupId": scale_set.group,
            "runnerGroupName": self.world.groups[scale_set.group].name,
            "labels": [{"type": "System", "name": label} for label in scale_set.labels],
            "runnerSetting": scale_set.setting,
            "createdOn": stamp(1.6e9),
            "statistics": self.sets.statistics(scale_set),
        }

    async def groups(self, request: web.Request) -> Json:
        self._scope(request)
        name = request.query["groupName"].lower()
        groups = [g for g in self.world.groups.values() if g.name.lower() == name]
        return counted([{"id": g.id, "name": g.name, "isDefaultGroup": g.id == 1} for g in groups])

    async def find(self, request: web.Request) -> Json:
        scope, query = self._scope(request), request.query
        sets = [each for each in self.sets.sets.values() if each.scope == scope]
        if "name" in query:
            sets = self._named(scope, int(query["runnerGroupId"]), query["name"])
        return counted([self._shape(each) for each in sets])

    async def create(self, request: web.Request) -> Json:
        scope, asked = self._scope(request), await request.json()
        if self._named(scope, asked["runnerGroupId"], asked["name"]):
            raise Fault(400, "RunnerScaleSetExists")
        scale_set = ScaleSet(next(self.world.ids), scope, asked["name"], asked["runnerGroupId"])
        labels = tuple(label["name"] for label in asked.get("labels", ()))
        custom = labels and self.world.switches.custom_labels
        scale_set.labels = labels if custom else (scale_set.name,)
        scale_set.setting = asked.get("RunnerSetting", {})
        self.sets.sets[scale_set.id] = scale_set
        self.sets.route()
        return self._shape(scale_set)

    async def read(self, request: web.Request) -> Json:
        return self._shape(self._set(request, self._scope(request)))

    async def update(self, request: web.Request) -> Json:
        """Change a set's name and group. Labels are ignored, as on GitHub."""
        scale_set, asked = self._set(request, self._scope(request)), await request.json()
        name, group = asked.get("name", scale_set.name), asked.get("runnerGroupId", scale_set.group)
        if set(self._named(scale_set.scope, group, name)) - {scale_set}:
            raise Fault(400, "RunnerScaleSetExists")
        scale_set.name, scale_set.group = name, group
        for runner in self.world.runners.values():
            if runner.scale_set == scale_set.id:
                runner.group = group
        return self._shape(scale_set)

    async def delete(self, request: web.Request) -> int:
        self.sets.delete(self._set(request, self._scope(request)))
        return 204

    # Sessions and messages.

    def _grant(self, scale_set: ScaleSet, session: Session) -> Json:
        session.token = secrets.token_hex()
        session.expires_at = self.world.clock() + self.world.switches.queue_token_life
        path = f"/_queues/{scale_set.id}/messages?sessionId={session.id}"
        queue = self.rest.shapes.actions + path
        return {
            "sessionId": session.id,
            "ownerName": session.owner,
            "runnerScaleSet": self._shape(scale_set),
            "messageQueueUrl": "" if self.world.switches.use("sessions_without_queue") else queue,
            "messageQueueAccessToken": session.token,
            "statistics": self.sets.statistics(scale_set),
        }

    async def open_session(self, request: web.Request) -> Json:
        scale_set, asked = self._set(request, self._scope(request)), await request.json()
        old, now = scale_set.session, self.world.clock()
        if old and now - old.heard_at < self.world.switches.session_lapse:
            held = f"The runner scale set already has an active session for owner {old.owner}."
            raise Fault(409, "RunnerScaleSetSessionConflict", held)
        scale_set.session = Session(str(uuid.uuid4()), asked["ownerName"], now)
        return self._grant(scale_set, scale_set.session)

    def _session(self, request: web.Request) -> tuple[ScaleSet, Session]:
        scale_set = self._set(request, self._scope(request))
        if scale_set.session is None or scale_set.session.id != request.match_info["id"]:
            raise Fault(404, "RunnerScaleSetSessionNotFound")
        return scale_set, scale_set.session

    async def refresh_session(self, request: web.Request) -> Json:
        return self._grant(*self._session(request))

    async def close_session(self, request: web.Request) -> int:
        scale_set, _ = self._session(request)
        if self.world.switches.sessions_deletable:
            scale_set.session = None
        return 204

    def _queue(self, request: web.Request) -> ScaleSet:
        scale_set = self._set(request, None)
        session, now = scale_set.session, self.world.clock()
        if session is None or bearer(request) != session.token or now >= session.expires_at:
            raise Fault(401, "InvalidToken")
        if not request.path.startswith(TENANT) and request.query.get("sessionId") != session.id:
            raise Fault(400, "RunnerScaleSetSessionNotFound")
        session.heard_at = now
        return scale_set

    async def poll(self, request: web.Request) -> Json | int:
        if f"api-version={VERSION}" not in request.headers.get("Accept", ""):
            raise Fault(400, "VssVersionNotSpecified")
        self._queue(request).capacity = int(request.headers["X-ScaleSetMaxCapacity"])
        if self.world.switches.use("empty_messages"):
            return 200
        began = time.monotonic()
        while (message := self.sets.message(self._queue(request))) is None:
            if time.monotonic() - began >= self.world.switches.long_poll:
                return 202
            await self.world.wait_for_change(0.05)
        return message

    async def acknowledge(self, request: web.Request) -> int:
        scale_set = self._queue(request)
        pending = scale_set.unacknowledged
        if pending and pending[0] == int(request.match_info["id"]):
            scale_set.unacknowledged = None
        return 204

    async def acquire(self, request: web.Request) -> Json:
        return counted(self.sets.acquire(self._queue(request), await request.json()))

    # Runners.

    async def generate(self, request: web.Request) -> Json:
        scale_set = self._set(request, self._scope(request))
        asked = await request.json()
        name = asked["name"]
        if not valid_name(name):
            raise Fault(400, "Argument", "The runner's name is not valid.")
        if self.world.runners_in(scale_set.scope, name):
            raise Fault(409, "AgentExists", f"A runner with the name {name} already exists.")
        runner = self.world.register(
            scale_set.scope, name, scale_set.labels, scale_set.group, scale_set.id
        )
        if self.world.switches.use("lose_registration_replies") and request.transport:
            request.transport.abort()
        config = jit_config(self.rest.shapes, runner, asked["workFolder"])
        return {"runner": _reference(runner), "encodedJITConfig": config}

    def _agent(self, request: web.Request) -> Runner:
        scope, runner = self._scope(request), self.world.runners.get(int(request.match_info["id"]))
        if runner is None or runner.scope != scope:
            raise Fault(404, "AgentNotFound")
        return runner

    async def find_agent(self, request: web.Request) -> Json:
        runners = self.world.runners_in(self._scope(request), request.query["agentName"])
        return counted([_reference(runner) for runner in runners])

    async def agent(self, request: web.Request) -> Json:
        return _reference(self._agent(request))

    async def delete_agent(self, request: web.Request) -> int:
        runner = self._agent(request)
        if self.world.looks_busy(runner):
            # Clients have met both statuses.
            raise Fault(self.world.random.choice((400, 409)), "JobStillRunning")
        self.world.remove(runner)
        return 204


def _reference(runner: Runner) -> Json:
    return {"id": runner.id, "name": runner.name, "runnerScaleSetId": runner.scale_set}
