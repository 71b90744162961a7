"""What hostler needs from a provider.

Calls raise only the five kinds of `AdapterError`, and never repeat a create that could make a
second machine: the core decides when to try again. A name that a person must mend goes in the
message; a secret never does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from hostler.adapters import Installation, Pools
from hostler.core.reports import MachineRef, Sighting
from hostler.core.spec import Rate, Site
from hostler.errors import Misconfigured
from hostler.settings import Duration, Settings, Url


class ProviderConfig(Settings):
    """The keys that every [providers.NAME] table has."""

    kind: str
    """`"docker"`, `"kubernetes"`, `"ec2"`, `"openstack"`, `"hetzner"`, `"garm"`, `"local"`, or the
    kind of an installed plugin."""
    max_machines: int | None = Field(default=None, ge=0)
    """The most machines that this provider may have, over all pools. Default: no limit."""
    # How its machines reach hostler, if not by the server's `url`. False: they cannot.
    url: Url | Literal[False] | None = None
    """The URL at which this provider's machines connect to hostler. `false` makes them agentless.
    Default: the value of `server.url`."""
    poll: Duration | None = Field(default=None, gt=0)
    """How often hostler lists the provider's machines. Default: depends on `kind`."""
    price: float = Field(default=0.0, ge=0)
    """What one machine costs for an hour, in any currency. Budgets and the dashboard use it."""
    moved_from: str = ""
    """Set this to the value that hostler names when it refuses a change of region, account, cluster
    or engine. hostler then forgets the machines at the old site, and never deletes them."""


@dataclass(frozen=True, slots=True)
class ProviderTraits:
    # Run by the guest when it is done. Only a provider of whole virtual machines may set it.
    halt_command: str = ""
    horizon: float = 300.0  # by then a create has landed and can be read, or never will
    list_interval: float = 30.0
    can_suspend: bool = False
    billing_period: float = 0.0  # a started period is paid in full
    create_rate: Rate | None = None
    concurrency: int = 16  # calls at once
    timeout: float = 120.0  # of one call
    # The values of a pool's `docker` that it offers besides "none". Whole virtual machines, which
    # are those with a `halt_command`, always offer "private".
    docker_modes: tuple[Literal["runner", "private", "host"], ...] = ()
    # Its machines are virtual ones from stock cloud images, and the boot script runs as root. A
    # pool then defaults to the recipe, an unprivileged user and a private engine.
    stock_images: bool = False
    closes_metadata: bool = False  # it has `close_metadata`
    shares_host: bool = False  # a machine is a process, so nothing outside its home may change
    reads_lag: bool = True  # False: once a create has returned, every read shows its machine
    site: str = ""  # the part of its site that its config states; see `Provider.locate`
    ignores: tuple[Literal["image", "size"], ...] = ()  # a pool's keys that mean nothing to it


@dataclass(frozen=True, slots=True)
class MachineRequest:
    id: str  # a lower-case DNS label of at most 48 characters
    pool: str
    # A POSIX shell script that holds a secret. The machine runs it with `sh`, and is done when
    # it exits. It keeps its files in $HOSTLER_DIR, or else in a directory of its own choice.
    boot_script: str = field(repr=False)
    steady: bool = False  # not on capacity that can be taken back
    # A script that gets the pool's runner programs into the directory $HOSTLER_RUNNERS. A provider
    # may run it once, and give every machine the result, read-only, under that variable.
    downloads: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class ConnectInfo:
    """How a caller can reach a machine itself."""

    protocol: str  # "local", "docker", "kubernetes" or "ssh"
    address: str  # a directory, a container, a pod or a host
    port: int | None = None
    username: str | None = None
    private_key: str | None = field(default=None, repr=False)
    host_key: str | None = None


C = TypeVar("C", bound=ProviderConfig)


class Provider(ABC, Generic[C]):
    """Making one does no I/O, and needs no event loop."""

    Config: ClassVar[type[ProviderConfig]]
    PoolOptions: ClassVar[type[Settings]] = Settings

    def __init__(self, name: str, config: C, installation: Installation, pools: Pools) -> None:
        self.name = name
        self.config = config
        self.installation = installation
        self.pools = pools  # those that draw on this provider

    @property
    def traits(self) -> ProviderTraits:
        return ProviderTraits()

    def validate(self, request: MachineRequest) -> None:
        """Raise `Misconfigured` if such a request could never succeed. Does no I/O."""
        return None

    async def locate(self) -> Site:
        """Where it looks for machines, such as its region and account, in values for people.

        A change is refused while it has machines, unless the new place shows one of them. An
        empty value is unknown. Where only a secret tells, give its digest as "fingerprint". It is
        called before every other call, so keep what takes a request.
        """
        return {}

    @abstractmethod
    async def create(self, request: MachineRequest) -> str:
        """Make and start a machine, marked with its id, and return the provider's id for it."""

    @abstractmethod
    async def list(self) -> Sequence[Sighting]:
        """Machines marked with our installation's name and this provider's name.

        That includes other installations' of the same name, which the core reports and leaves.
        """

    @abstractmethod
    async def get(self, machine: MachineRef) -> Sighting | None:
        """None only when the provider says that there is no such machine."""

    @abstractmethod
    async def delete(self, machine: MachineRef) -> bool:
        """Safe to repeat. True if it is gone, False if it is on its way out."""

    async def suspend(self, machine: MachineRef) -> None:
        """Safe to repeat."""
        raise Misconfigured(f"provider {self.name} cannot suspend machines")

    async def resume(self, machine: MachineRef) -> None:
        """Safe to repeat."""
        raise Misconfigured(f"provider {self.name} cannot resume machines")

    async def close_metadata(self, machine: MachineRef) -> None:
        """Turn off its metadata service, unless its pool grants that to jobs. Safe to repeat.

        Called after each boot, and where the machine calls home, before it gets a job.
        """
        return None

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        """May also raise `Refused`, with the key that would let callers in."""
        return None

    async def console(self, machine: MachineRef) -> str:
        """The machine's last output."""
        return ""

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Name each machine that stops or fails, until cancelled. Called again after an error."""
        return None

    async def check(self) -> None:
        """Prove that the credentials work and that each pool's image exists."""
        await self.list()

    async def close(self) -> None:
        """Let go of connections."""
        return None


AnyProvider = Provider[Any]
