"""Repositories that a fake serves over HTTP, so that real runners can clone them."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

BRANCH = "refs/heads/main"
_REPO = r"/{repo:.+?}{suffix:(\.git)?}"


class Repositories:
    """Git repositories that anyone may read. No file is made until the first commit."""

    def __init__(self) -> None:
        self._scratch: TemporaryDirectory[str] | None = None
        self._paths: dict[str, Path] = {}

    def add_routes(self, app: web.Application) -> None:
        app.router.add_get(f"{_REPO}/info/refs", self._advertise)
        app.router.add_post(f"{_REPO}/git-upload-pack", self._upload)
        app.on_cleanup.append(self._remove)

    def commit(self, repo: str, files: Mapping[str, str | bytes]) -> str:
        """Add these files to the branch `main` of OWNER/NAME, and return the commit's id."""
        self._scratch = self._scratch or TemporaryDirectory(prefix="hostler-git-")
        path = self._paths.setdefault(repo, Path(self._scratch.name, str(len(self._paths))))
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        _git(path, "init", "--initial-branch=main")
        _git(path, "add", "--all")
        _git(
            path, "-c", "user.name=CI", "-c", "user.email=ci@example.invalid", "commit", "-m", "CI"
        )
        return self.head(repo)

    def head(self, repo: str) -> str:
        """Return the id of the repository's last commit, or "" if it has none."""
        path = self._paths.get(repo)
        return _git(path, "rev-parse", "HEAD").decode().strip() if path else ""

    async def _advertise(self, request: web.Request) -> web.Response:
        refs = await self._upload_pack(request, "--advertise-refs")
        return web.Response(
            body=b"001e# service=git-upload-pack\n0000" + refs,
            content_type="application/x-git-upload-pack-advertisement",
        )

    async def _upload(self, request: web.Request) -> web.Response:
        pack = await self._upload_pack(request)
        return web.Response(body=pack, content_type="application/x-git-upload-pack-result")

    async def _upload_pack(self, request: web.Request, *flags: str) -> bytes:
        if (path := self._paths.get(request.match_info["repo"])) is None:
            raise web.HTTPNotFound
        words = ("-c", "uploadpack.allowAnySHA1InWant=true", "upload-pack", "--stateless-rpc")
        return await asyncio.to_thread(_git, path, *words, *flags, ".", given=await request.read())

    async def _remove(self, _: web.Application) -> None:
        if self._scratch:
            self._scratch.cleanup()


def _git(path: Path, *words: str, given: bytes = b"") -> bytes:
    env = {"PATH": os.environ["PATH"]}  # none of the user's own settings
    return subprocess.run(
        ["git", *words], cwd=path, env=env, input=given, capture_output=True, check=True
    ).stdout
