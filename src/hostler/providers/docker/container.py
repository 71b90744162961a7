"""Build the body of a container's create, and read a container's state. No I/O."""

import io
import shlex
import tarfile
from collections.abc import Mapping
from typing import Any

from hostler.core.reports import Power, Shortage, Sighting
from hostler.guest.machine_profile import SHARED_ENGINE, DockerMode
from hostler.providers.docker.config import ContainerOptions

MACHINE_LABEL = "hostler.machine"
HOST_ALIAS = "host.docker.internal"
SOCKET = "/var/run/docker.sock"
STOP_TIMEOUT = 80  # for a job to finish. systemd gives a daemon that stops 90 s
# Podman gives the host a name of its own, and only its later releases add Docker's.
START = f"""\
grep -qsF {HOST_ALIAS} /etc/hosts || {{
  alias_line=$(sed -n 's/host.containers.internal/{HOST_ALIAS}/p' /etc/hosts)
  echo "$alias_line" >>/etc/hosts
}} 2>/dev/null
mkdir -p "$HOSTLER_DIR" && exec sh /hostler/boot.sh"""

POWER = {
    "created": Power.STARTING,
    "configured": Power.STARTING,
    "initialized": Power.STARTING,
    "paused": Power.SUSPENDED,
    "exited": Power.STOPPED,
    "stopped": Power.STOPPED,
    "removing": Power.DELETING,
    "dead": Power.BROKEN,
}
KILLED = 137


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `over` applied.

    Tables are merged, lists are joined, other values replace.
    """
    result = dict(base)
    for key, value in over.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = merged(old, value)
        elif isinstance(old, list) and isinstance(value, list) and key != "Entrypoint":
            value = old + value
        result[key] = value
    return result


def for_pool(provider: ContainerOptions, pool: ContainerOptions) -> ContainerOptions:
    """Return the provider's options, with each that the pool sets replaced. Tables are merged."""
    changes = {key: getattr(pool, key) for key in pool.model_fields_set}
    changes["env"] = provider.env | pool.env
    changes["create_options"] = raw = merged(provider.create_options, pool.create_options)
    if network := raw.get("HostConfig", {}).get("NetworkMode"):
        changes["network"] = network
    return provider.model_copy(update=changes)


def description(
    image: str, options: ContainerOptions, labels: Mapping[str, str], podman: bool
) -> dict[str, Any]:
    """Return the body of a create. It holds no secret, since anyone who may inspect it sees it."""
    host_config = {
        "Init": options.init,
        "NetworkMode": options.network,
        "Binds": [volume for volume in options.volumes if ":" in volume],
    }
    body: dict[str, Any] = {
        "Image": image,
        "Entrypoint": [""],  # clears the image's
        "Cmd": ["/bin/sh", "-c", START],
        "User": options.user or "",
        "Env": [f"{k}={v}" for k, v in ({"HOSTLER_DIR": "/hostler/guest"} | options.env).items()],
        "Volumes": {volume: {} for volume in options.volumes if ":" not in volume},
        "HostConfig": {key: value for key, value in host_config.items() if value is not None},
    }
    body = merged(body, options.create_options)
    hosts = _hosts(options, body["HostConfig"].get("NetworkMode", ""), podman)
    return merged(body, {"Labels": dict(labels), "HostConfig": {"ExtraHosts": hosts}})


def with_grace(body: Mapping[str, Any]) -> dict[str, Any]:
    """Add the stop timeout to a create, and tell the guest of it in $HOSTLER_GRACE."""
    seconds = body.get("StopTimeout", STOP_TIMEOUT)
    told = 2**31 - 1 if seconds == -1 else seconds  # which is no limit
    return merged({"StopTimeout": seconds, "Env": [f"HOSTLER_GRACE={told}"]}, body)


def with_env_in_script(body: Mapping[str, Any], script: str) -> tuple[dict[str, Any], str]:
    """Move a create's variables into its boot script, since an image keeps its container's."""
    kept = [each for each in body["Env"] if each.startswith("HOSTLER_DIR=")]
    wrapped = shlex.join(["exec", "env", *body["Env"], "HOSTLER_ENV=set", "sh"])
    return {**body, "Env": kept}, f'[ -n "$HOSTLER_ENV" ] || {wrapped} "$0"\n{script}'


def for_jobs(
    mode: DockerMode | None, options: ContainerOptions, socket: str, group: int | None
) -> dict[str, Any]:
    """Return the additions to a create that give jobs an engine. `socket` is a path on the host."""
    if mode == "private":
        # Its layers cannot lie on the container's own.
        return {"Volumes": {"/var/lib/docker": {}}, "HostConfig": {"Privileged": True}}
    if mode not in SHARED_ENGINE:
        return {}
    given = any(volume.split(":")[1:2] == [SOCKET] for volume in options.volumes)
    host_config = {
        "Binds": [] if given else [f"{socket}:{SOCKET}"],
        "GroupAdd": [] if group is None else [str(group)],
        # Under cgroup v1, GitHub's runner makes no containers if it sees Docker's name in its own.
        "CgroupnsMode": "private",
    }
    # Only what is in a volume has a path on the host, by which jobs' containers can mount it.
    return {"Volumes": {"/hostler": {}}, "HostConfig": host_config}


def _hosts(options: ContainerOptions, network: str, podman: bool) -> list[str]:
    hosts = list(options.extra_hosts)
    if any(host.startswith(f"{HOST_ALIAS}:") for host in hosts):
        return hosts
    if network == "host":
        return [*hosts, f"{HOST_ALIAS}:127.0.0.1"]
    if podman or network == "none" or network.startswith("container:"):
        return hosts
    return [*hosts, f"{HOST_ALIAS}:host-gateway"]


def boot_archive(boot_script: str) -> bytes:
    """Return a tar file with the boot script, to unpack at the container's root.

    Its modes are open because the image's user may be anyone. It has no padding after its end
    marker: Podman stops reading there, and may then fail the upload with a broken pipe.
    """
    buffer, script = io.BytesIO(), boot_script.encode()
    directory, file = tarfile.TarInfo("hostler"), tarfile.TarInfo("hostler/boot.sh")
    directory.type, directory.mode = tarfile.DIRTYPE, 0o1777
    file.size, file.mode = len(script), 0o444
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(directory)
        archive.addfile(file, io.BytesIO(script))
        end = buffer.tell() + 2 * tarfile.BLOCKSIZE
    return buffer.getvalue()[:end]


def sighting(machine_id: str, inspected: Mapping[str, Any], podman: bool) -> Sighting:
    state = inspected["State"]
    power = POWER.get(state["Status"], Power.RUNNING)
    detail = state.get("Error") or ""
    if power is Power.STOPPED:
        detail = f"exit code {state['ExitCode']}"
        limit = inspected["HostConfig"].get("Memory")
        if state.get("OOMKilled"):
            detail += ": out of memory" + (f", of which it had {limit >> 20} MiB" if limit else "")
        elif state["ExitCode"] == KILLED and limit and podman:
            detail += ": killed; Podman does not always say whether for lack of memory"
    shortage = Shortage.MEMORY if power is Power.STOPPED and state.get("OOMKilled") else None
    code = state["ExitCode"] if power is Power.STOPPED else None
    return Sighting(machine_id, power, inspected["Id"], detail, shortage=shortage, exit_code=code)
