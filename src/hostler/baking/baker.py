"""`Baker`: knows each pool's baked image, and builds new ones."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Protocol

from hostler.adapters import Installation
from hostler.baking import build
from hostler.baking.cleaner import Cleaner
from hostler.baking.records import Record, Records
from hostler.config import Setup, digests
from hostler.config.problems import quoted, suggestion
from hostler.core import images
from hostler.errors import HostlerError, PoolNotFound, Refused
from hostler.trials.reports import Callback

LOOK_INTERVAL = 300.0
MIN_KEPT = 10.0  # a replaced image stays so long, for the creates that are under way
MAX_CAUSE = 2000

Key = tuple[str, str]  # a pool, and one of its providers


class BakerRuntime(Protocol):
    """What the baker needs of the running hostler, or of the command that stands in for one."""

    @property
    def setup(self) -> Setup: ...

    def is_active(self, pool: str) -> bool:
        """Whether the pool may have new machines."""

    def room_on(self, provider: str) -> AbstractAsyncContextManager[None]:
        """Take one place under the provider's cap, waiting for it if need be."""

    def report(self, kind: str, message: str, warning: bool = False) -> None: ...

    def redact(self, text: str) -> str: ...


@dataclass(frozen=True, slots=True)
class ImageStatus:
    pool: str
    provider: str
    image: str  # the provider's id for it; empty if there is none
    built_at: float | None
    in_use: bool  # False once the pool's settings have changed, or the image has gone
    step: str  # what a build is doing; empty if none is under way
    error: str  # why the last build failed


class Baker:
    def __init__(
        self, runtime: BakerRuntime, records: Records, us: Installation, callback: Callback
    ) -> None:
        self._runtime = runtime
        self._records = records
        self._us = build.baking_as(us)
        self._callback = callback
        self._steps: dict[Key, str] = {}  # of builds that were asked for, or are under way
        self._cleaner = Cleaner(records, self._us, runtime.report)
        self._build_due, self._look_due = asyncio.Event(), asyncio.Event()

    def image_for(self, pool: str, provider: str) -> str:
        """Return the id of the image that a new machine starts from, or "" for the config's."""
        image = self._image((pool, provider))
        return image.id if image and images.is_used(image, *self._wanted((pool, provider))) else ""

    def status(self) -> list[ImageStatus]:
        rows = []
        for key in sorted({*self._records.of, *self._steps}):
            record, step = self._records.of.get(key) or Record(*key), self._steps.get(key, "")
            image, failures = record.image, record.failures
            is_current = failures and not step and failures.digest == self._wanted(key)[0]
            error = failures.cause if failures and is_current else ""
            if image or step or error:
                ref, at = (image.id, image.at) if image else ("", None)
                rows.append(ImageStatus(*key, ref, at, bool(self.image_for(*key)), step, error))
        return rows

    def problems(self) -> list[dict[str, object]]:
        """Return the failures of pools that bake by themselves, in the form of `status`."""
        return [
            {
                "id": f"bake {row.pool} {row.provider}",
                "message": f"no new image for {row.pool} on {row.provider}: {row.error}",
                "since": failures.at,
            }
            for row in self.status()
            if row.error and self._wanted(key := (row.pool, row.provider))[1]
            if (failures := self._records.of[key].failures)
        ]

    def targets(self, pool: str) -> list[Key]:
        """Return where the pool can have images. Raises `Refused` if that is nowhere."""
        setup = self._runtime.setup
        if pool not in setup.config.pools:
            raise PoolNotFound(f"no pool {quoted(pool)}{suggestion(pool, setup.config.pools)}")
        if not (keys := self._keys(pool)):
            raise Refused(f"no provider of pool {pool} can save images")
        return keys

    def ask(self, pool: str) -> None:
        """Have `run` build the pool's images now."""
        for key in self.targets(pool):
            self._steps.setdefault(key, "waiting for its turn")
        self._build_due.set()

    async def forget(self, pool: str) -> None:
        """Stop using the pool's images. The next `tidy` deletes them."""
        for record in filter(None, map(self._records.of.get, self.targets(pool))):
            self._replace_image(record, None)
        await self._records.save()
        self.wake()

    def wake(self) -> None:
        """Look again now, as after a reload, or a create from a baked image that failed."""
        self._build_due.set()
        self._look_due.set()

    async def run(self) -> None:
        """Build, one image at a time, and tidy, until cancelled."""
        async with asyncio.TaskGroup() as loops:
            loops.create_task(self._keep_building())
            loops.create_task(self._keep_tidying())

    async def build(self, key: Key, by_hand: bool) -> None:
        """Build one image, and move the pool to it. `status` then tells of a failure."""
        setup, (pool, provider), digest = self._runtime.setup, key, self._wanted(key)[0]
        record = self._records.of.setdefault(key, Record(*key))
        name = build.new_image_name(self._us)

        def say(message: str, *, warning: bool = False) -> None:
            if not warning:
                self._steps[key] = self._runtime.redact(message)
            self._runtime.report("image.baking", f"{pool} on {provider}: {message}", warning)

        # It counts as failed until it succeeds, so that a crash backs off too.
        failures = images.one_more(record.failures, digest, time.time(), "hostler stopped midway")
        record.failures = failures
        self._cleaner.building_on, self._cleaner.spared[name] = provider, inf
        self._steps[key] = "waiting for room under the provider's max_machines"
        try:
            await self._records.save()
            async with (
                self._runtime.room_on(provider),
                build.adapter(setup.config, provider, self._us) as adapter,
            ):
                saved = await build.build(setup, pool, adapter, name, self._callback, say)
            self._replace_image(record, images.Baked(saved.id, name, digest, time.time(), by_hand))
            await self._records.save()
            self._runtime.report("image.baked", f"{pool} on {provider}: machines use {saved.id}")
        except Exception as error:  # even a plugin's bug may not end a running hostler
            cause = self._runtime.redact(_cause(error))[:MAX_CAUSE]
            record.failures = replace(failures, at=time.time(), cause=cause)
            self._runtime.report("image.failed", f"{pool} on {provider}: {cause}", True)
        finally:
            self._cleaner.building_on = ""
            del self._cleaner.spared[name], self._steps[key]

    async def tidy(self, at_once: bool = False) -> None:
        """Delete the images that no pool uses, and the machines that builds have left.

        `at_once` spares no replaced image, for when no create can be under way.
        """
        if not self._records.of:
            return
        for key, record in self._records.of.items():
            if record.image and not self._keeps(key, record.image):
                self._replace_image(record, None)
        self._cleaner.spare_none_before(inf if at_once else time.time())
        await self._records.save()  # before anything is deleted
        setup = self._runtime.setup
        for name in sorted({provider for _, provider in self._records.of} & setup.providers.keys()):
            try:
                async with (
                    build.adapter(setup.config, name, self._us) as provider,
                    asyncio.timeout(3 * provider.traits.timeout),
                ):
                    await self._cleaner.clean(provider)
            except Exception as error:
                message = f"{name}: old images were not deleted: {_cause(error)}"
                self._runtime.report("image.not_deleted", message, True)

    async def _keep_tidying(self) -> None:
        while True:
            self._look_due.clear()
            with suppress(HostlerError):  # the state cannot be written, which is reported already
                await self.tidy()
            self._build_due.set()
            await asyncio.sleep(MIN_KEPT)  # so that failing creates do not flood the provider
            ends = (end - time.time() for end in self._cleaner.spared.values())
            await _wait(self._look_due, min((LOOK_INTERVAL, *ends)))

    async def _keep_building(self) -> None:
        while True:
            self._build_due.clear()
            pools = filter(self._runtime.is_active, self._runtime.setup.config.pools)
            times = {key: self._next_build(key) for pool in pools for key in self._keys(pool)}
            self._steps = {k: step for k, step in self._steps.items() if k in self._keys(k[0])}
            due = [*self._steps, *(key for key, at in times.items() if at <= time.time())]
            if due:
                await self.build(due[0], by_hand=due[0] in self._steps)
                self._look_due.set()
            else:
                soonest = min(times.values(), default=inf) - time.time()
                await _wait(self._build_due, min(soonest, LOOK_INTERVAL))

    def _keys(self, pool: str) -> list[Key]:
        setup = self._runtime.setup
        names = setup.config.pools[pool].provider_names if pool in setup.config.pools else ()
        return [(pool, name) for name in names if setup.providers[name].traits.saves_images]

    def _wanted(self, key: Key) -> tuple[str, bool]:
        """Return the digest of the pool's settings, and its `bake`."""
        config = self._runtime.setup.config
        if key not in self._keys(key[0]):
            return "", False
        return digests.baked(config, config.pools[key[0]], key[1]), config.pools[key[0]].bake

    def _image(self, key: Key) -> images.Baked | None:
        image = record.image if (record := self._records.of.get(key)) else None
        return image if image and image.name not in self._cleaner.missing else None

    def _keeps(self, key: Key, image: images.Baked) -> bool:
        digest, bake = self._wanted(key)
        return bool(digest) and images.is_kept(image, bake)

    def _next_build(self, key: Key) -> float:
        if not self._runtime.setup.config.pools[key[0]].bake:
            return inf
        failures = record.failures if (record := self._records.of.get(key)) else None
        return images.next_build(self._image(key), failures, *self._wanted(key))

    def _replace_image(self, record: Record, image: images.Baked | None) -> None:
        if record.image:
            provider = self._runtime.setup.providers.get(record.provider)
            lag = provider.traits.horizon if provider and provider.traits.reads_lag else 0.0
            self._cleaner.spared[record.image.name] = time.time() + max(lag, MIN_KEPT)
        record.image, record.failures = image, None


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, HostlerError) else f"{type(error).__name__}: {error}"


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):  # Python 3.11's `wait_for` can swallow a cancel
            await event.wait()
