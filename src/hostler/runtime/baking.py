"""Gives the baker what it needs of a running hostler."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from hostler.config import Setup
from hostler.core.engine import Core
from hostler.errors import NoCapacity
from hostler.runtime.executor import stopping
from hostler.runtime.logs.logger import Logger

ROOM_INTERVAL = 1.0


class BakingService:
    """The `BakerRuntime` of a running hostler. `reconfigure` applies `with_room` afresh."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        reconfigure: Callable[[], Awaitable[None]],
        logger: Logger,
    ) -> None:
        self._core = core
        self._setup = setup
        self._reconfigure = reconfigure
        self._logger = logger
        self._building_on = ""

    @property
    def setup(self) -> Setup:
        return self._setup()

    def is_active(self, pool: str) -> bool:
        mode = self._core.queries.pool(pool).mode
        return mode == "active" and self.setup.config.pools[pool].max_machines > 0

    def with_room(self, setup: Setup) -> Setup:
        """Return the setup with the cap of the provider that is baking lowered by one.

        The core does not see a build's machines, so this keeps all of them together under the cap.
        """
        entry = setup.spec.providers.get(self._building_on)
        if not (entry and entry.max_machines):
            return setup
        lowered = {entry.name: replace(entry, max_machines=entry.max_machines - 1)}
        spec = replace(setup.spec, providers={**setup.spec.providers, **lowered})
        return replace(setup, spec=spec)

    @asynccontextmanager
    async def room_on(self, provider: str) -> AsyncIterator[None]:
        if (cap := self.setup.config.providers[provider].max_machines) is None:
            yield
            return
        if not cap:
            raise NoCapacity(f"providers.{provider}.max_machines is 0")
        self._building_on = provider
        try:
            await self._reconfigure()
            while self._core.queries.machines_by_pool(provider).total() >= cap:
                await asyncio.sleep(ROOM_INTERVAL)
            yield
        finally:
            self._building_on = ""
            if not stopping():
                await self._reconfigure()

    def report(self, kind: str, message: str, warning: bool = False) -> None:
        self._logger.log(kind, message, logging.WARNING if warning else logging.INFO)

    def redact(self, text: str) -> str:
        return self._logger.redact(text)
