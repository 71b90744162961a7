"""Gives the baker what it needs of a running hostler."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from hostler.config import Config, Setup
from hostler.core.engine import Core
from hostler.core.spec import Spec
from hostler.errors import NoCapacity
from hostler.runtime.executor import stopping
from hostler.runtime.logs.logger import Logger

ROOM_INTERVAL, ROOM_TIMEOUT = 1.0, 900.0


class BakingService:
    """The `BakerRuntime` of a running hostler. `apply_room` puts `with_room` into force."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        apply_room: Callable[[], Awaitable[None]],
        logger: Logger,
    ) -> None:
        self._core = core
        self._setup = setup
        self._apply_room = apply_room
        self._logger = logger
        self._baking_on = ""

    @property
    def setup(self) -> Setup:
        return self._setup()

    def is_active(self, pool: str) -> bool:
        mode = self._core.queries.pool(pool).mode
        return mode == "active" and self.setup.config.pools[pool].max_machines > 0

    def with_room(self, spec: Spec, config: Config) -> Spec:
        """Return the spec with the config's caps, less one on the provider that is baking.

        The core does not see a build's machines, so this keeps all of them together under the cap.
        """
        providers = {
            name: replace(
                spec.providers[name], max_machines=max(0, cap - (name == self._baking_on))
            )
            for name, table in config.providers.items()
            if (cap := table.max_machines)
        }
        return replace(spec, providers={**spec.providers, **providers})

    @asynccontextmanager
    async def room_on(self, provider: str) -> AsyncIterator[None]:
        if (cap := self.setup.config.providers[provider].max_machines) is None:
            yield
            return
        self._baking_on, deadline = provider, time.monotonic() + ROOM_TIMEOUT
        try:
            await self._apply_room()
            while self._core.queries.machines_by_pool(provider).total() >= cap:
                if not cap or time.monotonic() > deadline:
                    raise NoCapacity(f"there is no room under providers.{provider}.max_machines")
                await asyncio.sleep(ROOM_INTERVAL)
            yield
        finally:
            self._baking_on = ""
            if not stopping():
                await self._apply_room()

    def report(self, kind: str, message: str, warning: bool = False) -> None:
        self._logger.log(kind, message, logging.WARNING if warning else logging.INFO)

    def redact(self, text: str) -> str:
        return self._logger.redact(text)
