"""A private registry on loopback with one image: the pull side of the OCI distribution spec."""

import asyncio
import base64
import gzip
import hashlib
import json
import platform
import secrets

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.services.engines import root_file_system

MEDIA = "application/vnd.docker"
LOGIN = {"username": "ci", "password": "open-sesame"}
AUTHORIZATION = f"Basic {base64.b64encode(':'.join(LOGIN.values()).encode()).decode()}"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def described(kind, data):
    return {"mediaType": f"{MEDIA}.{kind}", "size": len(data), "digest": digest(data)}


def refusal(status, code, message, **headers):
    errors = {"errors": [{"code": code, "message": message}]}
    return web.json_response(errors, status=status, headers=headers)


class Registry:
    def __init__(self):
        self.requests = []
        self.flowing, self.asked_for_layer = asyncio.Event(), asyncio.Event()
        self.flowing.set()
        self._name = f"ci-{secrets.token_hex(4)}"
        self.move_the_tag()

    def move_the_tag(self):
        """To a new image."""
        self.requests.clear()
        self.asked_for_layer.clear()
        files = root_file_system() + secrets.token_bytes(8).hex().encode().rjust(1024, b"\0")
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {"Entrypoint": ["/bin/false"], "Cmd": ["ignored"]},
            "rootfs": {"type": "layers", "diff_ids": [digest(files)]},
        }
        self._layer, self._config = gzip.compress(files, 1), json.dumps(config).encode()
        self._manifest = {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.distribution.manifest.v2+json",
            "config": described("container.image.v1+json", self._config),
            "layers": [described("image.rootfs.diff.tar.gzip", self._layer)],
        }

    async def __aenter__(self):
        self._server = await RawTestServer(self._serve).__aenter__()
        self.host = f"127.0.0.1:{self._server.port}"
        self.image = f"{self.host}/{self._name}:1"
        self.logins = {self.host: LOGIN}
        return self

    async def __aexit__(self, *_):
        self.flowing.set()
        await self._server.close()

    async def _serve(self, request):
        name, kind, reference = [*request.path.split("/")[2:], "", ""][:3]
        self.requests.append(f"{request.method} {kind}")
        if name and name != self._name:
            return refusal(404, "MANIFEST_UNKNOWN", "manifest unknown")
        if request.headers.get("Authorization") != AUTHORIZATION:
            challenge = {"WWW-Authenticate": 'Basic realm="test"'}
            return refusal(401, "UNAUTHORIZED", "authentication required", **challenge)
        if kind == "manifests":
            body, media = json.dumps(self._manifest).encode(), self._manifest["mediaType"]
            headers = {"Content-Type": media, "Docker-Content-Digest": digest(body)}
            return web.Response(body=body, headers=headers)
        if reference == digest(self._layer):
            self.asked_for_layer.set()
            await self.flowing.wait()
            return web.Response(body=self._layer)
        return web.Response(body=self._config if kind else b"{}")
