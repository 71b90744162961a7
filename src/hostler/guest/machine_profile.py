"""The machine profile: what a pool puts on its machines. `bootstrap.py` turns it into shell."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote, urlsplit

DockerMode = Literal["none", "runner", "private", "host"]
SHARED_ENGINE = ("runner", "host")  # the modes whose engine is the host's, behind the relay

THIS_HOST = ("localhost", "127.0.0.1", "::1", "host.docker.internal")
# Through a proxy these would fail, or give a job the proxy's own cloud role.
OF_THE_PLATFORM = ("169.254.169.254", "169.254.170.23", ".svc", ".cluster.local")
# Each program has its own name for the file of trusted certificates.
CA_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
)
CA_IN_CONTAINERS = "/etc/hostler/ca.pem"
# These describe the machine, and would be wrong in a job's container.
_OF_THE_MACHINE = frozenset({"PATH", "HOME", "TMPDIR", "DOCKER_HOST", "RUNNER_TOOL_CACHE"})


@dataclass(frozen=True, slots=True)
class Network:
    """How machines reach other hosts: a proxy, a private CA, a registry mirror and logins."""

    proxy: str = field(default="", repr=False)  # a URL, perhaps with a password
    no_proxy: tuple[str, ...] = ()
    ca_bundle: str = field(default="", repr=False)  # PEM, trusted besides the system's own
    registry_mirror: str = ""
    logins: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False)  # by registry

    @property
    def proxy_env(self) -> dict[str, str]:
        """Return the proxy variables in both letter cases, since programs read only one."""
        if not self.proxy:
            return {}
        direct = ",".join(dict.fromkeys((*THIS_HOST, *OF_THE_PLATFORM, *self.no_proxy)))
        env = {"http_proxy": self.proxy, "https_proxy": self.proxy, "no_proxy": direct}
        return env | {name.upper(): value for name, value in env.items()}

    @property
    def secrets(self) -> tuple[str, ...]:
        """Return the passwords, in each form in which a program may print them."""
        proxy, logins = urlsplit(self.proxy), list(self.logins.values())
        if proxy.password:
            logins.append((unquote(proxy.username or ""), unquote(proxy.password)))
        found = [proxy.password, *(login[1] for login in logins), *map(basic_auth, logins)]
        return tuple(dict.fromkeys(filter(None, found)))


@dataclass(frozen=True, slots=True)
class MachineProfile:
    """A pool's keys for its machines, with the defaults for one provider filled in."""

    user: str = ""  # empty: whoever runs the guest
    sudo: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    recipe: bool = False
    recipe_if_needed: bool = (
        False  # it runs after `setup`, if a runner's tool or dockerd is missing
    )
    recipe_mirror: str = ""
    current_node: bool = True  # False: the distribution's Node will do for the recipe
    setup: str = field(default="", repr=False)
    on_boot: str = field(default="", repr=False)
    ready_command: str = field(default="", repr=False)
    tools: tuple[str, ...] = ()  # the machine fails without them
    docker: DockerMode = "none"
    network: Network = field(default_factory=Network)
    shares_host: bool = False  # the machine is a process, so nothing outside its home may change
    stock_image: bool = False  # it is a cloud's virtual machine, and so no container
    full_mtu: bool = False  # its network's MTU is at least 1500
    becomes_root: bool = False  # through sudo, if the boot script is started as another user
    # For a machine that hostler cannot reach to enforce them.
    max_job_time: float = 21600.0
    boot_timeout: float = 600.0
    max_idle: float = 6300.0  # of a runner that gets no job; hostler retires it well before


def basic_auth(login: tuple[str, str]) -> str:
    return base64.b64encode(":".join(login).encode()).decode()


def container_env(env: Mapping[str, str], network: Network) -> dict[str, str]:
    """Return the variables for the containers that a runner makes for a job."""
    own = {name: value for name, value in env.items() if name not in _OF_THE_MACHINE}
    return network.proxy_env | own


def shadowed(env: Mapping[str, str]) -> dict[str, str]:
    """Return the lower-case variables, which a launch script may overwrite and must restore."""
    return {name: value for name, value in env.items() if name.islower()}
