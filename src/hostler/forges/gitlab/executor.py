"""Choose gitlab-runner's executor for a pool, and check that the pool's settings suit it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hostler.adapters import PoolView
from hostler.forges.gitlab.labels import options_of

# The keys of [runners.docker] that give a job a part of the engine's host.
_OF_THE_HOST = (
    "cache_dir", "cap_add", "cgroup_parent", "device_cgroup_rules", "devices", "gpus", "host",
    "links", "pid_mode", "privileged", "runtime", "security_opt", "service_cgroup_parent",
    "service_gpus", "services_devices", "services_privileged", "services_security_opt", "sysctls",
    "userns_mode", "volume_driver", "volume_driver_ops", "volumes_from",
)  # fmt: skip
_SHARED_NAMESPACE = re.compile(r"host$|container:")
_HAS_A_SOURCE = re.compile(r"[^:]+:(?!r[ow]$)")


def executor_of(pool: PoolView) -> str:
    return options_of(pool).executor or ("docker" if pool.docker == "runner" else "shell")


def check_executor(pool: PoolView) -> None:
    """Raise `ValueError` for settings that would be ignored, or that `docker` forbids."""
    options = options_of(pool)
    if executor_of(pool) == "shell":
        if pool.docker == "runner":
            raise ValueError(
                'docker = "runner" keeps the engine from jobs, which executor = "shell" cannot '
                'do; set executor = "docker", or docker = "none"'
            )
        if options.image or options.docker:
            raise ValueError('`image` and `docker` need executor = "docker"')
    elif pool.docker == "runner" and (keys := list(host_access(options.docker))):
        raise ValueError(
            f"{', '.join(f'docker.{key}' for key in keys)} would give jobs the host, which "
            'docker = "runner" keeps from them; remove that, or set docker = "private" or "host"'
        )


def has_a_source(volume: object) -> bool:
    """Return whether an entry of `volumes` names a path or volume.

    Otherwise the runner makes one.
    """
    return bool(_HAS_A_SOURCE.match(str(volume)))


def host_access(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the keys of a [runners.docker] table that reach beyond a job's own containers."""
    for key, value in table.items():
        if key == "volumes" and isinstance(value, list):
            reaches = any(map(has_a_source, value))
        elif key in ("network_mode", "ipcmode"):
            reaches = bool(_SHARED_NAMESPACE.match(str(value)))
        else:
            reaches = key in _OF_THE_HOST and bool(value)
        if reaches:
            yield key
