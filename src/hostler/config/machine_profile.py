"""A pool's keys for what is on its machines, and their defaults on each kind of provider."""

import re
import ssl
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo

from hostler.config.problems import quoted
from hostler.guest.machine_profile import DockerMode, MachineProfile, Network
from hostler.providers.port import ProviderTraits
from hostler.settings import Env, Logins, Secret, Settings, Url, Words, read_text, resolve_path

DEFAULT_USER = "runner"
MAX_SCRIPT = 64 * 1024
MAX_BUNDLE = 1024 * 1024
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def _user(name: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}", name := name.strip()):
        raise ValueError('must be a user\'s name in lower case, such as "runner"')
    return name


def _script(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"(?i)file:.+", value.strip()):
        value = read_text(resolve_path(value.strip()[5:].strip(), info), MAX_SCRIPT, "a script")
    if "\0" in value:
        raise ValueError("cannot hold a NUL")
    return value.lstrip("\ufeff").replace("\r\n", "\n")


def _proxy(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().removesuffix("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        sound = parts.hostname and parts.port != 0 and not (parts.path or parts.query)
    except ValueError:
        sound = False
    if not (sound and re.fullmatch(r"(?i:https?)://[^\s\"'`\\#]+", url) and url.isascii()):
        raise ValueError(
            'must be like "http://proxy.example.org:3128"; percent-encode a password in it'
        )
    return SecretStr(url)


def _hosts(hosts: tuple[str, ...]) -> tuple[str, ...]:
    hosts = tuple(host for entry in hosts for host in re.split(r"[\s;]+", entry) if host)
    for host in hosts:
        if not re.fullmatch(r"[\w.*:/\[\]-]+", host, re.ASCII) or "://" in host:
            raise ValueError(f"{quoted(host)} must be a host, a domain or a range of addresses")
    return hosts


def _certificates(value: Any, info: ValidationInfo) -> str:
    """Read only the certificates, so that a key in the same file never reaches a machine."""
    path = resolve_path(value.removeprefix("file:") if isinstance(value, str) else value, info)
    found = _CERTIFICATE.findall(read_text(path, MAX_BUNDLE, "a CA bundle"))
    text = "".join(f"{line.strip()}\n" for each in found for line in each.splitlines() if line)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text or " ")
    except (ssl.SSLError, TypeError):
        raise ValueError(f"{path} must hold certificates in PEM form") from None
    return text


Script = Annotated[str, Field(max_length=MAX_SCRIPT), BeforeValidator(_script)]


class MachineProfileConfig(Settings):
    """What is on a pool's machines. An unset key has the provider's default."""

    user: Annotated[str, AfterValidator(_user)] | None = None
    """The user that runners, jobs and callers' commands run as. hostler adds the user if the image
    lacks it. Default: `"runner"` on clouds; elsewhere the image's."""
    sudo: bool | None = None
    """Let `user` become root without a password. Default: `true` if the pool has a `user` and a
    `"private"` or `"host"` engine."""
    env: Env = Field(default_factory=dict, repr=False)
    """Environment variables for runners, jobs, callers' commands and the pool's scripts.
    Values are not expanded."""
    recipe: bool | None = None
    """Install git, Node, Docker and the other usual tools at boot. Default: `true` on clouds. Other
    virtual machines, and containers with a `"private"` engine, run it if they lack something that
    their runner or engine needs."""
    recipe_mirror: Url | None = None
    """The URL of a folder that holds the files that the recipe downloads, under their own names.
    Default: nodejs.org and github.com."""
    setup: Script = Field(default="", repr=False)
    """A shell script, or `"file:PATH"`, that must succeed before a machine is ready. At most 64
    KiB."""
    on_boot: Script = Field(default="", repr=False)
    """Like `setup`, but it runs at every boot: after a resume from a stop too, and on a baked
    image. Start services and mount disks here."""
    ready_command: Script = Field(default="", repr=False)
    """A shell command that must succeed, as the last step, before a machine is ready. It runs again
    after a reboot."""
    tools: Words = ()
    """Programs that jobs need. A machine that lacks one fails before it takes a job."""
    docker: DockerMode | None = None
    """Which Docker engine jobs get. `"none"`: no engine. `"runner"`: the runner starts job
    containers and services on the host's engine, which jobs cannot reach. `"private"`: an engine on
    the machine itself. `"host"`: the host's engine, and with it root on the host. Default:
    `"private"` on clouds; elsewhere not set."""
    proxy: Annotated[Secret, AfterValidator(_proxy)] | None = None
    """The URL of an HTTP proxy for the machine's outgoing connections. It may hold a password."""
    no_proxy: Annotated[Words, AfterValidator(_hosts)] = ()
    """Hosts, domains and ranges that bypass `proxy`. Loopback, the cloud's metadata address and a
    cluster's own names always do."""
    ca_bundle: Annotated[str, BeforeValidator(_certificates)] = Field(default="", repr=False)
    """The path of CA certificates that machines trust besides the system's."""
    registry_mirror: Url | None = None
    """The URL of a Docker Hub mirror, for a `"private"` engine."""
    registries: Logins = Field(default_factory=dict)
    """Registry logins for jobs, such as
    `{ "ghcr.io" = { username = "ci", password = "env:GHCR_TOKEN" } }`."""

    @property
    def network(self) -> Network:
        logins = {
            registry: (login.username, login.password.get_secret_value())
            for registry, login in self.registries.items()
        }
        proxy = self.proxy.get_secret_value() if self.proxy else ""
        return Network(proxy, self.no_proxy, self.ca_bundle, self.registry_mirror or "", logins)

    @property
    def needs_root(self) -> bool:
        changes = self.user or self.recipe or self.setup or self.on_boot or self.ca_bundle
        return bool(changes or self.docker == "private")

    def machine_profile(self, traits: ProviderTraits) -> MachineProfile:
        stock = traits.stock_images
        docker = self.docker or ("private" if stock else "none")
        recipe = stock if self.recipe is None else self.recipe
        may_install = self.recipe is None and not stock and not traits.shares_host
        # A virtual machine's guest is root, or becomes root for these. Its jobs should not be.
        as_root = bool(traits.halt_command) and bool(
            stock or recipe or self.user or self.sudo or docker == "private"
        )
        user = self.user or (DEFAULT_USER if as_root else "")
        # A job that has an engine can become root, so refusing sudo would only break workflows.
        root_anyway = user not in ("", "root") and docker in ("private", "host")
        return MachineProfile(
            user=user,
            sudo=root_anyway if self.sudo is None else self.sudo,
            env=self.env,
            recipe=recipe,
            recipe_if_needed=may_install and (bool(traits.halt_command) or docker == "private"),
            recipe_mirror=self.recipe_mirror or "",
            setup=self.setup,
            on_boot=self.on_boot,
            ready_command=self.ready_command,
            tools=(*self.tools, "sudo") if self.sudo else self.tools,
            docker=docker,
            network=self.network,
            shares_host=traits.shares_host,
            stock_image=stock,
            full_mtu=traits.full_mtu,
            becomes_root=as_root and not stock,
        )

    def profile_keys(self) -> dict[str, Any]:
        """Return the keys that were set and that change a machine, for detecting drift."""
        keys = set(MachineProfileConfig.model_fields) - {"ready_command", "recipe_mirror"}
        shape = self.model_dump(include=keys, exclude_defaults=True)
        if self.proxy:
            shape["proxy"] = self.proxy.get_secret_value().rpartition("@")[2].split("://")[-1]
        return shape
