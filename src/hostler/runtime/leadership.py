"""Whether this process may still act. With SQLite it always may, since its lock ends with it."""

import asyncio

from hostler.errors import Deposed
from hostler.runtime.logs.logger import Logger
from hostler.store.election import Election

CHECK_INTERVAL = 0.1


class Leadership:
    def __init__(self, election: Election | None, logger: Logger) -> None:
        self._election = election
        self._logger = logger
        self._doubted = False

    @property
    def doubt(self) -> str:
        """Why another replica may be leading by now. Empty while none can be."""
        return self._logger.redact(self._election.doubt) if self._election else ""

    def was_in_doubt(self) -> bool:
        """Now, or at any time since this was last asked."""
        doubted, self._doubted = self._doubted, False
        return doubted or bool(self.doubt)

    async def confirmed(self) -> None:
        """Return once there is no doubt: at once, after the next renewal, or never."""
        while self.doubt:
            await asyncio.sleep(CHECK_INTERVAL)

    async def watch(self) -> None:
        """Show the lock's keeper that the loop is alive. Raises `Deposed`, and never returns."""
        if self._election is None:
            await asyncio.Event().wait()
            return
        while not self._election.deposed:
            self._election.heartbeat()
            if doubt := self.doubt:
                self._doubted = True
                message = f"starting nothing until the lock is renewed: {doubt}"
                self._logger.warn_once("lock", "state.stalled", message)
            elif self._logger.resolved("lock"):
                self._logger.info("state.recovered", "the lock has been renewed")
            await asyncio.sleep(CHECK_INTERVAL)
        raise Deposed(self.doubt)
