"""Run the cache servers that outlive machines: a container and a volume for each pool and forge."""

import asyncio
import hmac
import json
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hostler.adapters import Installation, PoolView
from hostler.core.reports import Power
from hostler.errors import AdapterError, Unavailable
from hostler.guest.boot import cache_server
from hostler.guest.launch import CacheServer
from hostler.guest.scripts import digest
from hostler.providers.docker import container
from hostler.providers.docker.config import ContainerOptions, DockerConfig
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.images import Images, StillPulling
from hostler.providers.docker.limits import ResourcePlan
from hostler.providers.docker.networks import Networks

LABEL = "hostler.cache"  # its value is the installation's id
SHAPE = "hostler.shape"  # a digest of the server's settings, to detect drift
USES = "hostler.caches"  # on a machine: the names of the servers whose address it has
DIRECTORY = "/cache"
INTERVAL = 10.0
START_TIMEOUT = 20.0  # how long a create waits for a server that is about to start

Pool = tuple[PoolView, str, ContainerOptions]  # with its image and its options

# Creates under way, by their servers' names. Those of the config before a reload count too.
_offered: Counter[str] = Counter()


@dataclass(frozen=True, slots=True)
class _Plan:
    """One wanted server.

    It runs with its pool's image and options, so it has the runner program.
    """

    name: str
    port: int
    server: CacheServer
    pool: Pool


class Caches:
    """Keeps the wanted cache servers running, and connects new machines to them."""

    def __init__(
        self,
        engine: Engine,
        images: Images,
        networks: Networks,
        resources: Callable[[], Awaitable[ResourcePlan]],
        config: DockerConfig,
        installation: Installation,
        owner_labels: Mapping[str, str],
        pools: Sequence[Pool],
    ) -> None:
        self._engine = engine
        self._images = images
        self._networks = networks
        self._resources = resources
        self._size = config.cache_size or 0
        self._secret = installation.secret
        self._of_machines = [
            *(f"{key}={value}" for key, value in owner_labels.items()),
            "hostler.machine",
        ]
        self._owner_labels = {**owner_labels, LABEL: installation.id}
        self._plans: dict[tuple[str, str], _Plan] = {}
        for pool in pools if self._size else ():
            if pool[2].network == "host" and not config.cache_on_every_address:
                continue  # `validate` refuses its machines
            for server in pool[0].cache_servers:
                key = server.key, pool[0].name
                name = f"{installation.prefix}-cache-{digest(repr((owner_labels, key)))[:8]}"
                on_host = sum(plan.pool[2].network == "host" for plan in self._plans.values())
                port = config.cache_port + (on_host if pool[2].network == "host" else 0)
                self._plans.setdefault(key, _Plan(name, port, server, pool))
        self._current: dict[str, tuple[str, str]] = {}  # by name: its id, and "URL SECRET"
        self._hurry = asyncio.Event()
        self._next_round: asyncio.Event | None = None  # of `maintain`, while that runs
        self._tidied = False
        self._failing: set[str] = set()

    @asynccontextmanager
    async def offer(
        self, pool: PoolView, network: str | None
    ) -> AsyncIterator[tuple[dict[str, str], dict[str, Any]]]:
        """Yield "URL SECRET" by server key, and additions to the create that runs within the block.

        `network` is the machine's own, if it has one. A server that is down is left out, since a
        job still runs without it.
        """
        plans = [self._plans[server.key, pool.name] for server in pool.cache_servers if self._size]
        if self._next_round and not all([await self._address_of(plan) for plan in plans]):
            await self._await_a_round()
        found, names, hosts = {}, [], []
        _offered.update(plan.name for plan in plans)
        try:
            for plan in plans:
                try:
                    if address := await self._address_of(plan):
                        if network:
                            hosts.append(f"{plan.name}:{await self._join(plan, network)}")
                        found[plan.server.key] = address
                        names.append(plan.name)
                except AdapterError as error:
                    self._warn_once(plan.name, f"a job runs with no lasting cache: {error}")
            more = {
                "Labels": {USES: " ".join(names)},
                "Env": [f"HOSTLER_CACHES=/{container.CACHES}"] if found else [],
                "HostConfig": {"ExtraHosts": hosts},
            }
            yield found, more
        finally:
            _offered.subtract(plan.name for plan in plans)

    async def maintain(self) -> None:
        """Reconcile the servers at intervals, until cancelled."""
        try:
            while True:
                done, self._next_round = self._next_round or asyncio.Event(), asyncio.Event()
                self._hurry.clear()
                await self.reconcile()
                done.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(INTERVAL):
                        await self._hurry.wait()
        finally:
            self._next_round = None

    async def reconcile(self) -> None:
        """Start, replace and remove servers. One that a machine uses is never removed."""
        await self._tidy()
        for plan in self._plans.values():
            try:
                self._current[plan.name] = await self._running(plan)
                self._failing.discard(plan.name)
            except StillPulling:
                pass
            except (AdapterError, OSError) as error:
                self._warn_once(plan.name, f"jobs run with no lasting cache: {error}")

    async def _await_a_round(self) -> None:
        self._hurry.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(START_TIMEOUT):
                if self._next_round:
                    await self._next_round.wait()

    async def _address_of(self, plan: _Plan) -> str:
        """Return the server's "URL SECRET" if its last known container still runs, or ""."""
        ref, address = self._current.get(plan.name, ("", ""))
        with suppress(AdapterError), self._engine.errors("inspect a cache server"):
            handle = self._engine.client.containers.container(ref)
            if ref and (await handle.show())["State"]["Status"] == "running":
                return address
        return ""

    async def _join(self, plan: _Plan, network: str) -> str:
        """Connect the server to a machine's network, and return its IP address there."""
        await self._networks.join(network, plan.name)
        with self._engine.errors(f"inspect the cache server {plan.name}"):
            seen = await self._engine.client.containers.container(plan.name).show()
            return str(seen["NetworkSettings"]["Networks"][network]["IPAddress"])

    async def _is_in_use(self, name: str) -> bool:
        """Return whether a machine has the server's address. Such a server is never replaced.

        Gitea's jobs also send artifacts through it, and a new server would not know those jobs.
        """
        if _offered[name]:
            return True
        machines = await self._engine.client.containers.list(filters={"label": self._of_machines})
        users = (row["Labels"].get(USES, name).split() for row in machines)
        return bool(_offered[name]) or any(name in used for used in users)

    async def _tidy(self) -> None:
        """Remove the servers that the config does not have. Their volumes stay."""
        if self._tidied:
            return
        wanted = {plan.name for plan in self._plans.values()}
        filters = {"label": [f"{key}={value}" for key, value in self._owner_labels.items()]}
        in_use = False
        try:
            with self._engine.errors("remove an unused cache server"), unless_missing():
                for row in await self._engine.client.containers.list(all=True, filters=filters):
                    ours = self._owner_labels.items() <= row["Labels"].items()
                    if not ours or (name := row["Names"][0].lstrip("/")) in wanted:
                        continue
                    if await self._is_in_use(name):
                        in_use = True
                    else:
                        await row.delete(force=True, v=True)
                        _log("cache.removed", f"removed the cache server {name}: no pool has it")
            self._tidied = not in_use
        except AdapterError as error:
            self._warn_once("", str(error))

    async def _running(self, plan: _Plan) -> tuple[str, str]:
        """Start or replace the server if need be, and return its id and "URL SECRET"."""
        view, image, options = plan.pool
        secret = hmac.digest(self._secret, plan.name.encode(), "sha256").hex()
        # It has another address on each machine's network, so those know it by name.
        host = {"host": "127.0.0.1", None: plan.name}.get(options.network, "")
        settings = {"DIR": DIRECTORY, "HOST": host, "PORT": str(plan.port), "SECRET": secret}
        script = cache_server(plan.server, settings | {"LIMIT": str(self._size)}, view.network)
        body = await self._description(plan, script)
        handle = self._engine.client.containers.container(plan.name)
        with self._engine.errors(f"start the cache server {plan.name}"):
            seen = None
            with unless_missing():
                seen = await handle.show()
            # One that was never started may lack its script.
            unstarted = seen and container.POWER.get(seen["State"]["Status"]) is Power.STARTING
            drifted = seen and seen["Config"]["Labels"].get(SHAPE) != body["Labels"][SHAPE]
            if unstarted or (drifted and not await self._is_in_use(plan.name)):
                await handle.delete(force=True, v=True)
                _log("cache.removed", f"removed the cache server {plan.name}, to make it anew")
                seen, drifted = None, False
            if seen is None:
                await self._images.ensure(image, options.pull)
                await self._engine.client.containers.create(body, name=plan.name)
                await handle.put_archive("/", container.boot_archive(script))  # type: ignore[no-untyped-call]
            if seen is None or seen["State"]["Status"] in ("exited", "stopped"):
                await handle.start()
                seen = await handle.show()
                _log("cache.started", f"started the cache server {plan.name}")
            if drifted:
                raise Unavailable(f"{plan.name} is replaced once the machines that use it go")
            if seen["State"]["Status"] != "running":
                said = "".join(await handle.log(stdout=True, stderr=True, tail=1)).strip()
                raise Unavailable(f"the cache server {plan.name} keeps stopping: {said[-300:]}")
            return seen["Id"], f"http://{host or _address(seen)}:{plan.port} {secret}\n"

    async def _description(self, plan: _Plan, script: str) -> dict[str, Any]:
        _, image, options = plan.pool
        network = options.network or await self._networks.make(plan.name, of_server=True)
        # Root owns a new volume.
        as_root = options.model_copy(update={"user": "0", "network": network})
        body = container.description(
            image, as_root, self._owner_labels, await self._engine.is_podman()
        )
        lasting = {"Binds": [f"{plan.name}:{DIRECTORY}"], "RestartPolicy": {"Name": "always"}}
        resources = await self._resources()
        body = container.merged(body, {"HostConfig": lasting})
        body = resources.limited(body, options, resources.min_slot_memory)
        body["Labels"][SHAPE] = digest(json.dumps([body, script], sort_keys=True, default=str))
        return body

    def _warn_once(self, name: str, message: str) -> None:
        if name not in self._failing:
            self._failing.add(name)
            logging.getLogger("hostler").warning(message, extra={"kind": "cache.failed"})


def _log(kind: str, message: str) -> None:
    logging.getLogger("hostler").info(message, extra={"kind": kind})


def _address(inspected: Mapping[str, Any]) -> str:
    for network in (inspected["NetworkSettings"].get("Networks") or {}).values():
        if network.get("IPAddress"):
            return str(network["IPAddress"])
    raise Unavailable(f"the cache server {inspected['Name'].lstrip('/')} has no IPv4 address")
