"""The cache servers that outlast machines: a container and a volume for each pool and forge."""

import asyncio
import hmac
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hostler.adapters import Installation, PoolView
from hostler.errors import AdapterError, Unavailable
from hostler.guest.boot import cache_server
from hostler.guest.launch import CacheServer
from hostler.guest.scripts import digest
from hostler.providers.docker import container
from hostler.providers.docker.config import ContainerOptions, DockerConfig
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.images import Images
from hostler.providers.docker.limits import Budget
from hostler.providers.docker.networks import Networks

LABEL = "hostler.cache"  # its value is the installation's id
SHAPE = "hostler.shape"
USES = "hostler.caches"  # on a machine: the names of the servers whose address it has
DIRECTORY = "/cache"

Pool = tuple[PoolView, str, ContainerOptions]  # with its image and its options


@dataclass(frozen=True, slots=True)
class _Plan:
    """A server runs as the machines of its pool do, whose image has its runner."""

    name: str
    port: int
    server: CacheServer
    pool: Pool


class Caches:
    def __init__(
        self,
        engine: Engine,
        images: Images,
        networks: Networks,
        budget: Callable[[], Awaitable[Budget]],
        config: DockerConfig,
        installation: Installation,
        marks: Mapping[str, str],
        pools: Sequence[Pool],
    ) -> None:
        self._engine = engine
        self._images = images
        self._networks = networks
        self._budget = budget
        self._size = config.cache_size or 0
        self._secret = installation.secret
        self._of_machines = [*(f"{key}={value}" for key, value in marks.items()), "hostler.machine"]
        self._marks = {**marks, LABEL: installation.id}
        self._plans: dict[tuple[str, str], _Plan] = {}
        for pool in pools if self._size else ():
            for server in pool[0].cache_servers:
                key = server.key, pool[0].name
                name = f"{installation.prefix}-cache-{digest(repr((marks, key)))[:8]}"
                on_host = sum(plan.pool[2].network == "host" for plan in self._plans.values())
                port = config.cache_port + (on_host if pool[2].network == "host" else 0)
                self._plans.setdefault(key, _Plan(name, port, server, pool))
        self._tending = asyncio.Lock()
        self._tidied = False
        self._failing: set[str] = set()

    async def offer(
        self, pool: PoolView, network: str | None
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """By each server's key, "URL SECRET", and what the machine's create takes besides.

        `network` is the machine's own, if it has one. A job with no server is slower, but runs.
        """
        found, names, hosts = {}, [], []
        async with self._tending:
            await self._tidy()
            for server in pool.cache_servers if self._size else ():
                plan = self._plans[server.key, pool.name]
                try:
                    address = await self._running(plan)
                    if network:
                        hosts.append(f"{plan.name}:{await self._join(plan, network)}")
                    found[server.key] = address
                    names.append(plan.name)
                    self._failing.discard(plan.name)
                except (AdapterError, OSError) as error:
                    self._complain(plan.name, f"jobs run with no lasting cache: {error}")
        return found, {
            "Labels": {USES: " ".join(names)},
            "Env": [f"HOSTLER_CACHES=/{container.CACHES}"] if found else [],
            "HostConfig": {"ExtraHosts": hosts},
        }

    async def _join(self, plan: _Plan, network: str) -> str:
        """Its address there."""
        await self._networks.join(network, plan.name)
        with self._engine.errors(f"inspect the cache server {plan.name}"):
            seen = await self._engine.client.containers.container(plan.name).show()
            return str(seen["NetworkSettings"]["Networks"][network]["IPAddress"])

    async def _is_in_use(self, name: str) -> bool:
        """Gitea's jobs also send artifacts through it, and a new server would not know them."""
        machines = await self._engine.client.containers.list(filters={"label": self._of_machines})
        return any(name in row["Labels"].get(USES, name).split() for row in machines)

    async def _tidy(self) -> None:
        """Stop the servers that the config no longer has. Their volumes stay."""
        if self._tidied:
            return
        wanted = {plan.name for plan in self._plans.values()}
        filters = {"label": [f"{key}={value}" for key, value in self._marks.items()]}
        in_use = False
        try:
            with self._engine.errors("remove an unused cache server"), unless_missing():
                for row in await self._engine.client.containers.list(all=True, filters=filters):
                    ours = self._marks.items() <= row["Labels"].items()
                    if not ours or (name := row["Names"][0].lstrip("/")) in wanted:
                        continue
                    if await self._is_in_use(name):
                        in_use = True
                    else:
                        await row.delete(force=True, v=True)
            self._tidied = not in_use
        except AdapterError as error:
            self._complain("", str(error))

    async def _running(self, plan: _Plan) -> str:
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
            if seen and (
                seen["Config"]["Labels"].get(SHAPE) != body["Labels"][SHAPE]
                or seen["State"]["Status"] in ("created", "configured", "initialized")
            ):
                if seen["State"]["Status"] == "running" and await self._is_in_use(plan.name):
                    raise Unavailable(f"{plan.name} is replaced once the machines that use it go")
                await handle.delete(force=True, v=True)
                seen = None
            if seen is None:
                await self._images.ensure(image, options.pull)
                await self._engine.client.containers.create(body, name=plan.name)
                await handle.put_archive("/", container.boot_archive(script))  # type: ignore[no-untyped-call]
            if seen is None or seen["State"]["Status"] in ("exited", "stopped"):
                await handle.start()
                seen = await handle.show()
            if seen["State"]["Status"] != "running":
                said = "".join(await handle.log(stdout=True, stderr=True, tail=1)).strip()
                raise Unavailable(f"the cache server {plan.name} keeps stopping: {said[-300:]}")
            return f"http://{host or _address(seen)}:{plan.port} {secret}\n"

    async def _description(self, plan: _Plan, script: str) -> dict[str, Any]:
        _, image, options = plan.pool
        network = options.network or await self._networks.make(plan.name, of_server=True)
        # Root owns a new volume.
        as_root = options.model_copy(update={"user": "0", "network": network})
        body = container.description(image, as_root, self._marks, await self._engine.is_podman())
        lasting = {"Binds": [f"{plan.name}:{DIRECTORY}"], "RestartPolicy": {"Name": "always"}}
        budget = await self._budget()
        body = container.merged(body, {"HostConfig": lasting})
        body = budget.limited(body, options, budget.least_share)
        body["Labels"][SHAPE] = digest(json.dumps([body, script], sort_keys=True, default=str))
        return body

    def _complain(self, name: str, message: str) -> None:
        if name not in self._failing:
            self._failing.add(name)
            logging.getLogger("hostler").warning(message, extra={"kind": "cache.failed"})


def _address(inspected: Mapping[str, Any]) -> str:
    for network in (inspected["NetworkSettings"].get("Networks") or {}).values():
        if network.get("IPAddress"):
            return str(network["IPAddress"])
    raise Unavailable(f"the cache server {inspected['Name'].lstrip('/')} has no IPv4 address")
