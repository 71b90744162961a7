"""A user's host: Docker at its usual socket, Compose, and Gitea in a container on port 3000.

No registry is called. The two public images that hostler names are stood in for by Debian's root
file system, with Python, the wheels that an index would give, and the fake runner.
"""

import io
import json
import os
import re
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hostler.forges.gitea import Gitea
from hostler.testing.fakes import act_runner
from tests.services.engines import PATH, Engine, running_docker
from tests.services.gitea import RealGitea, program, running_gitea
from tests.support import ROOT, TOOLS

COMPOSE = TOOLS / "compose/bin/docker-compose"
DEBIAN = TOOLS / "debian.tar"
WHEELS = TOOLS / "wheels"
GATEWAY = "172.30.0.1"
BASE_IMAGE = re.search(r"^FROM (\S+)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1]
FAKE = """\
FROM localhost/debian:stock
COPY wheels /wheels
COPY act_runner.py /usr/lib/python3/dist-packages/
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels
RUN ln -s /usr/bin/python3 /usr/local/bin/python && printf '%s\\n' '#!/usr/bin/python3' \\
    'import sys, act_runner' 'sys.exit(act_runner.main(sys.argv))' \\
    | install /dev/stdin /usr/local/bin/act_runner
"""


@dataclass(frozen=True)
class Host:
    engine: Engine
    gitea: RealGitea
    directory: Path

    def shell(self, line, **env):
        """The output of a line typed at the top of the checkout."""
        line = line.replace("docker compose", str(COMPOSE))
        env = {"PATH": os.defpath, "HOME": self.directory, "DOCKER_BUILDKIT": "0", **env}
        done = subprocess.run(
            line,
            shell=True,
            cwd=ROOT,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout


def fake_images(engine):
    engine.call("POST", "/images/create?fromSrc=-&repo=localhost/debian:stock", DEBIAN.read_bytes())
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        entry = tarfile.TarInfo("Dockerfile")
        entry.size = len(FAKE)
        archive.addfile(entry, io.BytesIO(FAKE.encode()))
        for path in (WHEELS, Path(act_runner.__file__)):
            archive.add(path, path.name)
    output = engine.call("POST", f"/build?t={BASE_IMAGE}&t={Gitea.usual.image}", context.getvalue())
    assert "Successfully tagged" in output, output


def gitea_container(engine, directory):
    """It has a project and a network of its own, as in Gitea's manual."""
    gitea = Path(program()).resolve()
    service = {
        "image": engine.image,
        "environment": {"PATH": PATH, "HOME": directory, "USER": "root"},
        "ports": ["3000:3000"],
        "volumes": [*engine.volumes, f"{directory}:{directory}", f"{gitea}:{gitea}:ro"],
    }
    file = Path(directory, "compose.yaml")
    file.write_text(json.dumps({"name": "gitea", "services": {"server": service}}))
    return (
        COMPOSE,
        "-f",
        file,
        "run",
        "--service-ports",
        "--no-TTY",
        "--interactive=false",
        "server",
    )


@contextmanager
def users_host(directory):
    with running_docker(bridge=GATEWAY) as engine:
        Path("/run/docker.sock").symlink_to(engine.socket)
        assert Path("/var/run/docker.sock").resolve() == engine.socket.resolve()
        fake_images(engine)
        with running_gitea(port=3000, contained=lambda at: gitea_container(engine, at)) as gitea:
            yield Host(engine, gitea, directory)
