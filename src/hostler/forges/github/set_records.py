"""Remember which scale sets this installation uses, so that a config change leaves none behind.

All its forges share one note, since a set can pass from one forge's name to another's.
"""

import asyncio
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from pydantic import TypeAdapter, ValidationError

from hostler.adapters import Notes
from hostler.forges.github.config import GitHubConfig

NOTE = "github/scale-sets"


@dataclass(frozen=True, slots=True)
class SetRecord:
    """One scale set. Its fields are stored in the state."""

    url: str
    scope: str
    id: int
    name: str
    forge: str
    pool: str  # empty once another set has taken its place

    def is_in(self, config: GitHubConfig) -> bool:
        return (self.url, self.scope.lower()) == (config.url, config.scope.lower())

    def is_same_set(self, other: "SetRecord") -> bool:
        return (self.url, self.scope.lower(), self.id) == (other.url, other.scope.lower(), other.id)


_ENTRIES = TypeAdapter(list[SetRecord])
_locks: WeakKeyDictionary[Notes, asyncio.Lock] = WeakKeyDictionary()


class SetRecords:
    """One forge's view of the shared note."""

    def __init__(self, notes: Notes, forge: str) -> None:
        self._notes, self.forge = notes, forge
        self._lock = _locks.setdefault(notes, asyncio.Lock())

    async def entries(self) -> list[SetRecord]:
        return [entry for entry in await self._all() if entry.forge == self.forge]

    async def record(self, new: SetRecord) -> None:
        """Record a set. If its pool had another, that one stays on record with no pool."""

        def displaced(old: SetRecord) -> SetRecord:
            return replace(old, pool="") if (old.forge, old.pool) == (new.forge, new.pool) else old

        async with self._lock:
            others = [displaced(old) for old in await self._all() if not old.is_same_set(new)]
            await self._write([*others, new])

    async def forget(self, gone: SetRecord) -> None:
        async with self._lock:
            await self._write([old for old in await self._all() if not old.is_same_set(gone)])

    async def renew(self) -> None:
        """Write the note again, since old notes are pruned with the state's history."""
        async with self._lock:
            if entries := await self._all():
                await self._write(entries)

    async def _all(self) -> list[SetRecord]:
        try:
            return _ENTRIES.validate_json(await self._notes.read(NOTE))
        except ValidationError:  # as when there is no note yet
            return []

    async def _write(self, entries: list[SetRecord]) -> None:
        await self._notes.write(NOTE, _ENTRIES.dump_json(entries).decode())
