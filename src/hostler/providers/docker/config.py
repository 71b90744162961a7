"""The Docker provider's keys."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from hostler.providers.clouds import Names
from hostler.providers.port import ProviderConfig
from hostler.settings import FilePath, Logins, Settings, Size, resolve_path
from hostler.util.addresses import HOST_ALIASES, is_in_clear, is_loopback

MIN_MEMORY, MIN_CPUS = 6 * 1024**2, 0.01  # Docker's own floors
HOST_SCHEMES = ("unix://", "tcp://", "http://", "https://", "ssh://")


def _volume(text: str, info: ValidationInfo) -> str:
    source, *rest = text.strip().split(":")
    target = rest[0] if rest else source
    if not source or not target.startswith("/") or len(rest) > 2:
        raise ValueError('must be like "/host/path:/path", "name:/path:ro" or "/path"')
    if rest and source.startswith((".", "~")):
        source = str(resolve_path(source, info).resolve())
    return ":".join([source, *rest])


def _extra_host(text: str) -> str:
    if not (match := re.fullmatch(r"([\w.-]+)\s*[:=]\s*(\S+)", text.strip())):
        raise ValueError('must be like "git.example.org:10.0.0.5"')
    return f"{match[1]}:{match[2]}"


def in_clear(host: str) -> str:
    """Return why the engine at `host` may not be called without TLS keys, or "" if it may."""
    if os.environ.get("DOCKER_TLS_VERIFY") == "1" or not is_in_clear(host.replace("tcp:", "http:")):
        return ""
    return (
        "would get machines' secrets over plain HTTP; set `ca_file`, `cert_file` and `key_file`, "
        "or use ssh://, or add `plain_http = true` to the provider"
    )


class ContainerOptions(Settings):
    """What the provider sets for all its containers, and a pool may set for its own."""

    pull: Literal["daily", "missing", "always", "never"] = "daily"
    """When to pull the image: `"daily"`, `"missing"`, `"always"` or `"never"`."""
    cpus: float | None = Field(default=None, ge=0, le=4096)
    """The CPU limit in cores, such as `1.5`. 0 means no limit. Default: all of the engine's cores
    but one, and at least three quarters of them."""
    memory: Size | None = None
    """The memory limit, at least 6 MiB, with no swap. 0 means no limit. Default: a part of the
    engine's memory."""
    pids_limit: int | None = Field(default=None, ge=0)
    """The most processes and threads. 0 means no limit. Default: 4096 for each slot."""
    disk: Size | None = None
    """A disk quota on each container's own files. 0 means no limit. On Btrfs it applies only if you
    set it. Default: 40 GiB on ZFS, and on XFS with `pquota`."""
    network: str | None = Field(default=None, min_length=1)
    """The name of a network for the machines, or `"host"`. Machines on one network can reach each
    other. Default: a new network for each machine."""
    cloud_role: bool = False
    """Allow machines even though their jobs can get the host's cloud credentials from the metadata
    service."""
    volumes: tuple[Annotated[str, AfterValidator(_volume)], ...] = ()
    """Mounts, such as `"/host/path:/path"`, `"name:/path:ro"` or `"/path"`. A source that begins
    with `.` is relative to the config file."""
    extra_hosts: tuple[Annotated[str, AfterValidator(_extra_host)], ...] = ()
    """Entries for `/etc/hosts`, such as `"git.example.org:10.0.0.5"`."""
    user: str | None = None
    """The container's user, which the guest runs as. The pool's own `user` key applies only to
    runners and jobs. Default: the image's."""
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """Environment variables of the container. Anyone who may inspect it can read them."""
    init: bool = True
    """Run the engine's init program as the first process. Podman needs `catatonit` for this."""
    create_options: dict[str, Any] = Field(default_factory=dict)
    """Merged into the Engine API's request to create the container: tables are merged and lists are
    joined. `Cmd`, `Image`, `RestartPolicy` and `AutoRemove` are refused."""

    @field_validator("memory", "disk")
    @classmethod
    def _enough_bytes(cls, size: int | None) -> int | None:
        if size and size < MIN_MEMORY:
            raise ValueError('must be at least 6MiB; write a unit, as in "4g"')
        return size

    @field_validator("cpus")
    @classmethod
    def _enough_cpu(cls, cpus: float | None) -> float | None:
        if cpus and cpus < MIN_CPUS:
            raise ValueError("must be at least 0.01, or 0 for no limit")
        return cpus

    @field_validator("create_options")
    @classmethod
    def _leaves_ours_alone(cls, options: dict[str, Any]) -> dict[str, Any]:
        # The engine reads keys in any letter case, but merging with ours needs one spelling.
        options = {_MERGED.get(key.lower(), key): value for key, value in options.items()}
        for key, kind in (("HostConfig", dict), ("Labels", dict), ("Env", list)):
            if not isinstance(options.get(key, kind()), kind):
                raise ValueError(f"{key} must be {'a table' if kind is dict else 'a list'}")
        for key in (*options, *options.get("HostConfig", ())):
            if reason := _RESERVED.get(key.lower()):
                raise ValueError(f"cannot set {key}: {reason}")
        return options


_MERGED = {key.lower(): key for key in ("HostConfig", "Labels", "Env", "Volumes", "Entrypoint")}
_RESERVED = {
    "cmd": "it starts the guest; an Entrypoint may wrap it",
    "image": "use `image`",
    "restartpolicy": "a machine boots only once",
    "autoremove": "hostler removes a container after reading why it stopped",
}


class DockerConfig(ProviderConfig, ContainerOptions):
    host: str | None = None
    """The engine: a socket's path, or a `unix://`, `tcp://`, `http://`, `https://` or `ssh://`
    address. Default: `DOCKER_HOST`, or else the first socket found."""
    ca_file: FilePath | None = None
    """The path of the CA certificate of a `tcp://` or `https://` engine. With this key or
    `cert_file`, `tcp://` means TLS. Default: the system's CAs."""
    cert_file: FilePath | None = None
    """The path of hostler's client certificate for the engine."""
    key_file: FilePath | None = None
    """The path of the private key for `cert_file`."""
    plain_http: bool = False
    """Allow an engine beyond loopback without TLS. Machines' secrets then travel unencrypted."""
    image: str | None = None
    """The image for pools that set no `image`. Default: the default image for the pool's forge."""
    registries: Logins = Field(default_factory=dict)
    """Logins for pulling machines' images, such as
    `{ "ghcr.io" = { username = "ci", password = "env:GHCR_TOKEN" } }`. They never reach a job."""
    cache_size: Size | None = None
    """Short for a `[caches.NAME]` table of this size and this provider's name, for those of its
    pools that serve Gitea, Forgejo or GitLab and name no `cache`."""
    cache_port: int | None = Field(default=None, ge=1, le=65535)
    """The port of that cache's service. Default: the next after hostler's."""
    attach: tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")], ...] = ()
    """The names of containers that machines must reach, such as a forge. hostler connects them to
    every machine's network."""
    host_ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    """Ports on the host's loopback address that hostler relays to machines."""
    gpus: Names = Field(default=(), exclude=True)
    """The NVIDIA GPUs that shapes may have, by index or UUID, such as `[0, 1]`. Each serves one
    machine at a time. Podman cannot give them."""
    min_free_disk: Size | None = Field(default=None, exclude=True)  # it shapes no machine
    """When the engine's disk has less free space than this, hostler stops the machine that filled
    it. 0 turns that off. Default: 2 GiB, or a tenth of a smaller disk."""

    def host_names(self, options: ContainerOptions) -> tuple[str, ...]:
        host = self.host or os.environ.get("DOCKER_HOST", "")
        if not is_loopback(urlsplit(host).hostname or "localhost"):
            return ()
        on_host = (options.network or self.network) == "host"
        return (*["127.0.0.1"] * on_host, *HOST_ALIASES[:2], *self.attach)

    @property
    def has_tls_keys(self) -> bool:
        return bool(self.ca_file or self.cert_file)

    @model_validator(mode="after")
    def _safe_way_to_the_engine(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("`cert_file` and `key_file` go together")
        if self.has_tls_keys and not (self.host or "").startswith(("tcp://", "https://")):
            raise ValueError("`ca_file` and `cert_file` need a `host` that is tcp:// or https://")
        if not (self.has_tls_keys or self.plain_http) and (why := in_clear(self.host or "")):
            raise ValueError(f"`host` {why}")
        return self

    @model_validator(mode="after")
    def _has_networks_to_attach_to(self) -> Self:
        if self.attach and self.network:
            raise ValueError(
                "`attach` joins each machine's own network, and with `network` there is none; "
                "remove one of them"
            )
        return self

    @field_validator("cache_size", "min_free_disk")
    @classmethod
    def _has_a_unit(cls, size: int | None) -> int | None:
        if size and size < 1024**2:
            raise ValueError('must be at least 1MiB; write a unit, as in "20g"')
        return size

    @field_validator("host")
    @classmethod
    def _host(cls, host: str | None, info: ValidationInfo) -> str | None:
        if host is None or (host := host.strip()).startswith(HOST_SCHEMES):
            return host
        if "://" in host or not (Path(host).suffix == ".sock" or "/" in host):
            raise ValueError('must be like "unix:///var/run/docker.sock" or "tcp://10.0.0.5:2376"')
        return f"unix://{resolve_path(host, info)}"
