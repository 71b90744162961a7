"""The ordinary workflow, for the forges that run Actions, and the repository that it runs in."""

import json
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.real.host import BUSYBOX_IMAGE, JOB_IMAGE, SERVICE_IMAGE
from tests.support import TOOLS, need

_INPUTS = {
    "checkout": {"token": {"default": "${{ github.token }}"}},
    "cache": {"verb": {}, "key": {}, "path": {}},
    "artifact": {"verb": {}, "key": {}, "path": {}},
}


def actions():
    """The files of each action's repository, by its name. `scripts/real/actions.sh` makes them."""
    need((TOOLS / "actions/stamp").exists(), "the bundle of scripts/real/actions.sh")
    runs = {"using": "node20", "main": "index.js"}
    return {
        f"actions/{name}": {
            "action.yml": json.dumps(
                {"name": name, "description": name, "inputs": inputs, "runs": runs}
            ),
            "index.js": (TOOLS / f"actions/{name}.js").read_bytes(),
        }
        for name, inputs in _INPUTS.items()
    }


@cache
def project():
    """The repository's files: a package to install, and an image to build."""
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: CI\nDescription: hi\n"
    with TemporaryDirectory() as scratch:
        for name, text in {"DEBIAN/control": control, "usr/share/greeting": "hello\n"}.items():
            (file := Path(scratch, "package", name)).parent.mkdir(parents=True)
            file.write_text(text)
        subprocess.run(["dpkg-deb", "-b", "package"], cwd=scratch, check=True, capture_output=True)
        package = Path(scratch, "package.deb").read_bytes()
    return {"greeting.deb": package, "Dockerfile": f"FROM {BUSYBOX_IMAGE}\nRUN echo built >/built"}


def use(action, **inputs):
    return {"uses": f"actions/{action}@main", **({"with": inputs} if inputs else {})}


def ordinary_jobs(label, service_at):
    """By id. Only `image` needs an engine of the job's own."""
    fetch = f"curl -fsS --retry 10 --retry-all-errors --retry-delay 1 http://{service_at}:8080/"
    jobs = {
        "build": {
            "steps": [
                use("checkout"),
                {"run": "sudo apt-get install -y ./greeting.deb && grep hello /usr/share/greeting"},
                {"run": 'mkdir deps && echo kept >deps/file && echo "workspace: $PWD" | tee out'},
                use("cache", verb="save", key="deps", path="deps"),
                {"run": "rm -r deps"},
                use("cache", verb="restore", key="deps", path="deps"),
                {"run": "grep kept deps/file"},
                use("artifact", verb="upload", key="out", path="out"),
            ]
        },
        "second": {
            "needs": ["build"],
            "steps": [
                use("artifact", verb="download", key="out"),
                {"run": 'grep -Fx "workspace: $PWD" out'},
            ],
        },
        "service": {
            "services": {"web": {"image": SERVICE_IMAGE, "ports": ["8080:8080"]}},
            "steps": [{"run": f"{fetch} | grep served"}],
        },
        "container": {
            "container": {"image": JOB_IMAGE, "env": {"CHOSEN": "yes"}},
            "steps": [use("checkout"), {"run": 'test -f Dockerfile && test "$CHOSEN" = yes'}],
        },
        "busybox": {
            "container": {"image": BUSYBOX_IMAGE},
            "steps": [{"run": "test ! -e /etc/debian_version && busybox true", "shell": "sh"}],
        },
        "image": {
            "steps": [
                use("checkout"),
                {"run": "docker build -t made . && docker run --rm made cat /built | grep built"},
            ]
        },
    }
    return {name: {"runs-on": label, **job} for name, job in jobs.items()}
