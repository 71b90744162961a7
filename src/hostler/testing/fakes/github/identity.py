"""A just-in-time runner's config, and the service that exchanges its key for a token."""

import base64
import json
from functools import cache

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa

from hostler.testing.fakes.github.shapes import Json, Shapes
from hostler.testing.fakes.github.world import Runner, World

BROKER = "/_services/broker/"
TOKENS = "/_services/vstoken/_apis/oauth2/token"


@cache
def _key() -> rsa.RSAPrivateKey:
    """Return the one key of all runners. GitHub makes one for each, which would slow the tests."""
    return rsa.generate_private_key(65537, 2048)


@cache
def _key_file() -> Json:
    key = _key().private_numbers()
    whole = {"d": key.d, "modulus": key.public_numbers.n}
    halves = {"p": key.p, "q": key.q, "dp": key.dmp1, "dq": key.dmq1, "inverseQ": key.iqmp}
    numbers = {name: number.to_bytes(256) for name, number in whole.items()}
    numbers |= {name: number.to_bytes(128) for name, number in halves.items()}
    numbers["exponent"] = key.public_numbers.e.to_bytes(3)
    return {name: base64.b64encode(number).decode() for name, number in numbers.items()}


def jit_config(shapes: Shapes, runner: Runner, work_folder: str) -> str:
    settings = {
        "AgentId": str(runner.id),
        "AgentName": runner.name,
        "DisableUpdate": "True",
        "Ephemeral": "True",
        "PoolId": str(runner.group),
        "ServerUrl": shapes.actions + BROKER,
        "ServerUrlV2": shapes.actions + BROKER,
        "UseV2Flow": "True",
        "WorkFolder": work_folder,
        "GitHubUrl": f"{shapes.web}/{runner.scope.partition('/')[2]}",
    }
    client = {
        "clientId": runner.client,
        "authorizationUrl": shapes.actions + TOKENS,
        "requireFipsCryptography": "True",
    }
    files: dict[str, Json] = {
        ".runner": settings,
        ".credentials": {"Scheme": "OAuth", "Data": client},
        ".credentials_rsaparams": _key_file(),
    }
    return _encoded({name: _encoded(content) for name, content in files.items()})


def _encoded(value: Json) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


class TokenService:
    def __init__(self, world: World) -> None:
        self.world = world

    def routes(self) -> list[web.RouteDef]:
        return [web.post(TOKENS, self.issue)]

    async def issue(self, request: web.Request) -> web.Response:
        assertion = str((await request.post())["client_assertion"])
        claims = json.loads(jwt.api_jws.decode(assertion, _key().public_key(), ["PS256", "RS256"]))
        for runner in self.world.runners.values():
            if runner.client == claims["sub"]:
                token = {"access_token": runner.secret, "token_type": "JWT", "expires_in": 3000}
                return web.json_response(token)
        return web.json_response({"error": "invalid_client"}, status=400)
