"""Plans and carries out a teardown."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import Literal

from hostler.baking.records import Records
from hostler.config import Config
from hostler.config.adapter_checks import trial_installation
from hostler.core.model.records import Machine, Runner
from hostler.errors import AdapterError
from hostler.runtime import earlier_state
from hostler.runtime.notes import installation_at, installation_of
from hostler.store import Store
from hostler.store.locations import is_postgres
from hostler.teardown import inventory
from hostler.teardown.drain import drain
from hostler.teardown.inventory import UNREAD, Item
from hostler.util.retries import delays

TIMEOUT = 300.0  # for one thing to go
AT_ONCE = 8
MAY_HAVE_A_JOB = "it may have a job; try again later, or give --force"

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
    if _has_never_run(config):
        async with _made_by_init(config) as items:
            return items
    async with inventory.taken(config, installation_at(config.server)) as items:
        return items


def _has_never_run(config: Config) -> bool:
    state = config.server.state
    has_state = is_postgres(state) or os.access(state, os.F_OK)
    return not (has_state or earlier_state.what_was_here(config, ""))


@asynccontextmanager
async def _made_by_init(config: Config) -> AsyncIterator[list[Item]]:
    """Yield the webhooks, unless machines show that this config's state is somewhere else."""
    async with inventory.taken(config, trial_installation(config)) as items:
        if any(item.kind == "machine" for item in items):
            installation_at(config.server)  # raises, since there is no state
        yield [item for item in items if item.kind in ("webhook", UNREAD)]


def shown(items: list[Item]) -> list[Row]:
    return list(map(_as_planned, items))


async def remove(
    config: Config, planned: list[Item], force: bool, say: Callable[[str], None]
) -> list[Row]:
    """Remove it all, and return what became of each thing. hostler must be stopped."""
    if _has_never_run(config):
        async with _made_by_init(config) as items:
            return await _delete_all(items, force, may_have_jobs=False)
    server = config.server
    with closing(Store.open(server.state, server.key)) as store:
        in_use = any(isinstance(record, Machine | Runner) for record in store.load()[0])
    is_drained = not in_use or await drain(config, force, say)
    with closing(Store.open(server.state, server.key)) as store:
        async with inventory.taken(config, installation_of(store, server)) as items:
            unread = {item.place for item in items if item.kind == UNREAD}
            gone = (i for i in planned if i.delete and i not in items and i.place not in unread)
            rows = [_row(item, "removed") for item in gone]
            rows += await _delete_all(items, force, may_have_jobs=not is_drained)
        if all(row.fate == "removed" for row in rows if row.kind == "image"):
            await Records(store.history).save()  # with no image
    return rows


async def _delete_all(items: list[Item], force: bool, may_have_jobs: bool) -> list[Row]:
    """Delete what the state did not know of, as after a restore, and all that is not a machine."""
    may_have_jobs |= any((item.kind, item.name) == (UNREAD, "runners") for item in items)
    turns = asyncio.Semaphore(AT_ONCE)

    async def delete(item: Item) -> Row:
        if not item.delete:
            return _as_planned(item)
        if not force and may_have_jobs and item.kind == "machine":
            return _row(item, "failed", MAY_HAVE_A_JOB)
        async with turns:
            return await _delete(item, force)

    rows: list[Row] = []
    for kind in dict.fromkeys(item.kind for item in items):
        rows += await asyncio.gather(*(delete(item) for item in items if item.kind == kind))
        # Which machine such a runner is on is not known.
        may_have_jobs |= any(row.kind == "runner" and row.fate != "removed" for row in rows)
    return rows


async def _delete(item: Item, force: bool) -> Row:
    assert item.delete
    try:
        async with asyncio.timeout(TIMEOUT):
            if not force and item.has_job and await item.has_job():
                return _row(item, "failed", MAY_HAVE_A_JOB)
            pauses = delays(0.2, 5)
            while not await item.delete():
                if item.kind != "machine":
                    return _row(item, "keep", "it is still in use")
                await asyncio.sleep(next(pauses))
    except (AdapterError, OSError) as error:
        return _row(item, "failed", str(error) or f"it had not gone after {TIMEOUT:g}s")
    return _row(item, "removed")
