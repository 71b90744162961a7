"""Looks after the adapters: checks each once, keeps its watch going, and closes it."""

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
from hostler.runtime.control_loop import Writer
from hostler.runtime.executor import Adapter, Executor, stopping, title
from hostler.runtime.logs.logger import Journal, describe
from hostler.util.retries import delays

A = TypeVar("A", bound=Adapter)

FIRST_RETRY, LAST_RETRY = 1.0, 60.0
STEADY = 60.0  # a watch that lasted so long was working
CLOSE_TIMEOUT = 2.0
LEAVE_TIMEOUT = 20.0
LONGEST_HUSH = 10.0


def adapters(setup: Setup) -> list[Adapter]:
    return [*setup.forges.values(), *setup.providers.values()]


def reusing(old: Setup, new: Setup) -> Setup:
    """The new setup with those old adapters that did not change, which keep their sessions."""

    def pick(was: A | None, now: A) -> A:
        same = was is not None and (was.config, was.pools) == (now.config, now.pools)
        return was if was is not None and same else now

    return replace(
        new,
        forges={name: pick(old.forges.get(name), it) for name, it in new.forges.items()},
        providers={name: pick(old.providers.get(name), it) for name, it in new.providers.items()},
    )


class Keeper:
    """`unreadable` says whether the core already reports that an adapter's reads fail."""

    def __init__(
        self,
        writer: Writer,
        executor: Executor,
        journal: Journal,
        unreadable: Callable[[Adapter], bool],
    ) -> None:
        self._unreadable = unreadable
        self._writer = writer
        self._executor = executor
        self._journal = journal
        self._tending: dict[Adapter, list[asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._open: set[Adapter] = set()
        self._ever_kept: WeakSet[Adapter] = WeakSet()
        self._served: set[str] = set()  # the forges that the config names
        self.leaving = False  # they are served no more once hostler stops

    def keep(self, setup: Setup) -> None:
        """Tend exactly these adapters. Others are closed once their calls have been answered."""
        wanted, self._served = adapters(setup), set(setup.forges)
        for adapter in [adapter for adapter in self._tending if adapter not in wanted]:
            self._spawn(self._dismiss(adapter, self._tending.pop(adapter)))
        for adapter in wanted:
            if adapter not in self._tending:
                self._open.add(adapter)
                self._ever_kept.add(adapter)
                duties = self._check(adapter), self._watch(adapter)
                self._tending[adapter] = [self._spawn(duty) for duty in duties]

    async def close(self) -> None:
        await _cancel(list(self._tasks))
        if self.leaving:
            self._served.clear()
        await asyncio.gather(*map(self._close, list(self._open)))

    async def close_unused(self, asked: Iterable[Adapter]) -> None:
        """Those that were only asked about a config, which never came into force."""
        for adapter in asked:
            if adapter not in self._ever_kept:
                await self._attempt(adapter, "close", adapter.close, CLOSE_TIMEOUT)

    def _spawn(self, duty: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(duty)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _dismiss(self, adapter: Adapter, duties: list[asyncio.Task[None]]) -> None:
        await _cancel(duties)
        await self._executor.finished_with(adapter)
        await self._close(adapter)

    async def _close(self, adapter: Adapter) -> None:
        if isinstance(adapter, Forge) and adapter.name not in self._served:
            leave = partial(self._warn_of, adapter, adapter.leave)
            await self._attempt(adapter, "leave", leave, LEAVE_TIMEOUT)
        await self._attempt(adapter, "close", adapter.close, CLOSE_TIMEOUT)
        self._open.discard(adapter)

    async def _check(self, adapter: Adapter) -> None:
        self._journal.mended((title(adapter), "check"))
        failed = await self._attempt(adapter, "check", adapter.check, adapter.traits.timeout)
        if isinstance(adapter, Advises) and not failed and not self.leaving:
            advise = partial(self._warn_of, adapter, adapter.advice)
            await self._attempt(adapter, "check", advise, adapter.traits.timeout)

    async def _warn_of(self, adapter: Adapter, ask: Callable[[], Awaitable[Sequence[str]]]) -> None:
        for sentence in await ask():
            self._journal.warn("config.warning", f"{title(adapter)}: {sentence}")

    async def _watch(self, adapter: Adapter) -> None:
        async def watch() -> None:
            if isinstance(adapter, Forge):
                await adapter.watch(self._writer.submit)
            else:
                await adapter.watch(lambda machine: self._writer.post(MachineChanged(machine)))

        loop, pauses = asyncio.get_running_loop(), delays(FIRST_RETRY, LAST_RETRY)
        topic = title(adapter), "watch"
        while True:
            steady = loop.call_later(STEADY, self._journal.mended, topic)
            try:
                error = await self._attempt(adapter, "watch", watch, None)
            finally:
                steady.cancel()
            if error is None:
                return  # it has nothing to watch
            if loop.time() >= steady.when():
                pauses = delays(FIRST_RETRY, LAST_RETRY)
            await asyncio.sleep(max(next(pauses), getattr(error, "retry_after", 0.0)))

    async def _attempt(
        self,
        adapter: Adapter,
        duty: str,
        call: Callable[[], Awaitable[None]],
        timeout: float | None,
    ) -> BaseException | None:
        """The error that ended the call, which is reported."""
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
            message = f"{name}: {duty}: {cause}"
            complain = partial(self._journal.complain, (name, duty), f"{duty}.failed", message, bug)
            if bug or duty in ("close", "leave"):
                complain()
            else:
                self._spawn(self._unless_reported(adapter, complain))
            return error
        return None

    async def _unless_reported(self, adapter: Adapter, complain: Callable[[], None]) -> None:
        """A wrong token fails the next read too, and one fault is worth one message."""
        poll = adapter.config.poll if isinstance(adapter, Forge) else 0.0
        await asyncio.sleep(min(poll + FIRST_RETRY, LONGEST_HUSH))
        if adapter in self._tending and not self._unreadable(adapter):
            complain()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT)
