"""A process's outer loop. With SQLite it leads; with PostgreSQL it follows and leads in turn."""

import asyncio
from collections.abc import Awaitable, Callable

from hostler.errors import ConfigError, StateUnavailable
from hostler.runtime.earlier_state import why_not_new
from hostler.runtime.logs.logger import Logger
from hostler.runtime.reloading import Reloader
from hostler.server.app import Server, serve
from hostler.server.ha.follower import follow
from hostler.server.http.listeners import bind
from hostler.store.election import Election
from hostler.store.locations import is_postgres


async def run_replica(
    reloader: Reloader,
    lead: Callable[[Server], Awaitable[None]],
    stop: asyncio.Event,
    logger: Logger,
) -> None:
    """Run until `stop` is set. `lead` must return then, and also when its runtime is broken.

    Only a leader can check a config against the state. If that check fails, the reloader goes back
    to an earlier config, or raises.
    """
    fixed = reloader.config.server
    if not is_postgres(fixed.state):
        async with serve(reloader.config, reloader=reloader) as server:
            await lead(server)
        return
    with bind(fixed) as ports:
        while not stop.is_set():
            election = Election(fixed.state, fixed.key, why_not_new(reloader.config))
            try:
                if await _unless(stop, follow(election, ports, reloader, logger)):
                    async with serve(reloader.config, ports, election, reloader) as server:
                        await lead(server)
            except StateUnavailable as error:
                logger.warn("replica.deposed", f"no longer leading: {error}")
            except ConfigError as error:
                reloader.fall_back(error)
            finally:
                await asyncio.to_thread(election.close)


async def _unless(stop: asyncio.Event, work: Awaitable[None]) -> bool:
    """Run `work` until it ends or `stop` is set. Return False if it was stopped."""
    tasks = asyncio.ensure_future(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if not tasks[0].cancelled():
        tasks[0].result()
    return not stop.is_set()
