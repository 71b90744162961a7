"""Supervises the adapters: checks each once, keeps its watch running, and closes it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from hostler.config import Setup
from hostler.core.events import MachineChanged
from hostler.forges.advice import Advises
from hostler.forges.port import Forge
from hostler.runtime.adapter_calls import fault_of
from hostler.runtime.control_loop import ControlLoop
from hostler.runtime.executor import Adapter, Executor, stopping, title
from hostler.runtime.logs.logger import Logger, describe
from hostler.util.retries import delays

A = TypeVar("A", bound=Adapter)

FIRST_RETRY, LAST_RETRY = 1.0, 60.0
STABLE_AFTER = 60.0  # a watch that lasted this long counts as working
CLOSE_TIMEOUT = 2.0
LEAVE_TIMEOUT = 20.0
MAX_WARNING_DELAY = 10.0


def adapters(setup: Setup) -> list[Adapter]:
    return [*setup.forges.values(), *setup.providers.values()]


def reusing(old: Setup, new: Setup) -> Setup:
    """Return the new setup with each unchanged adapter carried over, so it keeps its sessions."""

    def pick(was: A | None, now: A) -> A:
        same = was is not None and (was.config, was.pools) == (now.config, now.pools)
        return was if was is not None and same else now

    return replace(
        new,
        forges={name: pick(old.forges.get(name), it) for name, it in new.forges.items()},
        providers={name: pick(old.providers.get(name), it) for name, it in new.providers.items()},
    )


class AdapterSupervisor:
    """Runs each adapter's background tasks from when it enters the config until it leaves.

    `unreadable` tells whether the core already reports that an adapter's reads fail.
    """

    def __init__(
        self,
        control_loop: ControlLoop,
        executor: Executor,
        logger: Logger,
        unreadable: Callable[[Adapter], bool],
    ) -> None:
        self._unreadable = unreadable
        self._control_loop = control_loop
        self._executor = executor
        self._logger = logger
        self._supervised: dict[Adapter, list[asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._open: set[Adapter] = set()
        self._ever_supervised: WeakSet[Adapter] = WeakSet()
        self._served: set[str] = set()  # the forges that the config names
        self.leaving = False  # if set, shutdown also leaves the forges

    def supervise(self, setup: Setup) -> None:
        """Supervise exactly these adapters. Close any other once its calls have been answered."""
        wanted, self._served = adapters(setup), set(setup.forges)
        for adapter in [adapter for adapter in self._supervised if adapter not in wanted]:
            self._spawn(self._retire(adapter, self._supervised.pop(adapter)))
        for adapter in wanted:
            if adapter not in self._supervised:
                self._open.add(adapter)
                self._ever_supervised.add(adapter)
                tasks = self._check(adapter), self._watch(adapter)
                self._supervised[adapter] = [self._spawn(operation) for operation in tasks]

    async def close(self) -> None:
        await _cancel(list(self._tasks))
        if self.leaving:
            self._served.clear()
        await asyncio.gather(*map(self._close, list(self._open)))

    async def close_unused(self, asked: Iterable[Adapter]) -> None:
        """Close adapters that were built only to check a config that never came into force."""
        for adapter in asked:
            if adapter not in self._ever_supervised:
                await self._attempt(adapter, "close", adapter.close, CLOSE_TIMEOUT)

    def _spawn(self, operation: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(operation)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _retire(self, adapter: Adapter, tasks: list[asyncio.Task[None]]) -> None:
        await _cancel(tasks)
        await self._executor.finished_with(adapter)
        await self._close(adapter)

    async def _close(self, adapter: Adapter) -> None:
        if isinstance(adapter, Forge) and adapter.name not in self._served:
            leave = partial(self._warn_of, adapter, adapter.leave)
            await self._attempt(adapter, "leave", leave, LEAVE_TIMEOUT)
        await self._attempt(adapter, "close", adapter.close, CLOSE_TIMEOUT)
        self._open.discard(adapter)

    async def _check(self, adapter: Adapter) -> None:
        """Run the adapter's self-check, and log any advice that it has."""
        self._logger.resolved((title(adapter), "check"))
        failed = await self._attempt(adapter, "check", adapter.check, adapter.traits.timeout)
        if isinstance(adapter, Advises) and not failed and not self.leaving:
            advise = partial(self._warn_of, adapter, adapter.advice)
            await self._attempt(adapter, "check", advise, adapter.traits.timeout)

    async def _warn_of(self, adapter: Adapter, ask: Callable[[], Awaitable[Sequence[str]]]) -> None:
        for sentence in await ask():
            self._logger.warn("config.warning", f"{title(adapter)}: {sentence}")

    async def _watch(self, adapter: Adapter) -> None:
        """Run the adapter's watch for pushed changes, and restart it with backoff when it fails."""

        async def watch() -> None:
            if isinstance(adapter, Forge):
                await adapter.watch(self._control_loop.submit)
            else:
                await adapter.watch(
                    lambda machine: self._control_loop.post(MachineChanged(machine))
                )

        loop, pauses = asyncio.get_running_loop(), delays(FIRST_RETRY, LAST_RETRY)
        topic = title(adapter), "watch"
        while True:
            stable = loop.call_later(STABLE_AFTER, self._logger.resolved, topic)
            try:
                error = await self._attempt(adapter, "watch", watch, None)
            finally:
                stable.cancel()
            if error is None:
                return  # it has nothing to watch
            if loop.time() >= stable.when():
                pauses = delays(FIRST_RETRY, LAST_RETRY)
            await asyncio.sleep(max(next(pauses), getattr(error, "retry_after", 0.0)))

    async def _attempt(
        self,
        adapter: Adapter,
        operation: str,
        call: Callable[[], Awaitable[None]],
        timeout: float | None,
    ) -> BaseException | None:
        """Make one call. Log and return the error that ended it, or return None."""
        name = title(adapter)
        try:
            async with asyncio.timeout(timeout) as limit:
                await call()
        except (Exception, asyncio.CancelledError) as error:
            if stopping():
                raise
            if limit.expired():
                cause, bug = f"no answer in {timeout:g}s", None
            elif fault_of(error):
                cause, bug = str(error), None
            else:
                cause, bug = describe(error), error
            message = f"{name}: {operation}: {cause}"
            warn_once = partial(
                self._logger.warn_once, (name, operation), f"{operation}.failed", message, bug
            )
            if bug or operation in ("close", "leave"):
                warn_once()
            else:
                self._spawn(self._unless_reported(adapter, warn_once))
            return error
        return None

    async def _unless_reported(self, adapter: Adapter, warn_once: Callable[[], None]) -> None:
        """Wait for the next poll, then warn unless the core has reported the same fault.

        A wrong token fails the next read too, and should be logged only once.
        """
        poll = adapter.config.poll if isinstance(adapter, Forge) else 0.0
        await asyncio.sleep(min(poll + FIRST_RETRY, MAX_WARNING_DELAY))
        if adapter in self._supervised and not self._unreadable(adapter):
            warn_once()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT)
