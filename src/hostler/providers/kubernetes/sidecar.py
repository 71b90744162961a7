"""Build the Docker sidecar, which starts before the guest and ends after it. No I/O."""

import shlex
from importlib.resources import files

from hostler.guest.machine_profile import Network
from hostler.guest.scripts import compact
from hostler.providers.kubernetes.template import Json, merged

NAME = "docker"
IMAGE = "docker.io/library/docker:29-dind"
_SCRIPT = compact((files(__package__) / "sidecar.sh").read_text(encoding="utf-8"))
_SOCKET = "/hostler/docker.sock"
_CLIENT = "/hostler/bin"
# Of the places where every client looks for plugins, this is the one that images leave empty.
_PLUGINS = {"name": "hostler-docker-plugins", "mountPath": "/usr/lib/docker/cli-plugins"}


def spec(secret_name: str, network: Network, work: Json) -> Json:
    """Return the sidecar and its volumes. `work` is the mount that it shares with the guest."""
    # GitHub's runner binds the usual socket into job containers, whatever DOCKER_HOST says.
    args = ["dockerd", "--host=unix:///var/run/docker.sock", f"--host=unix://{_SOCKET}"]
    if network.registry_mirror:
        args.append(f"--registry-mirror={network.registry_mirror}")
    proxy = {"valueFrom": {"secretKeyRef": {"name": secret_name, "key": "proxy"}}}
    env = [
        {"name": name} | (proxy if value == network.proxy else {"value": value})
        for name, value in network.proxy_env.items()
    ]
    own = [
        {"name": "hostler-docker", "mountPath": "/var/lib/docker"},
        _PLUGINS | {"mountPath": "/hostler-plugins"},
    ]
    volumes: list[Json] = [{"name": mount["name"], "emptyDir": {}} for mount in own]
    mounts = [work, *own]
    if network.ca_bundle:
        source = {"secretName": secret_name, "items": [{"key": "ca.pem", "path": "ca.pem"}]}
        volumes.append({"name": "hostler-ca", "secret": source})
        mounts.append({"name": "hostler-ca", "mountPath": "/hostler-ca"})
        env.append({"name": "SSL_CERT_DIR", "value": "/etc/ssl/certs:/hostler-ca"})
    # Only this pod sees the socket, and the guest's user may be anyone.
    opened = f"docker --host=unix://{_SOCKET} version && chmod 666 {_SOCKET}"
    # It would otherwise inherit the pod's user, and the engine runs only as root.
    root = {"privileged": True, "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": False}
    container = {
        "name": NAME,
        "image": IMAGE,
        "command": ["/bin/sh", "-c", _SCRIPT, "sidecar", _CLIENT, "/hostler-plugins"],
        "args": args,
        "env": env,
        "restartPolicy": "Always",
        "securityContext": root,
        "volumeMounts": mounts,
        "startupProbe": {
            "exec": {"command": ["/bin/sh", "-c", opened]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 120,
        },
    }
    return {"initContainers": [container], "volumes": volumes}


def with_client(main: Json) -> Json:
    """Return the guest's container, given the sidecar's socket, client and plugins.

    The client comes last on the PATH, so an image keeps its own.
    """
    added = {
        "command": ["/bin/sh", "-c", f"PATH=$PATH:{_CLIENT} exec {shlex.join(main['command'])}"],
        "env": [{"name": "DOCKER_HOST", "value": f"unix://{_SOCKET}"}],
        "volumeMounts": [_PLUGINS | {"readOnly": True}],
    }
    return merged(main, added)
