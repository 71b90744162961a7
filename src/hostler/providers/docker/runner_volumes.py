"""Fetch runner programs once for each engine, into a volume that machines mount read-only.

A volume is named after the script and the image that fill it, so every hostler on the engine may
share it. Only the container of the same name ever writes to it, and that runs no job.
"""

import asyncio
import json
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from cachetools import TTLCache

from hostler.adapters import Resource
from hostler.errors import AdapterError, OutcomeUnknown, Unavailable
from hostler.guest.scripts import digest
from hostler.providers.docker import container
from hostler.providers.docker.config import ContainerOptions
from hostler.providers.docker.engine import Engine, unless_missing
from hostler.providers.docker.images import PULL_WAIT, StillPulling

LABEL = "hostler.runners"  # its value is the Unix time at which the volume was made
DIRECTORY = "/hostler-runners"
FETCH_TIMEOUT = 900.0
RETRY_AFTER = 600.0
LEFT_AFTER = 60.0  # a container that has not run for so long was left by a hostler that stopped
KEPT_FOR = 30 * 86400.0


class RunnerVolumes:
    def __init__(self, engine: Engine, owner_labels: Mapping[str, str]) -> None:
        self._engine = engine
        self._owner_labels = owner_labels  # they say who made a volume; anyone may use it
        self._fetches: dict[str, asyncio.Task[str]] = {}  # each gives its volume's label, if any
        self._failed: TTLCache[str, None] = TTLCache(inf, RETRY_AFTER)

    @property
    def _client(self) -> Any:
        return self._engine.client  # its volumes have no types

    async def mount(self, script: str, image: str, options: ContainerOptions) -> dict[str, Any]:
        """Return the additions to a create that mount the volume, filling it first if need be.

        After a failure there are none, and each machine fetches its own runner program.
        """
        if not script:
            return {}
        job = container.description(image, options, {}, await self._engine.is_podman())
        name = f"hostler-runners-{digest(json.dumps([script, job], sort_keys=True, default=str))}"
        if name in self._failed:
            return {}
        if (fetch := self._fetches.get(name)) is None:
            fetch = self._fetches[name] = asyncio.create_task(self._try(name, script, job))
        await asyncio.wait([fetch], timeout=PULL_WAIT)
        if not fetch.done() or fetch.cancelled():
            raise StillPulling("still fetching the runner program", retry_after=1.0)
        if fetch.result() and fetch.result() == await self._label(name):
            binds = {"Binds": [f"{name}:{DIRECTORY}:ro"]}
            return {"Env": [f"HOSTLER_RUNNERS={DIRECTORY}"], "HostConfig": binds}
        if self._fetches.get(name) is fetch:  # it failed, or someone has removed the volume
            del self._fetches[name]
        return {}

    async def resources(self) -> list[Resource]:
        with self._engine.errors("list volumes"):
            names = await self._volumes(only_ours=True)
        return [Resource("runner volume", name, partial(self._delete, name)) for name in names]

    async def close(self) -> None:
        fetches, self._fetches = self._fetches.values(), {}
        for fetch in fetches:
            fetch.cancel()
        await asyncio.gather(*fetches, return_exceptions=True)

    async def _try(self, name: str, script: str, job: dict[str, Any]) -> str:
        try:
            with self._engine.errors("fetch the runner program"):
                if not await self._label(name):
                    await self._remove_old_volumes()
                    await self._make_volume(name)
                async with asyncio.timeout(FETCH_TIMEOUT):
                    await self._fetch(name, script, job)
            return await self._label(name)
        except AdapterError as error:
            self._failed[name] = None
            message = f"each machine will fetch its own runner program, since this failed: {error}"
            logging.getLogger("hostler").warning(message, extra={"kind": "runner.not_shared"})
            return ""

    async def _make_volume(self, name: str) -> None:
        from aiodocker import DockerError

        labels = {**self._owner_labels, LABEL: str(time.time())}
        try:
            await self._client.volumes.create({"Name": name, "Labels": labels})
        except DockerError:
            if not await self._label(name):  # Podman refuses the slower of two that make it
                raise

    async def _fetch(self, name: str, script: str, job: dict[str, Any]) -> None:
        writable = {"Binds": [f"{name}:{DIRECTORY}"]}
        ours = {"User": "0", "Env": [f"HOSTLER_RUNNERS={DIRECTORY}"], "HostConfig": writable}
        made = await self._take_turn(name, container.merged(job, ours))
        try:
            await made.put_archive("/", container.boot_archive(script))
            await made.start()
            if (await made.wait())["StatusCode"]:
                said = "".join(await made.log(stdout=True, stderr=True, tail=3))
                raise Unavailable(" ".join(said.split())[-300:])
        finally:
            with unless_missing():
                await made.delete(force=True, v=True)

    async def _take_turn(self, name: str, body: dict[str, Any]) -> Any:
        """Create the fetching container, once any other of its name has ended or been abandoned."""
        from aiodocker import DockerError

        containers, last_ran, seen = self._engine.client.containers, time.monotonic(), ""
        while True:
            with suppress(OutcomeUnknown), self._engine.errors(f"make the container {name}"):
                return await containers.create(body, name=name)
            await asyncio.sleep(1)
            with suppress(DockerError):  # Podman answers 500 about one that is being removed
                other = await containers.container(name).show()
                if other["State"]["Running"] or other["Id"] != seen:
                    last_ran, seen = time.monotonic(), other["Id"]
                elif time.monotonic() > last_ran + LEFT_AFTER:
                    await containers.container(name).delete(force=True, v=True)

    async def _label(self, name: str) -> str:
        """Return the volume's label, which is its time of creation, or "" if it does not exist."""
        with self._engine.errors(f"look for the volume {name}"):
            return (await self._volumes()).get(name, "")

    async def _volumes(self, only_ours: bool = False) -> dict[str, str]:
        rows = (await self._client.volumes.list(filters={"label": [LABEL]}))["Volumes"] or ()
        if only_ours:
            rows = [row for row in rows if self._owner_labels.items() <= row["Labels"].items()]
        return {row["Name"]: row["Labels"][LABEL] for row in rows}

    async def _remove_old_volumes(self) -> None:
        """Delete old volumes.

        The engine keeps those in use, and any other is refilled on demand.
        """
        for name, made_at in (await self._volumes()).items():
            if float(made_at) < time.time() - KEPT_FOR:
                await self._delete(name)

    async def _delete(self, name: str) -> bool:
        from aiodocker import DockerError

        with self._engine.errors(f"delete the volume {name}"), suppress(DockerError):
            await (await self._client.volumes.get(name)).delete()
        return not await self._label(name)
