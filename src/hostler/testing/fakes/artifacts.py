"""The artifact service of GitHub and Forgejo, as version 2 of `@actions/artifact` calls it."""

import secrets
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import jwt
from aiohttp import web

Json = dict[str, Any]
SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService"


def runtime_token(run: object, job: object) -> str:
    """Return a job's token, from which the client reads whose artifacts it may use."""
    claims = {"scp": f"Actions.Results:{run}:{job}", "exp": 2**31 - 1}
    return jwt.encode(claims, secrets.token_bytes(32), "HS256")


@dataclass
class Blob:
    data: bytes = b""
    blocks: dict[str, bytes] = field(default_factory=dict)  # sent, and not yet committed


class Blobs:
    """Azure's block and append blobs, behind addresses that need no other credentials."""

    def __init__(self) -> None:
        self._blobs: dict[str, Blob] = {}

    def add_routes(self, app: web.Application) -> None:
        # At an IP address, Azure's client expects an account and a container in the path.
        app.router.add_put("/blobs/results/{name}", self._put)
        app.router.add_get("/blobs/results/{name}", self._get)

    def new(self) -> str:
        self._blobs[name := secrets.token_hex(16)] = Blob()
        return name

    def url(self, request: web.Request, name: str) -> str:
        return f"{request.url.origin()}/blobs/results/{name}?sig=signed"

    def read(self, name: str) -> bytes:
        return self._blobs[name].data

    async def _put(self, request: web.Request) -> web.Response:
        blob, body = self._blobs[request.match_info["name"]], await request.content.read()
        match request.query.get("comp"):
            case "block":
                blob.blocks[request.query["blockid"]] = body
            case "blocklist":
                blob.data = b"".join(blob.blocks[b.text or ""] for b in ElementTree.XML(body))
            case "appendblock":
                blob.data += body
            case None:
                blob.data = body
        return web.Response(status=201)

    async def _get(self, request: web.Request) -> web.Response:
        return web.Response(body=self.read(request.match_info["name"]))


class Artifacts:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._stored: dict[tuple[str, str], str] = {}  # each one's blob, by its run and name
        self._finished: list[Json] = []

    def add_routes(self, app: web.Application) -> None:
        app.router.add_post(f"{SERVICE}/{{method}}", self._call)

    async def _call(self, request: web.Request) -> web.Response:
        body = await request.json()
        run = body["workflow_run_backend_id"]
        match request.match_info["method"]:
            case "CreateArtifact":
                blob = self._stored[run, body["name"]] = self._blobs.new()
                reply: Json = {"ok": True, "signed_upload_url": self._blobs.url(request, blob)}
            case "FinalizeArtifact":
                number = str(len(self._finished) + 1)
                self._finished.append(body | {"database_id": number})
                reply = {"ok": True, "artifact_id": number}
            case "ListArtifacts":
                reply = {"artifacts": [a for a in self._finished if _is_asked_for(a, body)]}
            case "GetSignedArtifactURL":
                reply = {"signed_url": self._blobs.url(request, self._stored[run, body["name"]])}
            case _:
                raise web.HTTPNotFound
        return web.json_response(reply)


def _is_asked_for(artifact: Json, query: Json) -> bool:
    return (
        artifact["workflow_run_backend_id"] == query["workflow_run_backend_id"]
        and query.get("name_filter") in (None, artifact["name"])
        and query.get("id_filter") in (None, artifact["database_id"])
    )
