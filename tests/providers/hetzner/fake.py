"""Hetzner Cloud's API, from its OpenAPI document and the error table of its reference.

Its habits: a new server is "off" for a moment before it starts, a create can fail after its 201,
a server with an action running is locked, and every request draws on the hour's allowance.
Time passes only in `step`, and while a caller waits for an action by its id.
"""

import base64
import hashlib
import itertools
import re
from collections import defaultdict

from aiohttp import web
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from tests.providers.hetzner import shapes

TOKEN, READ_ONLY_TOKEN = "a-token-that-may-write", "a-token-that-may-read"
STATUSES = {
    "unauthorized": 401,
    "token_readonly": 401,
    "forbidden": 403,
    "maintenance": 403,
    "resource_limit_exceeded": 403,
    "not_found": 404,
    "uniqueness_error": 409,
    "conflict": 409,
    "resource_unavailable": 412,
    "invalid_input": 422,
    "placement_error": 422,
    "private_net_only_server": 422,
    "locked": 423,
    "protected": 423,
    "rate_limit_exceeded": 429,
    "server_error": 500,
    "unavailable": 503,
    "timeout": 504,
}
LABEL = r"[a-zA-Z0-9]([\w.-]{0,61}[a-zA-Z0-9])?"
AFTER = {"initializing": "off", "off": "starting", "starting": "running"}


class Refusal(Exception):
    def __init__(self, code, message="it is refused", details=None):
        self.body = {"error": {"code": code, "message": message, "details": details}}
        self.status = STATUSES[code]


def invalid(field):
    fields = [{"name": field, "messages": ["is invalid"]}]
    return Refusal("invalid_input", f"invalid input in field '{field}'", {"fields": fields})


class Project:
    def __init__(self):
        self.things = shapes.catalog() | {"servers": [], "actions": []}
        self.servers = self.things["servers"]
        self.bodies = {}  # of the creates that made a server, by its name
        self.rebuilds = {}  # the bodies of those, by the name that the server had then
        self.rebuilt_while = []  # the status of each then
        self.requests = []
        self.remaining = 3600
        self.server_limit = 10_000
        self.sold_out = set()  # of (server type, location)
        self.refusals = defaultdict(list)  # by method: the codes of the next answers
        self.loses_replies = self.frozen = False
        self.failing = {}  # by an action's command: the code that it ends with
        self._afterwards = {}  # by action: what its end changes
        self._ids = itertools.count(1001)
        self.app = web.Application(middlewares=[self._gate])
        self.app.add_routes(
            [
                web.post("/v1/servers", self._create),
                web.post("/v1/{kind:firewalls|ssh_keys}", self._add),
                web.delete(r"/v1/{kind:firewalls|ssh_keys}/{id:\d+}", self._remove),
                web.delete(r"/v1/servers/{id:\d+}", self._delete),
                web.put(r"/v1/servers/{id:\d+}", self._update),
                web.post(r"/v1/servers/{id:\d+}/actions/{command}", self._act),
                web.delete(r"/v1/images/{id:\d+}", self._delete_image),
                web.get("/v1/actions", self._actions),
                web.get(r"/v1/servers/{id:\d+}/actions", self._server_actions),
                web.get("/v1/{kind}", self._list),
                web.get(r"/v1/{kind}/{id:\d+}", self._get),
            ]
        )

    def server(self, name):
        return next(server for server in self.servers if server["name"] == name)

    def step(self):
        """Each new server gets one state further."""
        for server in list(self.servers):
            if not (running := self._running(server)):
                continue
            action = running[0]
            if code := self.failing.get(action["command"]):
                for each in running:
                    each |= {"status": "error", "error": {"code": code, "message": "it went wrong"}}
                if action["command"] == "create_server":
                    self.servers.remove(server)
                elif action["command"] == "rebuild_server":
                    server["status"] = "off"
                continue
            if then := self._afterwards.pop(action["id"], None):
                then()
                action["status"] = "success"
                continue
            server["status"] = AFTER[server["status"]]
            if server["status"] != "starting":
                action["status"] = "success"

    def settle(self):
        for _ in AFTER:
            self.step()

    def _actions_of(self, server):
        return [a for a in self.things["actions"] if a["resources"][0]["id"] == server["id"]]

    def _running(self, server):
        return [action for action in self._actions_of(server) if action["status"] == "running"]

    def _begin(self, command, server):
        self.things["actions"].append(action := shapes.action(next(self._ids), command, server))
        return action

    @web.middleware
    async def _gate(self, request, handler):
        self.requests.append(f"{request.method} {request.path.removeprefix('/v1')}")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            if not self.remaining:
                raise Refusal("rate_limit_exceeded", "limit of 3600 requests per hour reached")
            self.remaining -= 1
            if token not in (TOKEN, READ_ONLY_TOKEN):
                raise Refusal("unauthorized", "unable to authenticate")
            if token == READ_ONLY_TOKEN and request.method != "GET":
                raise Refusal("token_readonly", "the token is read-only")
            if self.refusals[request.method]:
                raise Refusal(self.refusals[request.method].pop(0))
            status, body = await handler(request)
        except Refusal as refusal:
            status, body = refusal.status, refusal.body
        if status == 201 and self.loses_replies:
            request.transport.abort()
        limits = {"Limit": 3600, "Remaining": self.remaining, "Reset": 4_000_000_000}
        headers = {f"RateLimit-{key}": str(value) for key, value in limits.items()}
        if status == 204:
            return web.Response(status=status, headers=headers)
        return web.json_response(body, status=status, headers=headers)

    def _find(self, kind, wanted, field=None, **traits):
        for item in self.things[kind]:
            if (
                str(wanted) in (str(item["id"]), item.get("name"))
                and traits.items() <= item.items()
            ):
                return item
        raise invalid(field) if field else Refusal("not_found", f"no such item in {kind}")

    async def _get(self, request):
        kind = request.match_info["kind"]
        if kind == "actions" and not self.frozen:
            self.step()
        return 200, {kind[:-1]: self._find(kind, request.match_info["id"])}

    async def _list(self, request):
        kind, query = request.match_info["kind"], request.query
        items = self.things[kind]
        for term in filter(None, query.get("label_selector", "").split(",")):
            key, value = re.split("==?", term)
            items = [item for item in items if item["labels"].get(key) == value]
        if "name" in query:
            items = [item for item in items if item["name"] == query["name"]]
        if kind == "images" and query.get("include_deprecated") != "true":
            items = [item for item in items if not item["deprecated"]]
        return 200, _page(kind, items, query)

    async def _actions(self, request):
        if not (ids := request.query.getall("id", [])):
            raise invalid("id")
        return 200, {"actions": [a for a in self.things["actions"] if str(a["id"]) in ids]}

    async def _server_actions(self, request):
        server = self._find("servers", request.match_info["id"])
        return 200, _page("actions", self._actions_of(server), request.query)

    async def _delete(self, request):
        server = self._find("servers", request.match_info["id"])
        if server["protection"]["delete"]:
            raise Refusal("protected", "server is delete protected")
        if self._running(server):
            raise Refusal("locked", "server is locked")
        self.servers.remove(server)
        return 200, {"action": self._begin("delete_server", server)}

    async def _update(self, request):
        server, body = self._find("servers", request.match_info["id"]), await request.json()
        _check_form({"server_type": "", "image": "", "name": server["name"]} | body)
        if any(each["name"] == body.get("name") for each in self.servers if each is not server):
            raise Refusal("uniqueness_error", "server name is already used")
        server |= {key: body[key] for key in ("name", "labels") if key in body}
        return 200, {"server": server}

    async def _act(self, request):
        server, body = self._find("servers", request.match_info["id"]), await request.json()
        if self._running(server):
            raise Refusal("locked", "server is locked")
        return 201, getattr(self, f"_{request.match_info['command']}")(server, body)

    def _poweron(self, server, body):
        return {"action": self._begin("start_server", server)}

    def _poweroff(self, server, body):
        action = self._begin("stop_server", server)
        self._afterwards[action["id"]] = lambda: server.update(status="off")
        return {"action": action}

    def _rebuild(self, server, body):
        """The document does not say that a server comes on again, so one that was off stays off."""
        if server["protection"]["rebuild"]:
            raise Refusal("protected", "server is rebuild protected")
        _check_form({"name": server["name"], "server_type": ""} | body)
        architecture = server["server_type"]["architecture"]
        image = self._find("images", body["image"], "image", architecture=architecture)
        self.rebuilds[server["name"]] = body
        self.rebuilt_while.append(server["status"])
        action, after = self._begin("rebuild_server", server), {"status": server["status"]}
        server["status"] = "rebuilding"
        self._afterwards[action["id"]] = lambda: server.update(after, image=image)
        return {"action": action, "root_password": None}

    def _create_image(self, server, body):
        _check_form({"name": server["name"], "server_type": "", "image": ""} | body)
        if body.get("type", "snapshot") != "snapshot":
            raise invalid("type")
        kind = server["server_type"]
        keys = {"architecture": kind["architecture"], "disk_size": kind["disk"]}
        keys |= {key: body[key] for key in ("description", "labels") if key in body}
        self.things["images"].append(image := shapes.image(next(self._ids), **keys))
        image["status"], action = "creating", self._begin("create_image", server)
        self._afterwards[action["id"]] = lambda: image.update(status="available")
        return {"action": action, "image": image}

    async def _delete_image(self, request):
        image = self._find("images", request.match_info["id"])
        if image["type"] != "snapshot":
            raise Refusal("forbidden", "only snapshots and backups can be deleted")
        self.things["images"].remove(image)
        return 204, None

    async def _remove(self, request):
        kind = request.match_info["kind"]
        self.things[kind].remove(self._find(kind, request.match_info["id"]))
        return 204, None

    async def _add(self, request):
        kind, body = request.match_info["kind"], await request.json()
        if not 0 < len(body.get("name", "")) <= 128:
            raise invalid("name")
        if any(item["name"] == body["name"] for item in self.things[kind]):
            raise Refusal("uniqueness_error", "name is already used")
        item = {"id": next(self._ids), "created": shapes.THEN, "labels": {}, **body}
        if kind == "firewalls":
            item |= {"rules": [shapes.rule(**each) for each in body.get("rules", ())]}
            item |= {"applied_to": []}
        else:
            item["fingerprint"] = _fingerprint(body.get("public_key", ""))
        self.things[kind].append(item)
        return 201, {kind[:-1]: item}

    async def _create(self, request):
        body = await request.json()
        _check_form(body)
        kind = self._find("server_types", body["server_type"], "server_type")
        image = self._find("images", body["image"], "image", architecture=kind["architecture"])
        place = self._find("locations", body.get("location", "fsn1"), "location")
        for key in ("ssh_keys", "networks"):
            for each in body.get(key, ()):
                self._find(key, each, key)
        for each in body.get("firewalls", ()):
            self._find("firewalls", each["firewall"], "firewalls")
        if body.get("firewalls") and not any(body.get("public_net", {"usual": True}).values()):
            raise Refusal("private_net_only_server", "the server has no public interface")
        if place["name"] not in (offer["name"] for offer in kind["locations"]):
            raise Refusal("invalid_input", "unsupported location for server type")
        if any(server["name"] == body["name"] for server in self.servers):
            raise Refusal("uniqueness_error", "server name is already used")
        if len(self.servers) >= self.server_limit:
            limits = {"limits": [{"name": "primary_ip_limit"}]}
            raise Refusal("resource_limit_exceeded", "limit exceeded", limits)
        if (kind["name"], place["name"]) in self.sold_out:
            raise Refusal("resource_unavailable", "error during placement")
        self.servers.append(server := shapes.server(next(self._ids), body, kind, image, place))
        self.bodies[body["name"]] = body
        return 201, {
            "server": server,
            "action": self._begin("create_server", server),
            "next_actions": [self._begin("start_server", server)],
            "root_password": None if body.get("ssh_keys") else "the-root-password",
        }


def _check_form(body):
    for field in ("name", "server_type", "image"):
        if not isinstance(body.get(field), str):
            raise invalid(field)
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", body["name"]):
        raise invalid("name")
    if len(body.get("user_data", "").encode()) > 32 * 1024:
        raise invalid("user_data")
    for key, value in body.get("labels", {}).items():
        if not re.fullmatch(rf"([a-z0-9.-]+/)?{LABEL}=({LABEL})?", f"{key}={value}"):
            raise invalid("labels")


def _fingerprint(public_key):
    try:
        load_ssh_public_key(public_key.encode())
    except ValueError:
        raise invalid("public_key") from None
    return hashlib.md5(base64.b64decode(public_key.split()[1])).digest().hex(":")


def _page(key, items, query):
    page, size = int(query.get("page", 1)), min(int(query.get("per_page", 25)), 50)
    last = max(1, -(-len(items) // size))
    pagination = {
        "page": page,
        "per_page": size,
        "previous_page": page - 1 or None,
        "next_page": page + 1 if page < last else None,
        "last_page": last,
        "total_entries": len(items),
    }
    return {key: items[(page - 1) * size : page * size], "meta": {"pagination": pagination}}
