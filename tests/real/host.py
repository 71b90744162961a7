"""A host of the tests' own: a network with no way out, Docker on a bridge, and a few images.

Servers listen on GATEWAY, which both hostler and its containers reach.
"""

import hashlib
import io
import subprocess
import tarfile
from collections import Counter
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from tests import own_host
from tests.services.engines import IMAGE, running_docker, running_podman
from tests.support import TOOLS, need

GATEWAY = "172.30.0.1"
JOB_IMAGE = "localhost/job:1"  # Debian with git, curl, sudo, Node and Docker, as root
BUSYBOX_IMAGE = IMAGE
SERVICE_IMAGE = "localhost/service:1"  # answers "served" at port 8080
_SERVE = "mkdir /www && echo served >/www/index.html && exec httpd -f -p 8080 -h /www"


class Host:
    def __init__(self, engine):
        self.engine = engine

    def docker(self, *words, given=None):
        """Run Docker's own command, and return what it prints."""
        command = ["docker", "--host", self.engine.host, *map(str, words)]
        return subprocess.run(command, input=given, check=True, stdout=subprocess.PIPE).stdout

    def build(self, name, dockerfile, **files):
        """Make an image once. `files` are the build's context: paths, by the name to give them."""
        if self.docker("images", "--quiet", name):
            return
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            entry = tarfile.TarInfo("Dockerfile")
            entry.size = len(dockerfile.encode())
            archive.addfile(entry, io.BytesIO(dockerfile.encode()))
            for file, path in files.items():
                archive.add(path, file)
        said = self.engine.call("POST", f"/build?{urlencode({'t': name})}", context.getvalue())
        assert "Successfully built" in said, said

    def leftovers(self):
        """The containers, networks and volumes on the engine, less the runner programs' volumes."""
        containers = [row["Names"][0] for row in self.engine.containers()]
        networks = {row["Name"] for row in self.engine.call("GET", "/networks")}
        volumes = [
            row["Name"]
            for row in self.engine.call("GET", "/volumes")["Volumes"] or ()
            if "hostler.runners" not in (row["Labels"] or {})
        ]
        return [*containers, *(networks - {"bridge", "host", "none", "podman"}), *volumes]

    def clear(self):
        if containers := self.docker("ps", "--all", "--quiet").split():
            self.docker("rm", "--force", "--volumes", *map(bytes.decode, containers))
        for kind in ("networks", "volumes"):
            self.engine.call("POST", f"/{kind}/prune")


@contextmanager
def running_host():
    """It moves this process to the new network for good."""
    need((TOOLS / "job-image.tar").exists(), "the job image of scripts/real/job-image.sh")
    own_host.move_there()
    with running_docker(bridge=GATEWAY) as engine:
        yield _with_images(engine)


@contextmanager
def podman_host():
    """Another engine, in the network of `running_host`."""
    with running_podman(subnet="172.31.0.0/24") as engine:
        yield _with_images(engine)


def _with_images(engine):
    host = Host(engine)
    host.docker("import", "--change=CMD bash", TOOLS / "job-image.tar", JOB_IMAGE)
    host.build(SERVICE_IMAGE, f"FROM {BUSYBOX_IMAGE}\nEXPOSE 8080\nCMD {_SERVE}")
    return host


@dataclass
class Mirror:
    """Serves releases, and counts their downloads by path."""

    url: str = ""
    files: dict[str, Path | bytes] = field(default_factory=dict)
    downloads: Counter = field(default_factory=Counter)

    def publish(self, path, file):
        """Serve a file at /PATH, and its digest at /PATH.sha256. Returns the digest."""
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        self.files |= {path: file, f"{path}.sha256": f"{digest}  {file.name}\n".encode()}
        return digest

    async def serve(self, request):
        if (file := self.files.get(path := request.match_info["path"])) is None:
            raise web.HTTPNotFound
        self.downloads[path] += request.method == "GET"
        return web.FileResponse(file) if isinstance(file, Path) else web.Response(body=file)


@asynccontextmanager
async def serving(handler):
    """Answer every request at GATEWAY with one handler. Yields the address."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    site = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await site.setup()
    try:
        await web.TCPSite(site, GATEWAY, 0).start()
        yield "http://{}:{}".format(*site.addresses[0])
    finally:
        await site.cleanup()
