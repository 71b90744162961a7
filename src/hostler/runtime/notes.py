"""Keeps adapters' key-value notes in the database, so that the next leader finds them."""

import asyncio
import time
from contextlib import suppress

from hostler.adapters import Notes
from hostler.core.model.records import Memo
from hostler.errors import StateError
from hostler.store import History

PREFIX = "adapter/"


class StoredNotes(Notes):
    """Falls back on memory alone while the database cannot be reached."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history

    async def read(self, name: str) -> str:
        if known := await super().read(name):
            return known
        with suppress(StateError):
            memo = await asyncio.to_thread(self._history.record, "memo", PREFIX + name)
            if isinstance(memo, Memo):
                return str(memo.value)
        return ""

    async def write(self, name: str, text: str) -> None:
        await super().write(name, text)
        with suppress(StateError):
            await asyncio.to_thread(self._history.keep_notes, {PREFIX + name: text}, time.time())
