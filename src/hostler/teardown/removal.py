"""Plans and carries out a teardown."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from hostler.baking.records import Records
from hostler.config import Config
from hostler.core.model.records import Machine, Runner
from hostler.errors import AdapterError
from hostler.runtime.notes import installation_at, installation_of
from hostler.store import Store
from hostler.teardown import inventory
from hostler.teardown.drain import drain
from hostler.teardown.inventory import UNREAD, Item
from hostler.util.retries import delays

TIMEOUT = 300.0  # for one thing to go
AT_ONCE = 8

Fate = Literal["remove", "removed", "keep", "failed"]


@dataclass(frozen=True, slots=True)
class Row:
    """The field names are those of the command's JSON."""

    fate: Fate
    kind: str
    place: str
    name: str
    note: str


def _row(item: Item, fate: Fate, note: str = "") -> Row:
    return Row(fate, item.kind, item.place, item.name, note)


def _as_planned(item: Item) -> Row:
    return _row(
        item, "failed" if item.kind == UNREAD else "remove" if item.delete else "keep", item.note
    )


async def plan(config: Config) -> list[Item]:
    """Return what there is now. hostler may be running."""
    async with inventory.taken(config, installation_at(config.server)) as items:
        return items


def shown(items: list[Item]) -> list[Row]:
    return list(map(_as_planned, items))


async def remove(
    config: Config, planned: list[Item], force: bool, say: Callable[[str], None]
) -> list[Row]:
    """Remove it all, and return what became of each thing. hostler must be stopped."""
    server = config.server
    with closing(Store.open(server.state, server.key)) as store:
        in_use = any(isinstance(record, Machine | Runner) for record in store.load()[0])
    if in_use:
        await drain(config, force, say)
    with closing(Store.open(server.state, server.key)) as store:
        async with inventory.taken(config, installation_of(store, server)) as items:
            unread = {item.place for item in items if item.kind == UNREAD}
            gone = (i for i in planned if i.delete and i not in items and i.place not in unread)
            rows = [_row(item, "removed") for item in gone] + await _delete_all(items, force)
        if all(row.fate == "removed" for row in rows if row.kind == "image"):
            await Records(store.history).save()  # with no image
    return rows


async def _delete_all(items: list[Item], force: bool) -> list[Row]:
    """Delete what the state did not know of, as after a restore, and all that is not a machine."""
    # Which machine such a runner is on is not known.
    may_have_jobs = any(i.busy or (i.kind, i.name) == (UNREAD, "runners") for i in items)
    turns = asyncio.Semaphore(AT_ONCE)

    async def delete(item: Item) -> Row:
        if not item.delete:
            return _as_planned(item)
        if not force and (item.busy or (may_have_jobs and item.kind == "machine")):
            return _row(item, "failed", "it may have a job; try again later, or give --force")
        async with turns:
            return await _delete(item)

    rows: list[Row] = []
    for kind in dict.fromkeys(item.kind for item in items):
        rows += await asyncio.gather(*(delete(item) for item in items if item.kind == kind))
    return rows


async def _delete(item: Item) -> Row:
    assert item.delete
    try:
        async with asyncio.timeout(TIMEOUT):
            pauses = delays(0.2, 5)
            while not await item.delete():
                if item.kind != "machine":
                    return _row(item, "keep", "it is still in use")
                await asyncio.sleep(next(pauses))
    except (AdapterError, OSError) as error:
        return _row(item, "failed", str(error) or f"it had not gone after {TIMEOUT:g}s")
    return _row(item, "removed")
