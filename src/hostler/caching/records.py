"""An entry's record in its store, from which the index is rebuilt at each start."""

import asyncio
import re
from concurrent.futures import Executor
from contextlib import closing, suppress

from pydantic import TypeAdapter, ValidationError

from hostler.caching.entries import Entry, Repo
from hostler.caching.stores import RECORD, Store

MAX_RECORD = 16384
_OURS = re.compile(rf"[0-9a-f]{{32}}({re.escape(RECORD)})?")
_ENTRY = TypeAdapter(Entry)


def record_of(entry: Entry) -> bytes:
    return _ENTRY.dump_json(entry)


def our_sizes(store: Store) -> dict[str, int]:
    """Return the size of each object that is part of an entry. The store may hold others."""
    return {name: size for name, size in store.sizes() if _OURS.fullmatch(name)}


async def read_all(store: Store, threads: Executor) -> tuple[list[Entry], dict[str, int]]:
    """Return the newest whole entry of each key, and the size of all that is ours, by id.

    Raises `OSError`.
    """
    run = asyncio.get_running_loop().run_in_executor
    sizes = await run(threads, our_sizes, store)
    ids = list({name.removesuffix(RECORD) for name in sizes})

    def read(name: str) -> Entry | None:
        with suppress(FileNotFoundError, ValidationError):
            with closing(store.open(name + RECORD)) as file:
                entry = _ENTRY.validate_json(file.read(MAX_RECORD))
            return entry if (entry.id, entry.size) == (name, sizes.get(name)) else None
        return None

    newest: dict[tuple[Repo, str, str, str], Entry] = {}
    for first in range(0, len(ids), 1000):
        found = await asyncio.gather(*(run(threads, read, n) for n in ids[first : first + 1000]))
        for entry in filter(None, found):
            place = entry.repo, entry.ref, entry.version, entry.key
            newest[place] = max(entry, newest.get(place, entry), key=lambda e: e.created_at)
    return list(newest.values()), {name: sizes.get(name, 0) for name in ids}
