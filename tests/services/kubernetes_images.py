"""The images on the tests' node, made from Debian's packages, since no registry is called."""

import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

from hostler.providers.kubernetes import sidecar
from hostler.testing.fakes import act_runner
from tests.services.engines import root_file_system
from tests.support import ROOT, TOOLS, need

PAUSE = "localhost/pause:1"
JOBS = "localhost/jobs:1"  # Debian with curl and the fake runner, and with no Docker client
HOSTLER = "localhost/hostler"  # with the tag of the chart's appVersion
RUNNER = "/usr/local/bin/act_runner"
BUSYBOX = "/usr/local/share/busybox.tar"  # in JOBS, for `docker import`
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_RUNNER = "#!/usr/bin/python3\nimport sys, act_runner\nsys.exit(act_runner.main(sys.argv))\n"
# What docker:dind's entrypoint does for the command `dockerd`, by docker-library/docker's source.
_DIND_ENTRYPOINT = """\
#!/bin/sh
set -eu
[ "$1" = dockerd ] || exec "$@"
if [ "$(id -u)" != 0 ]; then echo "not root, and there is no rootlesskit" >&2; exit 1; fi
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir -p /sys/fs/cgroup/init
  xargs -n 1 </sys/fs/cgroup/cgroup.procs >/sys/fs/cgroup/init/cgroup.procs || true
  for each in $(cat /sys/fs/cgroup/cgroup.controllers); do
    echo "+$each" >/sys/fs/cgroup/cgroup.subtree_control
  done
fi
exec docker-init -- "$@"
"""


def write(directory):
    """Write a directory, of which a tar file is what `docker save` would give."""
    debian, dind = TOOLS / "debian.tar", TOOLS / "dind.tar"
    need(debian.exists(), "Debian's root file system (scripts/services/debian.sh)")
    need(dind.exists(), "Docker's packages (scripts/services/dind.sh)")
    busybox = root_file_system()
    runner = {
        RUNNER: _RUNNER.encode(),
        "/usr/lib/python3/dist-packages/act_runner.py": Path(act_runner.__file__).read_bytes(),
        BUSYBOX: busybox,
    }
    links = {f"/usr/sbin/ip{v}tables": "xtables-nft-multi" for v in ("", "6")}
    links["/usr/local/libexec/docker/cli-plugins"] = "/usr/libexec/docker/cli-plugins"
    links["/var/run"] = "/run"
    entrypoint = _layer({"/usr/local/bin/dockerd-entrypoint.sh": _DIND_ENTRYPOINT.encode()}, links)
    directory.mkdir()
    images = [
        _image(directory, PAUSE, [busybox], Entrypoint=["/bin/sleep", "2147483647"]),
        _image(directory, JOBS, [debian, _layer(runner)]),
        _image(directory, sidecar.IMAGE, [busybox, dind, entrypoint]),
        # As deploy/Dockerfile describes it. Another test builds that file.
        _image(
            directory,
            f"{HOSTLER}:0.1.0",
            [debian, _installed(directory.with_name("installed"))],
            Entrypoint=["python3", "-m", "hostler"],
            Env=[f"PATH={PATH}", "PYTHONPATH=/opt/hostler", "STATE_DIRECTORY=/var/lib/hostler"],
            User="8470:8470",
            WorkingDir="/var/lib/hostler",
        ),
    ]
    (directory / "manifest.json").write_text(json.dumps(images))


def _installed(directory):
    wheels = TOOLS / "wheels"
    need((wheels / "ready").exists(), "the wheels (scripts/services/wheels.sh)")
    install = [sys.executable, "-m", "pip", "--isolated", "install", "--quiet", "--no-compile"]
    install += ["--no-build-isolation", "--no-index", "--find-links", wheels, "--target", directory]
    subprocess.run([*install, f"{ROOT}[kubernetes,postgresql]"], check=True)
    layer = directory.with_suffix(".tar")
    with tarfile.open(layer, "w") as archive:
        archive.add(directory, "opt/hostler")
    return layer


def _layer(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name[1:])
            entry.mode, entry.size = 0o755, len(data)
            archive.addfile(entry, io.BytesIO(data))
        for name, target in dict(links).items():
            entry = tarfile.TarInfo(name[1:])
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def _store(directory, content):
    """Put bytes or a link to a file there, and return its name, which is its digest."""
    data = content if isinstance(content, bytes) else content.read_bytes()
    file = directory / hashlib.sha256(data).hexdigest()
    if not file.exists():
        file.write_bytes(data) if data is content else file.symlink_to(content)
    return file.name


def _image(directory, name, layers, **settings):
    digests = [_store(directory, layer) for layer in layers]
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": [f"PATH={PATH}"], **settings},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{each}" for each in digests]},
    }
    stored = _store(directory, json.dumps(config).encode())
    return {"Config": stored, "RepoTags": [name], "Layers": digests}
