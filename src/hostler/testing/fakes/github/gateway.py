"""The middleware of the fake's REST API: credentials, permissions, rate limits and ETags."""

import hashlib
import json
import re
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypeVar

import jwt
from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.testing.fakes.github.world import World

T = TypeVar("T")

PREFIX = "/api/v3"
EVERY_PERMISSION = {
    "actions": "write",
    "administration": "write",
    "contents": "read",
    "metadata": "read",
    "organization_hooks": "read",
    "organization_self_hosted_runners": "write",
    "repository_hooks": "read",
}


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.message, self.headers = status, message, headers or {}

    def response(self) -> web.Response:
        body = {
            "message": self.message,
            "documentation_url": "https://docs.github.com/rest",
            "status": str(self.status),
        }
        return web.json_response(body, status=self.status, headers=self.headers)


def found(thing: T | None) -> T:
    if thing is None:
        raise Refusal(404, "Not Found")
    return thing


@dataclass
class Account:
    """A user or an App's installation. Each has rate limits of its own."""

    owner: str = ""  # for an installation, all that it can see
    permissions: dict[str, str] = field(default_factory=EVERY_PERMISSION.copy)
    used: int = 0
    registrations: int = 0
    reset_at: float = 0.0
    points: deque[float] = field(default_factory=deque)


@dataclass(frozen=True)
class Exchange:
    """One request and its response, as recorded in `Gateway.log`."""

    at: float
    method: str
    path: str  # without /api/v3
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    status: int
    reply: bytes


class Gateway:
    def __init__(self, world: World) -> None:
        self.world = world
        self.user = Account()
        self.token = f"ghp_{secrets.token_hex(18)}"
        self.tokens: dict[str, tuple[Account, float]] = {self.token: (self.user, inf)}
        self.app_keys: dict[str, str] = {}  # public, by App id
        self.installations: dict[int, Account] = {}
        self.log: list[Exchange] = []

    def install(self, owner: str) -> int:
        number = next(self.world.ids)
        self.installations[number] = Account(owner.lower())
        return number

    def issue(self, account: Account) -> tuple[str, float]:
        token = f"ghs_{secrets.token_hex(120)}"
        self.tokens[token] = account, self.world.clock() + self.world.switches.token_life
        return token, self.tokens[token][1]

    def account(self, request: web.Request) -> Account:
        account, expires_at = self.tokens.get(bearer(request), (self.user, -inf))
        if self.world.clock() >= expires_at:
            raise Refusal(401, "Bad credentials")
        return account

    def require(self, request: web.Request, owner: str, permission: str, level: str) -> None:
        account = self.account(request)
        if account.owner not in ("", owner.lower()):
            raise Refusal(404, "Not Found")
        if account.permissions.get(permission) not in (level, "write"):
            who = "integration" if account.owner else "personal access token"
            accepted = {"X-Accepted-GitHub-Permissions": f"{permission}={level}"}
            raise Refusal(403, f"Resource not accessible by {who}", accepted)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith(f"{PREFIX}/"):
            return await handler(request)
        self.world.tick()
        body, path = await request.read(), request.path.removeprefix(PREFIX)
        headers: dict[str, str] = {}
        try:
            response = await self._admit(request, path, handler, headers)
        except Refusal as refusal:
            response = refusal.response()
        except web.HTTPNotFound:
            response = Refusal(404, "Not Found").response()
        response.headers.update(headers)
        reply = response.body if isinstance(response.body, bytes) else b""
        asked = request.method, path, dict(request.query), dict(request.headers), body
        self.log.append(Exchange(self.world.clock(), *asked, response.status, reply))
        return response

    async def _admit(
        self, request: web.Request, path: str, handler: Handler, headers: dict[str, str]
    ) -> web.Response:
        if self.world.switches.use("server_errors"):
            return web.Response(status=502, text="<html>Bad gateway</html>")
        if "User-Agent" not in request.headers:
            raise Refusal(403, "Please make sure your request has a User-Agent header")
        account = None
        if path.startswith("/app/") or path.endswith("/installation"):
            self._verify_app(request)
        elif path != "/actions/runner-registration":
            account = self.account(request)
        if account and path.endswith("/registration-token"):
            self._charge_registration(account, headers)
            account = None
        try:
            if account:
                self._charge(account, request)
            if match := re.match(r"/repos/([^/]+/[^/]+)", path):
                await self._enter_repo(request, match[1].lower(), path[match.end() :])
            response = await handler(request)
            assert isinstance(response, web.Response)
            if request.method == "GET" and isinstance(response.body, bytes):
                digest = hashlib.sha256(bearer(request).encode() + response.body).hexdigest()
                headers["ETag"] = f'W/"{digest}"'
                if request.headers.get("If-None-Match") == headers["ETag"]:
                    if account:
                        account.used -= 1
                    return web.Response(status=304)
            return response
        finally:
            if account and (limit := self.world.switches.rate_limit) is not None:
                headers["X-RateLimit-Limit"] = str(limit)
                headers["X-RateLimit-Used"] = str(account.used)
                headers["X-RateLimit-Remaining"] = str(max(0, limit - account.used))
                headers["X-RateLimit-Reset"] = str(int(account.reset_at))
                headers["X-RateLimit-Resource"] = "core"

    async def _enter_repo(self, request: web.Request, repo: str, rest: str) -> None:
        world = self.world
        while repo in world.switches.silent_repos:
            await world.wait_for_change(0.05)
        if status := world.switches.failing_repos.get(repo):
            raise Refusal(status, "Server Error" if status >= 500 else "Repository access blocked")
        if repo in world.former_names and repo not in world.repos:
            path = f"{PREFIX}/repositories/{world.former_names[repo]}{rest}"
            location = {"Location": str(request.url.with_path(path).with_query(request.query))}
            raise Refusal(301 if request.method == "GET" else 307, "Moved Permanently", location)

    def _charge(self, account: Account, request: web.Request) -> None:
        now, switches = self.world.clock(), self.world.switches
        if now >= account.reset_at:
            account.used, account.reset_at = 0, int(now) + 3600
        if switches.rate_limit is not None and account.used >= switches.rate_limit:
            raise Refusal(switches.limit_status, "API rate limit exceeded")
        while account.points and account.points[0] <= now - 60:
            account.points.popleft()
        account.points.extend([now] * (1 if request.method == "GET" else 5))
        if len(account.points) > switches.points_per_minute:
            wait = {"Retry-After": str(switches.retry_after)} if switches.retry_after else {}
            raise Refusal(switches.limit_status, "You have exceeded a secondary rate limit.", wait)
        account.used += 1

    def _charge_registration(self, account: Account, headers: dict[str, str]) -> None:
        switches = self.world.switches
        if switches.rate_limit is None:
            return
        account.registrations += 1
        left = switches.registration_limit - account.registrations
        headers["X-RateLimit-Limit"] = str(switches.registration_limit)
        headers["X-RateLimit-Remaining"] = str(max(0, left))
        headers["X-RateLimit-Reset"] = str(int(self.world.clock()) + 3600)
        headers["X-RateLimit-Resource"] = "actions_runner_registration"
        if left < 0:
            raise Refusal(switches.limit_status, "API rate limit exceeded")

    def _verify_app(self, request: web.Request) -> None:
        token, now = bearer(request), self.world.clock()
        try:
            issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
            key = self.app_keys.get(str(issuer))
            if key is None:
                raise Refusal(404, "Integration not found")
            claims = json.loads(jwt.api_jws.decode(token, key, algorithms=["RS256"]))
        except jwt.PyJWTError:
            raise Refusal(401, "A JSON web token could not be decoded") from None
        if not claims["iat"] <= now < claims["exp"] <= now + 600:
            raise Refusal(401, "'Expiration time' claim ('exp') must be in the near future")

    def page(
        self, request: web.Request, items: Sequence[T], shape: Callable[[T], Any], key: str = ""
    ) -> web.Response:
        size, number = self.page_size(request), int(request.query.get("page", 1))
        part = [shape(item) for item in items[(number - 1) * size : number * size]]
        response = web.json_response({"total_count": len(items), key: part} if key else part)
        if number * size < len(items):
            response.headers["Link"] = f'<{request.url.update_query(page=number + 1)}>; rel="next"'
        return response

    def page_size(self, request: web.Request) -> int:
        return min(int(request.query.get("per_page", 30)), self.world.switches.page_size)


def bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").partition(" ")[2]
