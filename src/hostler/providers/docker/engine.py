"""Connect to a Docker or Podman engine, and turn its failures into the port's errors."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.providers.docker.config import DockerConfig, in_clear

if TYPE_CHECKING:
    import aiodocker

NO_ANSWER = 900  # aiodocker's status for a failed connection
SYSTEMS_CONTAINERD = "/run/containerd/containerd.sock"
# Podman answers 500 to nearly everything, and a pull reports errors after its 200.
OUT_OF_ROOM = re.compile(
    r"no space left|disk quota|cannot allocate memory|too many open files|exceeded num_locks"
    r"|no available (ipv4 |ip )?address|no ip addresses available|exchange full"
    r"|address pool|free subnet"
)
MISSING = re.compile(r"no such (?!host|file)|(?<!service )not known")
RATE_LIMITED = re.compile(r"toomanyrequests|too many requests|rate limit")
FIXABLE = re.compile(
    r"not found|no such (image|file|network)|not known|unknown|invalid|denied|unauthorized"
    r"|unable to find|no matching|does not exist|short-name|read-only|authentication required"
    r"|no basic auth|x509|host-gateway|device driver|gpu vendor"
)


# For each limit's key: what Docker's `info` calls it, and its cgroup controller.
_LIMITS = {
    "memory": ("MemoryLimit", "memory"),
    "cpus": ("CpuCfsQuota", "cpu"),
    "pids_limit": ("PidsLimit", "pids"),
}


@dataclass(frozen=True, slots=True)
class Capabilities:
    """The engine's size, and which limits it can apply."""

    memory: int
    cpus: int
    lacks: tuple[str, ...] = ()  # the keys of the limits that it cannot apply
    limits_swap: bool = True
    may_have_quotas: bool = False
    logs_to_json: bool = False
    root: str = ""  # where it keeps containers, on its own host
    in_containerd: bool = False  # but for their files, which the system's containerd keeps
    identity: str = ""  # the same by whatever address it is reached
    architecture: str = ""


def usual_sockets(env: Mapping[str, str]) -> list[Path]:
    runtime = Path(env.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    home = Path(env.get("HOME") or "/")
    return [
        Path("/var/run/docker.sock"),
        runtime / "docker.sock",
        home / ".docker/run/docker.sock",
        home / ".colima/default/docker.sock",
        runtime / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
    ]


def find_host(env: Mapping[str, str], sockets: Sequence[Path]) -> str:
    if host := env.get("DOCKER_HOST"):
        return host
    for socket in sockets:
        if os.access(socket, os.F_OK) and socket.is_socket():
            return f"unix://{socket}"
    raise Unavailable(
        "no Docker or Podman engine found: start one, or set `host` or DOCKER_HOST"
        f" (looked for {', '.join(map(str, sockets))})"
    )


class Engine:
    """The client of one engine.

    It connects on first use, and stays with the engine that it found.
    """

    def __init__(self, host: str | None, config: DockerConfig | None = None) -> None:
        self.host = host
        self._config = config or DockerConfig(kind="docker")
        self._capabilities: Capabilities | None = None
        self._client: aiodocker.Docker | None = None
        self._podman: bool | None = None

    @property
    def client(self) -> "aiodocker.Docker":
        if self._client is None:
            import aiodocker

            self.host = self.host or find_host(os.environ, usual_sockets(os.environ))
            try:
                tls = self._tls(self.host)
                url = self.host.replace("tcp://", "https://") if tls else self.host
                self._client = aiodocker.Docker(url, ssl_context=tls)
            except (ValueError, OSError, ImportError) as error:
                raise Misconfigured(f"cannot use the engine at {self.host}: {error}") from error
        return self._client

    def _tls(self, host: str) -> ssl.SSLContext | None:
        config = self._config
        if not config.has_tls_keys:
            if not config.plain_http and (why := in_clear(host)):  # it came from DOCKER_HOST
                raise ValueError(f"it {why}")
            return None
        reading = "ca_file"
        try:
            context = ssl.create_default_context(cafile=config.ca_file)
            if config.cert_file:
                reading = "cert_file with key_file"
                context.load_cert_chain(config.cert_file, config.key_file, password="")
        except OSError as error:
            raise ValueError(f"cannot read {reading}: {error.strerror}") from error
        return context

    async def capabilities(self) -> Capabilities:
        if self._capabilities is None:
            podman = await self.is_podman()
            with self.errors("ask what the engine can do"):
                info = dict(await self.client.system.info())
                if podman:  # in Docker's form it describes the host, not what it may use of it
                    host = (await self.client._query_json("libpod/info"))["host"]
                    held = host.get("cgroupControllers") or ()
                    info |= {name: controller in held for name, controller in _LIMITS.values()}
                storage = {info["Driver"], *(value for _, value in info.get("DriverStatus") or ())}
                # Podman makes up a new ID for each answer.
                identity = f"{info['Name']}:{info['DockerRootDir']}" if podman else info["ID"]
                self._capabilities = Capabilities(
                    identity=identity,
                    architecture=info.get("Architecture", ""),
                    memory=info["MemTotal"],
                    cpus=info["NCPU"],
                    lacks=tuple(key for key, (name, _) in _LIMITS.items() if not info.get(name)),
                    limits_swap=bool(info.get("SwapLimit")),
                    may_have_quotas=bool(storage & {"xfs", "zfs"}),
                    logs_to_json=not podman and info.get("LoggingDriver") == "json-file",
                    root=info["DockerRootDir"],
                    in_containerd="io.containerd.snapshotter.v1" in storage
                    and (info.get("Containerd") or {}).get("Address") == SYSTEMS_CONTAINERD,
                )
        return self._capabilities

    async def is_podman(self) -> bool:
        if self._podman is None:
            with self.errors("read the engine's version"):
                parts = (await self.client.version()).get("Components") or ()
                self._podman = any("podman" in part["Name"].lower() for part in parts)
        return self._podman

    @property
    def socket(self) -> tuple[str, int | None]:
        """Return the path of the engine's socket on its own host, and its group if known."""
        if not (self.host or "").startswith("unix://"):
            return "/var/run/docker.sock", None
        path = Path(str(self.host).removeprefix("unix://"))
        return str(path), path.stat().st_gid if os.access(path, os.F_OK) else None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    @contextmanager
    def errors(self, doing: str, write: bool = False) -> Iterator[None]:
        """Turn failures within the block into the port's errors. `doing` completes "cannot ..."."""
        from aiodocker import DockerError
        from aiohttp import ClientConnectorError, ClientError, ClientSSLError

        unanswered = OutcomeUnknown if write else Unavailable
        try:
            yield
        except DockerError as error:
            if error.status != NO_ANSWER:
                raise _refusal(f"cannot {doing}", error.status, error.message) from error
            cause = error.__context__
            if not isinstance(cause, ClientConnectorError):
                raise unanswered(f"cannot {doing}: {self.host} hung up") from error
            if isinstance(cause.os_error, PermissionError):
                hint = "run hostler as a user who may open it, such as one in the docker group"
                raise Misconfigured(f"no permission for {self.host}: {hint}") from error
            if isinstance(cause, ClientSSLError):
                hint = "check `ca_file`, `cert_file` and `key_file`"
                raise Misconfigured(f"no TLS with {self.host}: {cause.os_error}; {hint}") from error
            reason = cause.os_error.strerror or cause
            raise Unavailable(f"cannot reach the engine at {self.host}: {reason}") from error
        except (ClientError, OSError, ValueError, KeyError, TypeError) as error:
            problem = f"{self.host} did not answer as an engine does ({type(error).__name__})"
            raise unanswered(f"cannot {doing}: {problem}") from error


@contextmanager
def unless_missing() -> Iterator[None]:
    """Carry on after the block if the engine says that there is no such container or image."""
    from aiodocker import DockerError

    try:
        yield
    except DockerError as error:
        # A 404 from something else, such as a proxy, proves nothing.
        if error.status != 404 or not MISSING.search(error.message.lower()):
            raise


def _refusal(what: str, status: int, reason: str) -> AdapterError:
    reason = " ".join(reason.split())[:500]
    message, words = f"{what}: {reason}", reason.lower()
    if "already in use" in words and "name" in words:
        return OutcomeUnknown(message)
    if OUT_OF_ROOM.search(words):
        return NoCapacity(message)
    if status == 429 or RATE_LIMITED.search(words):
        return Throttled(message, retry_after=60.0)
    if "container-init" in words or "catatonit" in words:
        return Misconfigured(f"{message}; install catatonit, or set `init = false`")
    if status in (400, 401, 403, 404) or FIXABLE.search(words):
        return Misconfigured(message)
    return Unavailable(message)
