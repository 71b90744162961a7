"""Keeps adapters' key-value notes in the database, so that the next leader finds them."""

import asyncio
import hmac
import time
from contextlib import suppress

from hostler.adapters import Installation, Notes
from hostler.config.server import ServerConfig
from hostler.core.model.records import Memo
from hostler.errors import StateError
from hostler.store import History, Store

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


def installation_of(store: Store, server: ServerConfig) -> Installation:
    """Return the identity that adapters get, with its notes in this store."""
    secret = hmac.digest(store.secret, b"adapters", "sha256")
    notes = StoredNotes(store.history)
    return Installation(server.name, store.installation_id, server.data_dir, secret, notes)
