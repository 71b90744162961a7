"""The provider port: what hostler needs from a source of machines.

To add a provider, subclass `Provider`, set its `Config`, and name the class in the entry point
group `hostler.providers`. `hostler.testing.provider_conformance` tests it against these rules.

Errors. An async method raises only the five kinds of `AdapterError` in `hostler.errors`. A write
whose answer was lost raises `OutcomeUnknown`; a failed read raises `Unavailable`. The message names
what a person must fix, and never holds a secret. Any other exception is logged as a bug.

Retries. The core decides when to try again. An adapter never repeats a create that could make a
second machine. hostler cancels a call after `ProviderTraits.timeout`, and may repeat any call but
`create` and `rebuild`, also from a new process.

Ownership. Every machine carries its id, the installation's name and the provider's name, as tags or
in its own name, from the moment that it exists. That is how hostler finds it after a crash. An
adapter never changes a machine that lacks these tags.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import Field, field_validator

from hostler.adapters import Installation, Pools, Resource
from hostler.core.reports import MachineRef, Sighting
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import Rate, Site
from hostler.errors import Misconfigured
from hostler.settings import Duration, Settings, Url
from hostler.settings import Size as Bytes


class ProviderConfig(Settings):
    """The keys that every [providers.NAME] table has."""

    api_has_prices: ClassVar[bool] = False  # so that a budget needs no `price`

    kind: str
    """`"docker"`, `"kubernetes"`, `"ec2"`, `"openstack"`, `"hetzner"`, `"proxmox"`, `"garm"`,
    `"local"`, or the kind of an installed plugin."""
    max_machines: int | None = Field(default=None, ge=0)
    """The most machines that this provider may have, over all pools. Default: no limit."""
    max_cpus: float | None = Field(default=None, gt=0, le=1e6)
    """The most CPUs that this provider's machines may have together. Default: the host's, for a
    provider on one host that has a pool with `shapes`; else no limit."""
    max_memory: Bytes | None = None
    """The most memory that they may have together, such as `"64g"`. Default: as for `max_cpus`."""
    # How its machines reach hostler, if not by the server's `url`. False: they cannot.
    url: Url | Literal[False] | None = None
    """The URL at which this provider's machines connect to hostler. `false` makes them agentless.
    Default: the value of `server.url`."""
    poll: Duration | None = Field(default=None, gt=0)
    """How often hostler lists the provider's machines. Default: depends on `kind`."""
    price: float = Field(default=0.0, ge=0)
    """What one machine costs for an hour, in any currency. Budgets and cost reports use it. On
    a provider whose API has prices, it applies only to machines with no shape. Default: the API's
    price, or else 0."""
    cpu_price: float = Field(default=0.0, ge=0)
    """What each CPU of a machine adds to `price`. With this key or `ram_price`, the API's prices
    are not used."""
    ram_price: float = Field(default=0.0, ge=0)
    """What each GB of its memory adds."""
    moved_from: str = ""
    """Set this to the value that hostler names when it refuses a change of region, account, cluster
    or engine. hostler then forgets the machines at the old site, and never deletes them."""

    @field_validator("max_memory")
    @classmethod
    def _memory_has_a_unit(cls, size: int | None) -> int | None:
        if size is not None and size < 2**26:
            raise ValueError('must be at least 64MiB; write a unit, as in "64g"')
        return size

    def host_names(self, options: Any) -> tuple[str, ...]:
        """Return the names by which machines reach hostler's host without crossing a network.

        The usual one comes first. `options` are the pool's for this provider.
        """
        return ()

    @property
    def has_prices(self) -> bool:
        """Whether the config says what its machines cost."""
        return bool(self.price or self.cpu_price or self.ram_price)


@dataclass(frozen=True, slots=True)
class ProviderTraits:
    """What the core and the runtime must know of a provider. Times are in seconds."""

    # The guest runs it to power the machine off. Only a provider of virtual machines may set it.
    halt_command: str = ""
    horizon: float = 300.0  # consistency window: a create shows in reads by then, or never
    list_interval: float = 30.0  # between calls of `list`
    can_suspend: bool = False  # it has `suspend` and `resume`
    # The keys of a shape that it can honour. With any, it has `catalog`.
    shape_keys: tuple[Literal["cpu", "ram", "disk", "arch", "gpu", "spot", "image"], ...] = ()
    saves_images: bool = False  # it has `save_image`, `list_images` and `delete_image`
    billing_period: float = 0.0  # a started period is paid in full
    can_rebuild: bool = False  # it has `rebuild`, which starts no new billing period
    create_rate: Rate | None = None  # the core creates machines no faster
    concurrency: int = 16  # calls at once of each sort: starts, lists, reads and removals
    timeout: float = 120.0  # of one call
    # The values of a pool's `docker` that it offers besides "none". Whole virtual machines, which
    # are those with a `halt_command`, always offer "private".
    docker_modes: tuple[Literal["runner", "private", "host"], ...] = ()
    # Its machines are virtual ones from stock cloud images, and the boot script runs as root. A
    # pool then defaults to the recipe, an unprivileged user and a private engine.
    stock_images: bool = False
    full_mtu: bool = False  # no network of its machines has an MTU below 1500
    closes_metadata: bool = False  # it has `close_metadata`
    shares_host: bool = False  # a machine is a process, so nothing outside its home may change
    reads_lag: bool = True  # False: once a create has returned, every read shows its machine
    console_lag: float = 0.0  # a halted machine's last output may take this long to show
    site: str = ""  # the part of its site that its config states; see `Provider.locate`
    ignores: tuple[Literal["image", "size"], ...] = ()  # a pool's keys that mean nothing to it


@dataclass(frozen=True, slots=True)
class MachineRequest:
    """One machine to create. Without a shape, its image and size are in `Provider.pools[pool]`."""

    id: str  # a lower-case DNS label of at most 48 characters
    pool: str
    # A POSIX shell script that holds a secret. The machine runs it with `sh`, and is done when
    # it exits. It keeps its files in $HOSTLER_DIR, or else in a directory of its own choice.
    boot_script: str = field(repr=False)
    steady: bool = False  # use on-demand capacity, not spot
    # A script that gets the pool's runner programs into the directory $HOSTLER_RUNNERS. A provider
    # may run it once, and give every machine the result, read-only, under that variable.
    downloads: str = field(default="", repr=False)
    # These two are set only with `saves_images`. `image` is a `SavedImage.id`, and replaces the
    # image that the config names.
    image: str = ""
    for_image: bool = False  # `save_image` will follow, so its disk must outlast its halt
    # These two are set only for a shape. `sizes` replaces the pool's size. It holds the catalogue's
    # types that fit, to be tried in order, or else the one size to make, in which 0 leaves a value
    # as the pool has it. Each has the `disk` that was asked for, or 0.
    sizes: tuple[Size, ...] = ()
    shape_image: str = ""  # replaces the pool's image, and is written as that is


@dataclass(frozen=True, slots=True)
class Created:
    """A new machine, from a provider that knows what it has made."""

    ref: str
    size: Size


def ref_of(made: str | Created) -> str:
    """Return the provider's id for a machine, from what `Provider.create` has returned."""
    return made.ref if isinstance(made, Created) else made


@dataclass(frozen=True, slots=True)
class SavedImage:
    """An image that `Provider.save_image` made, or began to make."""

    id: str  # the provider's own, in a form that a pool's `image` accepts
    name: str  # as it was given to `save_image`


@dataclass(frozen=True, slots=True)
class ConnectInfo:
    """How the holder of a lease can reach its machine without hostler."""

    protocol: str  # "local", "docker", "kubernetes" or "ssh"
    address: str  # a directory, a container, a pod or a host
    port: int | None = None
    username: str | None = None
    private_key: str | None = field(default=None, repr=False)
    host_key: str | None = None


C = TypeVar("C", bound=ProviderConfig)


class Provider(ABC, Generic[C]):
    """An adapter for one source of machines, such as a Docker engine or a cloud's region.

    Lifetime. hostler makes an adapter whenever it checks a config, so the constructor does no I/O
    and needs no event loop, and many adapters are only asked `traits` and `validate`. For one that
    comes into use, hostler calls `check`, `watch` and the other methods at the same time, on one
    event loop, and `close` last. A reload that changes the provider's keys or its pools replaces
    the adapter. Machines outlive their adapter, so a new one must be able to read and delete them,
    even those of a pool that has left the config.
    """

    Config: ClassVar[type[ProviderConfig]]  # the keys of [providers.NAME]
    PoolOptions: ClassVar[type[Settings]] = Settings  # the keys of [pools.POOL.provider.NAME]
    # The address at which its machines reach the loopback of hostler's own host, if there is one.
    host_address: ClassVar[str] = ""

    def __init__(self, name: str, config: C, installation: Installation, pools: Pools) -> None:
        self.name = name
        self.config = config
        self.installation = installation
        self.pools = pools  # those that draw on this provider

    @property
    def traits(self) -> ProviderTraits:
        """Return the provider's traits. They may depend on the config and the pools."""
        return ProviderTraits()

    def validate(self, request: MachineRequest) -> None:
        """Raise `Misconfigured` if such a request could never succeed. Does no I/O.

        An example is a boot script over the cloud's size limit. Called with made-up requests when a
        config is checked, and with the real one before each `create`.
        """
        return None

    async def locate(self) -> Site:
        """Return the site in which the adapter looks for machines, such as a region and an account.

        The values are shown to people, and an empty one means unknown. Where only a secret tells
        sites apart, give `installation.fingerprint` of it under the key "fingerprint". While the
        provider has machines, hostler refuses a change of site unless the new site shows one of
        them, since it would take them all to be gone.

        It is called before the core's every other call, so cache whatever takes a request.
        """
        return {}

    @abstractmethod
    async def create(self, request: MachineRequest) -> str | Created:
        """Create and start one machine that runs `request.boot_script`, tagged with `request.id`.

        Return the provider's own id for it, which comes back as `MachineRef.ref`. There is no need
        to wait for the boot; `get` and `list` report a later failure. Return it as `Created` if the
        machine's size or price is known, so that caps, budgets and costs count what was made.

        Raise `NoCapacity`, `Throttled`, `Misconfigured` or `Unavailable` only if no machine was
        made. In any doubt raise `OutcomeUnknown`: hostler then looks for the id until
        `ProviderTraits.horizon` has passed. A failed create is followed by one with a new id.
        """

    @abstractmethod
    async def list(self) -> Sequence[Sighting]:
        """Return every machine that is tagged with this installation's name and this provider's.

        Called every `ProviderTraits.list_interval`, to find stopped machines and orphans. Include
        stopped ones, and those of other installations with the same name, which the core reports
        and leaves alone. The list may lag behind a create. Raise if it could be read only in part.
        """

    @abstractmethod
    async def get(self, machine: MachineRef) -> Sighting | None:
        """Read one machine afresh, by `machine.id` if `ref` is empty.

        Return None only if the provider says that there is no such machine, since the core then
        stops counting it. Raise for any other failure.
        """

    @abstractmethod
    async def delete(self, machine: MachineRef) -> bool:
        """Delete the machine in whatever state it is, with all that was made for it.

        Find it by `machine.id` if `ref` is empty. Return True if it is gone, also if it never
        existed, and False if its deletion is under way; hostler then checks again. Safe to repeat.
        """

    async def catalog(self, pool: str) -> Catalog:
        """Return the machines that it can make for the pool. Needed only with `shape_keys`.

        Called when the adapter comes into use and about every hour, but only if a shape, a cap or
        a price depends on it. It is called for each of its pools in turn, so cache for some minutes
        what they share. Leave out a price that cannot be read.
        """
        raise Misconfigured(f"provider {self.name} cannot make machines to a shape")

    async def suspend(self, machine: MachineRef) -> None:
        """Suspend an idle machine and keep its disk. Needed only with `can_suspend`.

        Return once `resume` would be accepted. The machine then reads as SUSPENDED or STOPPED. Safe
        to repeat.
        """
        raise Misconfigured(f"provider {self.name} cannot suspend machines")

    async def resume(self, machine: MachineRef) -> None:
        """Start a suspended machine again. Needed only with `can_suspend`.

        Its guest must go on running, or be started again. Raise `NoCapacity` if there is no room
        for the machine. Safe to repeat.
        """
        raise Misconfigured(f"provider {self.name} cannot resume machines")

    async def rebuild(self, ref: str, request: MachineRequest) -> None:
        """Make a used machine's server into a new machine. Needed only with `can_rebuild`.

        The server is of the same pool and config, and may be running or halted. Tag it with
        `request.id`, write its disk anew from the image, and start it with `request.boot_script`.
        Nothing of the old machine's disk, memory or boot data may remain.

        It is never repeated. From the moment of the call, `get` and `delete` are given the new id
        with the old `ref`, and must go by `ref`. After any error, hostler deletes the server.
        """
        raise Misconfigured(f"provider {self.name} cannot rebuild machines")

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        """Save a halted machine's disk as a private image. Needed only with `saves_images`.

        The machine was created with `for_image`, and reads as STOPPED. `name` has the form of a
        machine's id. The image carries it and a machine's tags from the moment that it exists, and
        holds none of the machine's boot data. Return once a machine can be created from it, which
        may take an hour. `delete` of the machine follows, and must leave the image.

        An adapter with another `Installation` must be able to create machines from it.
        """
        raise Misconfigured(f"provider {self.name} cannot save images")

    async def list_images(self) -> Sequence[SavedImage]:
        """Return the images that are tagged with this installation's name and this provider's.

        Include those that are unfinished or failed. Raise if the list could be read only in part.
        """
        return ()

    async def delete_image(self, image: SavedImage) -> bool:
        """Delete a saved image with its snapshots, and harm no machine that was made from it.

        Return True if it is gone, and False if it must stay for now, as while a machine depends on
        it. Safe to repeat.
        """
        raise Misconfigured(f"provider {self.name} cannot save images")

    async def resources(self) -> Sequence[Resource]:
        """Return what the adapter has made besides machines and images, such as a firewall.

        Optional. `hostler teardown` deletes these last, unless an installation with the same name
        has machines here. So the adapter must make each one again when it finds it gone.
        """
        return ()

    async def close_metadata(self, machine: MachineRef) -> None:
        """Turn off the machine's metadata service, unless its pool grants that to jobs.

        Needed only with `closes_metadata`. The service holds the boot script, with its secret.
        Called after each boot and, on a machine with a guest, before its first job. Return once the
        change is in force. Safe to repeat.
        """
        return None

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        """Return how the holder of a lease can reach the machine, or None if there is no way.

        Optional. It may also raise `Refused`, naming the config key that would let callers in.
        """
        return None

    async def console(self, machine: MachineRef) -> str:
        """Return the machine's last output, for a failure report, or "" if there is none.

        Optional. Called before a failed machine is deleted, so it should work on a stopped one.
        hostler redacts the secrets that it knows.
        """
        return ""

    async def watch(self, changed: Callable[[str], None]) -> None:
        """Call `changed` with the id of each machine that stops or fails, until cancelled.

        Optional: it only makes hostler read that machine sooner, so a missed or needless call does
        no harm. It has no time limit. After an error it is called again, with backoff. If it
        returns, it is not called again.
        """
        return None

    async def check(self) -> None:
        """Prove that the credentials work, and that each pool's image exists.

        Called when the adapter comes into use, and by `hostler check --live`. Raise `Misconfigured`
        with the remedy. It must leave no machine behind. A failure is reported, and does not stop
        other calls, so they must not rely on this one.
        """
        await self.list()

    async def close(self) -> None:
        """Close connections and end background tasks, within two seconds. Machines keep running.

        It is the last call, and may be the only one.
        """
        return None


AnyProvider = Provider[Any]
