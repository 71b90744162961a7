"""Keeps adapters' key-value notes in the database, so that the next leader finds them."""

import asyncio
import hmac
import time
from contextlib import suppress

from hostler.adapters import Installation, Notes
from hostler.config.server import ServerConfig
from hostler.core.model.records import Memo
from hostler.errors import StateError
from hostler.store import History, Store, read_secret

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
    return _installation(server, store.history, store.installation_id, store.secret)


def installation_at(server: ServerConfig) -> Installation:
    """Return that identity without taking the state's lock. Its notes can only be read."""
    history = History.read_only(server.state)
    secret = read_secret(server.state, server.key)
    return _installation(server, history, history.installation_id(), secret)


def _installation(server: ServerConfig, history: History, own_id: str, key: bytes) -> Installation:
    secret = hmac.digest(key, b"adapters", "sha256")
    return Installation(server.name, own_id, server.data_dir, secret, StoredNotes(history))
