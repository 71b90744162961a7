"""Private Docker and Podman engines, with no bridge, so that the host's network stays as it is.

with running_docker() as engine:      # or the fixtures at the end
    providers = {"box": engine.provider_config()}
"""

import http.client
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests import own_host
from tests.support import ROOT, kernel_refuses, need

IMAGE = "localhost/hostler-test:1"
PATH = "/bin:/usr/local/bin:/usr/bin"
NO_NETWORK = "--bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false"


@dataclass(frozen=True)
class Engine:
    kind: str  # "docker" or "podman"
    socket: Path
    image: str = IMAGE  # busybox; with `volumes`, also the host's curl, git, bash and our Python

    @property
    def host(self):
        return f"unix://{self.socket}"

    @property
    def volumes(self):
        wanted = {Path(p).resolve() for p in ("/usr", sys.base_prefix, sys.prefix, ROOT)}
        outermost = sorted(p for p in wanted if not wanted.intersection(p.parents))
        return [f"{path}:{path}:ro" for path in outermost]

    def provider_config(self, *volumes, **keys):
        """A [providers.NAME] table whose machines reach the host's loopback. It never pulls."""
        return {
            "kind": "docker",
            "host": self.host,
            "image": self.image,
            "pull": "never",
            "network": "host",
            "volumes": [*self.volumes, *volumes],
            "env": {"PATH": PATH},
            **keys,
        }

    def call(self, method, path, body=None):
        """One blocking request, made without our adapter. Returns the reply, parsed if JSON."""
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(120)
            connection.sock.connect(str(self.socket))
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
        if reply.status >= 400:
            raise RuntimeError(f"{method} {path}: {reply.status} {text}")
        with suppress(ValueError):
            return json.loads(text)
        return text

    def containers(self):
        return self.call("GET", "/containers/json?all=1")


def root_file_system():
    """Busybox, and links that find the host's libraries once /usr is bound."""
    busybox = shutil.which("busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"bin/{name}": "busybox" for name in applets if name != "busybox"}
    links |= {"lib": "usr/lib", "lib64": "usr/lib64"}
    files = {
        "bin/busybox": Path(busybox).read_bytes(),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\nrunner:x:1000:1000::/tmp:/bin/sh\n",
        "etc/group": b"root:x:0:\nrunner:x:1000:\n",
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in ("bin", "etc", "root", "run", "tmp", "usr", "var", "var/tmp", *files, *links):
            entry = tarfile.TarInfo(name)
            entry.mode = 0o1777 if name.endswith("tmp") else 0o755
            if name in files:
                entry.size = len(files[name])
            elif name in links:
                entry.type, entry.linkname = tarfile.SYMTYPE, links[name]
            else:
                entry.type = tarfile.DIRTYPE
            archive.addfile(entry, io.BytesIO(files.get(name, b"")))
    return buffer.getvalue()


@contextmanager
def running_docker(bridge=None, flags=""):
    """With a `bridge` address it has Docker's usual network, for a story on its `own_host`."""
    with _scratch("dockerd", "containerd") as (home, stack):
        network = NO_NETWORK
        if bridge is not None:
            own_host.enter()
            own_host.keep_in_memory(home / "data")  # a disk takes minutes to clear of built images
            network = f"--bip={bridge}/24"
        (home / "containerd.toml").write_text(
            f'version = 2\nroot = "{home}/data/ctd-root"\nstate = "{home}/ctd-state"\n'
            'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
            f'[grpc]\naddress = "{home}/ctd.sock"\n'
        )
        version = subprocess.check_output(["dockerd", "--version"], text=True)
        writes_a_key = int(re.search(r"\d+", version)[0]) < 23
        settings = {"deprecated-key-path": f"{home}/key.json"} if writes_a_key else {}
        (home / "daemon.json").write_text(json.dumps(settings))
        containerd = _spawn(stack, home, f"containerd -c {home}/containerd.toml")
        _wait(containerd, home, (home / "ctd.sock").stat)
        engine = Engine("docker", home / "docker.sock")
        dockerd = _spawn(
            stack,
            home,
            f"dockerd --config-file {home}/daemon.json -H {engine.host}"
            f" --containerd {home}/ctd.sock --data-root {home}/data --exec-root {home}/exec"
            f" --pidfile {home}/docker.pid --cgroup-parent /{home.name} {network} {flags}",
        )
        yield _prepare(stack, engine, dockerd)


@contextmanager
def running_podman(subnet=None):
    """With a `subnet` it has a bridge, for a story on its `own_host`."""
    with _scratch("podman", "runc", "catatonit") as (home, stack):
        if subnet:
            own_host.keep_in_memory(Path("/var/lib/cni"))  # the addresses that are given out
            own_host.keep_in_memory(home / "data")
        # Without its plugins, no test can make a bridge on the real host.
        plugins = "" if subnet else f'network_backend = "cni"\ncni_plugin_dirs = ["{home}"]\n'
        (home / "containers.conf").write_text(
            f'[containers]\nnetns = "{"bridge" if subnet else "none"}"\n'
            'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
            f'[network]\n{plugins}network_config_dir = "{home}/net"\n'
            f'default_subnet = "{subnet or "10.88.0.0/16"}"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        )
        (home / "registries.conf").write_text(
            '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'
        )
        engine = Engine("podman", home / "podman.sock")
        podman = _spawn(
            stack,
            home,
            f"podman --root {home}/data --runroot {home}/run --tmpdir {home}/tmp"
            f" system service --time 0 {engine.host}",
            CONTAINERS_CONF=f"{home}/containers.conf",
            CONTAINERS_REGISTRIES_CONF=f"{home}/registries.conf",
        )
        yield _prepare(stack, engine, podman)


@contextmanager
def _scratch(*programs):
    for program in (*programs, "busybox"):
        need(shutil.which(program), program)
    if os.geteuid() != 0:
        kernel_refuses("a container engine to anyone but root")
    # In /tmp, since a socket's path may have only about 100 bytes.
    home = Path(tempfile.mkdtemp(prefix="hostler-eng-", dir="/tmp"))
    with ExitStack() as stack:
        stack.callback(_clear, home)
        yield home, stack


def _spawn(stack, home, command, **env):
    with (home / "log").open("ab") as log:
        process = subprocess.Popen(
            command.split(),
            cwd=home,  # Podman leaves files where it runs
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={"PATH": os.environ["PATH"], "HOME": str(home), **env},
        )
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


def _wait(process, home, probe):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError):
            return probe()
        time.sleep(0.05)
    return _give_up(process.args[0], (home / "log").read_text()[-2000:])


def _give_up(what, output):
    if re.search("operation not permitted|read-only file system", output, re.IGNORECASE):
        kernel_refuses(f"{what}: {output[-200:]}")
    raise RuntimeError(f"{what} did not start:\n{output}")


def _prepare(stack, engine, process):
    _wait(process, engine.socket.parent, lambda: engine.call("GET", "/_ping"))
    stack.callback(_remove_containers, engine)
    try:
        engine.call("POST", f"/images/create?fromSrc=-&repo={IMAGE}", root_file_system())
        probe = {"Image": IMAGE, "Cmd": ["/bin/true"], "HostConfig": {"NetworkMode": "host"}}
        made = engine.call("POST", "/containers/create", probe)
        engine.call("POST", f"/containers/{made['Id']}/start")
    except RuntimeError as error:
        _give_up(f"a {engine.kind} container", str(error))
    _remove_containers(engine)
    return engine


def _remove_containers(engine):
    for container in engine.containers():
        with suppress(RuntimeError):  # it may be on its way out
            engine.call("DELETE", f"/containers/{container['Id']}?force=1&v=1")


def _unmount_and_remove(home):
    table = Path("/proc/thread-self/mounts").read_text()  # a thread may have a host of its own
    mounts = [line.split()[1] for line in table.splitlines()]
    for mount in sorted((m for m in mounts if m.startswith(f"{home}/")), reverse=True):
        subprocess.run(["umount", "--lazy", mount], check=True)
    shutil.rmtree(home)


def _outlast_helpers(home):
    """After a container's end, Podman's conmon runs a clean-up that mounts the store once more."""

    def names_the_home(process):
        return any(word.startswith(f"{home}/") for word in process.info["cmdline"] or ())

    deadline, quiet = time.monotonic() + 60, 0
    while quiet < 2 and time.monotonic() < deadline:  # one look can miss a process that forks
        quiet = 0 if any(map(names_the_home, psutil.process_iter(["cmdline"]))) else quiet + 1
        time.sleep(0.05)


def _clear(home):
    _outlast_helpers(home)
    _unmount_and_remove(home)
    groups = Path("/sys/fs/cgroup")
    for group in (groups / home.name, *groups.glob(f"*/{home.name}")):
        with suppress(OSError):
            group.rmdir()


@pytest.fixture(scope="session")
def docker_engine():
    with running_docker() as engine:
        yield engine


@pytest.fixture(scope="session")
def podman_engine():
    with running_podman() as engine:
        yield engine


@pytest.fixture(params=["docker", "podman"])
def container_engine(request):
    return request.getfixturevalue(f"{request.param}_engine")
