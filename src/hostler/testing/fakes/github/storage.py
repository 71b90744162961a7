"""What a running job sends and fetches: its log, its actions and its caches."""

import io
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import web

from hostler.testing.fakes.artifacts import Artifacts, Blobs
from hostler.testing.fakes.git import Repositories
from hostler.testing.fakes.github.gateway import bearer
from hostler.testing.fakes.github.job_requests import CACHE_SERVICE
from hostler.testing.fakes.github.shapes import Json
from hostler.testing.fakes.github.world import World

RECEIVER = "/twirp/results.services.receiver.Receiver"
STEP_UPDATES = "/twirp/github.actions.results.api.v1.WorkflowStepUpdateService/WorkflowStepsUpdate"
CACHES = f"{CACHE_SERVICE}_apis/artifactcache"


@dataclass
class Cache:
    key: str
    version: str  # a digest of its paths
    pieces: dict[int, bytes] = field(default_factory=dict)  # by offset
    committed: bool = False


class Storage:
    def __init__(self, world: World) -> None:
        self.world = world
        self.git = Repositories()
        self._blobs = Blobs()
        self._logs: dict[tuple[str, str], str] = {}  # each one's blob, by its job and step
        self._archives: dict[str, bytes] = {}  # by repository
        self._caches: list[Cache] = []

    def add_routes(self, app: web.Application) -> None:
        app.add_routes(
            [
                web.post(RECEIVER + "/{method}", self._receive),
                web.post(STEP_UPDATES, self._update_steps),
                web.post("/actions/build/{run}/jobs/{job}/runnerresolve/actions", self._resolve),
                web.get("/_codeload/{repo:.+}", self._archive),
                web.get(f"{CACHES}/cache", self._find_cache),
                web.post(f"{CACHES}/caches", self._reserve_cache),
                web.route("*", CACHES + r"/caches/{id:\d+}", self._cache),
            ]
        )
        for part in (self._blobs, Artifacts(self._blobs), self.git):
            part.add_routes(app)

    def push(self, repo: str, files: Mapping[str, str | bytes]) -> None:
        """Make a repository of these files, which a job can clone or use as an action."""
        self.world.add_repo(repo)
        self.world.heads[repo] = self.git.commit(repo, files)
        self.world.branches.setdefault((repo, "main"), []).append(self.world.heads[repo])
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for name, content in files.items():
                data = content.encode() if isinstance(content, str) else content
                entry = tarfile.TarInfo(f"{repo.replace('/', '-')}/{name}")
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        self._archives[repo] = packed.getvalue()

    # Logs. A step's is sent when the step ends, and the whole job's once more after the last.

    async def _receive(self, request: web.Request) -> web.Response:
        job, said = self.world.by_token[bearer(request)], await request.json()
        log, method = (job.guid, said.get("step_backend_id", "")), request.match_info["method"]
        if method.endswith("LogsSignedBlobURL"):
            if log not in self._logs:
                self._logs[log] = self._blobs.new()
            url = self._blobs.url(request, self._logs[log])
            return web.json_response(
                {"logs_url": url, "blob_storage_type": "BLOB_STORAGE_TYPE_AZURE"}
            )
        if method == "CreateStepLogsMetadata":
            job.log += self._blobs.read(self._logs[log]).decode("utf-8-sig", "replace")
        return web.json_response({"ok": True})

    async def _update_steps(self, _: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    # Actions.

    async def _resolve(self, request: web.Request) -> web.Response:
        found: Json = {}
        for asked in (await request.json())["actions"]:
            name, version = asked["action"], asked["version"]
            found[f"{name}@{version}"] = {
                "name": name,
                "resolved_name": name,
                "resolved_sha": self.world.heads[name],
                "version": version,
                "tar_url": f"{request.url.origin()}/_codeload/{name}",
            }
        return web.json_response({"actions": found})

    async def _archive(self, request: web.Request) -> web.Response:
        return web.Response(body=self._archives[request.match_info["repo"]])

    # Caches, in the first version of their protocol, which is Enterprise Server's.

    async def _find_cache(self, request: web.Request) -> web.Response:
        version = request.query["version"]
        for key in request.query["keys"].split(","):
            for number, cache in enumerate(self._caches, 1):
                if cache.committed and cache.version == version and cache.key.startswith(key):
                    url = f"{request.url.origin()}{CACHES}/caches/{number}"
                    return web.json_response({"cacheKey": cache.key, "archiveLocation": url})
        return web.Response(status=204)

    async def _reserve_cache(self, request: web.Request) -> web.Response:
        asked = await request.json()
        self._caches.append(Cache(asked["key"], asked["version"]))
        return web.json_response({"cacheId": len(self._caches)}, status=201)

    async def _cache(self, request: web.Request) -> web.Response:
        cache = self._caches[int(request.match_info["id"]) - 1]
        if request.method == "PATCH":
            offset = request.headers["Content-Range"].removeprefix("bytes ").partition("-")[0]
            cache.pieces[int(offset)] = await request.content.read()
        elif request.method == "POST":
            cache.committed = True
        else:
            return web.Response(body=b"".join(piece for _, piece in sorted(cache.pieces.items())))
        return web.Response(status=204)
