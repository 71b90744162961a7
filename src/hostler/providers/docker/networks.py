"""Give each machine a network of its own, so that no machine can reach another.

The engine isolates its bridges from each other. Docker has only about 30 address pools, which jobs
need too, so one pool is divided among many machines. A container that all machines may reach, such
as a cache server, joins each of their networks.
"""

import asyncio
import random
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ipaddress import IPv4Network
from typing import Any

from hostler.errors import AdapterError, NoCapacity
from hostler.guest.scripts import digest
from hostler.providers.docker.engine import Engine

OWNER = "hostler.network-of"  # the name of its container
POOL = "hostler.address-pool"
MADE = "hostler.made"  # a Unix time
LEFT_AFTER = 120.0  # no create takes so long
PREFIX = 24
TRIES = 20
MAX_PAUSE = 0.3  # at random, so that providers on one engine stop taking each other's subnets
MTU = "com.docker.network.driver.mtu"

Row = Mapping[str, Any]


def name_for(owner: str) -> str:
    """Return the name of a container's network. It sorts late on purpose.

    Docker routes a container through its first network by name, and an attached container must keep
    its own.
    """
    return f"zz-{owner}"


def subnets(rows: Iterable[Row]) -> list[IPv4Network]:
    configs = (each for row in rows for each in (row.get("IPAM") or {}).get("Config") or ())
    texts = (each.get("Subnet", "") for each in configs)
    return [IPv4Network(text, strict=False) for text in texts if text and ":" not in text]


def labels_of(row: Row) -> Mapping[str, str]:
    return row.get("Labels") or {}


def is_left(labels: Mapping[str, str]) -> bool:
    """Return whether a network or probe container is so old that its create must have ended."""
    return MADE in labels and float(labels[MADE]) < time.time() - LEFT_AFTER


class Networks:
    def __init__(
        self, engine: Engine, owner_labels: Mapping[str, str], attach: Sequence[str]
    ) -> None:
        self._engine = engine
        self._owner_labels = owner_labels
        self._attach = attach
        self._pools: set[str] = set()
        self._choosing = asyncio.Lock()

    @property
    def _client(self) -> Any:
        return self._engine.client  # its networks have no types

    async def make(self, owner: str) -> str | None:
        """Create the network for `owner`, and return its name.

        None if the engine has no bridges.
        """
        name, podman = name_for(owner), await self._engine.is_podman()
        with self._engine.errors(f"make the network {name}", write=True):
            async with self._choosing:
                for _ in range(TRIES):
                    rows = {row["Name"]: row for row in await self._client.networks.list()}
                    if not podman and "bridge" not in rows:
                        return None
                    with _unless("overlap"):  # someone else has just taken the subnet
                        if name in rows or await self._create(name, owner, rows, podman):
                            break
                    await asyncio.sleep(random.uniform(0, MAX_PAUSE))
                else:
                    raise NoCapacity(f"cannot make the network {name}: no subnet stays free")
        for container in self._attach:
            await self.join(name, container)
        return name

    async def _create(self, name: str, owner: str, rows: Mapping[str, Row], podman: bool) -> bool:
        """Create the network in a free subnet of a known address pool.

        With no such subnet, let the engine pick. If it picks a large pool, remember that, delete
        the network and return False, so that the caller tries again.
        """
        labels = {**self._owner_labels, OWNER: owner, MADE: str(time.time())}
        options = {"isolate": "true"} if podman else _docker_options(name, rows["bridge"])
        body = {"Name": name, "CheckDuplicate": True, "Driver": "bridge", "Options": options}
        if free := next(self._free(rows.values()), None):
            pool, subnet = free
            addresses = {"Driver": "default", "Config": [{"Subnet": str(subnet)}]}
            await self._client.networks.create(
                body | {"Labels": labels | {POOL: pool}, "IPAM": addresses}
            )
            return True
        # The engine picks, since it knows the host's routes and the operator's ranges.
        made = await self._client.networks.create(body | {"Labels": labels})
        large = [each for each in subnets([await made.show()]) if each.prefixlen < PREFIX]
        if large:
            await made.delete()
            self._pools = {str(large[0])}
        return not large

    def _free(self, rows: Collection[Row]) -> Iterator[tuple[str, IPv4Network]]:
        taken = subnets(rows)
        for pool in sorted(self._pools.union(labels_of(row).get(POOL, "") for row in rows) - {""}):
            for subnet in IPv4Network(pool).subnets(new_prefix=PREFIX):
                if not any(map(subnet.overlaps, taken)):
                    yield pool, subnet

    async def join(self, name: str, container: str) -> None:
        body = {"Container": container, "EndpointConfig": {"GwPriority": -1}}
        doing = f"attach the container {container} to a machine's network"
        with self._engine.errors(doing), _unless("already (exists|connected|attached)"):
            await (await self._client.networks.get(name)).connect(body)

    async def remove(self, owner: str) -> None:
        with self._engine.errors(f"remove the network of {owner}", write=True):
            for row in await self._ours(f"{OWNER}={owner}"):
                if labels_of(row)[OWNER] == owner:
                    await self._remove(row)

    async def tidy(self, containers: Collection[str]) -> None:
        """Remove the networks that a crash has left, and attach again any container made anew.

        `containers` are the names of all of this provider's containers.
        """
        with suppress(AdapterError), self._engine.errors("tidy networks"):
            rows = await self._ours(OWNER)
            in_use = {row["Name"] for row in rows if labels_of(row)[OWNER] in containers}
            for container in self._attach:
                with _unless("no such"):
                    seen = await self._client.containers.container(container).show()
                    for name in in_use - seen["NetworkSettings"]["Networks"].keys():
                        await self.join(name, container)
            for row in rows:
                if row["Name"] not in in_use and is_left(labels_of(row)):
                    await self._remove(row)

    async def _ours(self, label: str) -> list[Row]:
        rows = await self._client.networks.list(filters={"label": [label]})
        ours = (row for row in rows if self._owner_labels.items() <= labels_of(row).items())
        return [row for row in ours if OWNER in labels_of(row)]

    async def _remove(self, row: Row) -> None:
        """Disconnect every container, and delete the network.

        Stopped ones are disconnected too, since a container whose network has gone cannot start
        again.
        """
        gone = "not found|no such|not connected"
        with _unless(gone):
            network = await self._client.networks.get(row["Id"])
            filters = {"network": [row["Name"]]}
            for member in await self._client.containers.list(all=True, filters=filters):
                with _unless(gone):
                    await network.disconnect({"Container": member.id, "Force": True})
            await network.delete()


def _docker_options(name: str, default: Row) -> dict[str, str]:
    """Return a bridge's options: the default bridge's MTU, and a name that begins with "hostler".

    The name lets one firewall rule cover all machines.
    """
    mtu = {key: value for key, value in (default.get("Options") or {}).items() if key == MTU}
    return mtu | {"com.docker.network.bridge.name": f"hostler{digest(name)[:8]}"}


@contextmanager
def _unless(words: str) -> Iterator[None]:
    """Carry on after the block if the engine refuses with these words."""
    from aiodocker import DockerError

    try:
        yield
    except DockerError as error:
        if not re.search(rf"(?<!non-){words}", error.message.lower()):
            raise
