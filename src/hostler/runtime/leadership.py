"""Tracks whether this replica still holds the leader lock, and so may act.

With SQLite it always may, because a file lock lasts as long as its process.
"""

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
        """Why another replica may have become the leader, or "" if none can have."""
        return self._logger.redact(self._election.doubt) if self._election else ""

    def was_in_doubt(self) -> bool:
        """Whether leadership is in doubt now, or has been since the last call."""
        doubted, self._doubted = self._doubted, False
        return doubted or bool(self.doubt)

    async def confirmed(self) -> None:
        """Wait until leadership is certain. For a deposed replica this never returns."""
        while self.doubt:
            await asyncio.sleep(CHECK_INTERVAL)

    async def watch(self) -> None:
        """Tell the lock's renewal thread that the event loop is alive, until raising `Deposed`."""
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
