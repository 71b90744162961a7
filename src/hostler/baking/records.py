"""What the state holds about baked images."""

import asyncio
import time
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from hostler.core.images import Baked, Failures
from hostler.store import History

NOTE = "baking/records"


@dataclass(slots=True)
class Record:
    """Of one pool on one provider. It is stored before a build creates anything there."""

    pool: str
    provider: str
    image: Baked | None = None
    failures: Failures | None = None


@dataclass(slots=True)
class Records:
    """All records, as one note. It is saved again now and then, since old notes are pruned."""

    history: History
    of: dict[tuple[str, str], Record] = field(default_factory=dict)  # by pool and provider
    _saving: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def load(self) -> None:
        """Raises `StateError`. Going on with no records would delete every image."""
        for note in await asyncio.to_thread(self.history.notes, NOTE):
            self.of = {(r.pool, r.provider): r for r in _AS_JSON.validate_python(note)}

    async def save(self) -> None:
        async with self._saving:
            note = _AS_JSON.dump_python(list(self.of.values()), mode="json")
            await asyncio.to_thread(self.history.keep_notes, {NOTE: note}, time.time())


_AS_JSON = TypeAdapter(list[Record], config={"defer_build": True})
