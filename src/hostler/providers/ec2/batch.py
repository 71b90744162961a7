"""Combine concurrent calls about one machine each into one call about many."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, TypeVar

from hostler.errors import AdapterError

T = TypeVar("T")

GATHERING = 0.05  # seconds
MAX_BATCH = 150  # a call may have 200 filter values in all


class Batch(Generic[T]):
    """Collects keys for a moment, and passes them to `send` together.

    An answer always comes from a call that was sent after its question was asked, so it is never
    stale.
    """

    def __init__(
        self,
        send: Callable[[Sequence[str]], Awaitable[Mapping[str, T | AdapterError]]],
        max_size: int = MAX_BATCH,
    ) -> None:
        self._send = send
        self._max_size = min(max_size, MAX_BATCH)
        self._waiting: list[tuple[str, asyncio.Future[T]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def ask(self, key: str) -> T:
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._serve())
        return await answer

    async def close(self) -> None:
        if self._sender:
            self._sender.cancel()
            await asyncio.gather(self._sender, return_exceptions=True)
        while self._waiting:
            self._waiting.pop()[1].cancel()

    async def _serve(self) -> None:
        await asyncio.sleep(GATHERING)
        while waiting := [entry for entry in self._waiting if not entry[1].done()]:
            taken, self._waiting = waiting[: self._max_size], waiting[self._max_size :]
            try:
                await self._answer(taken)
            finally:
                for _, answer in taken:
                    answer.cancel()  # unless it has been answered

    async def _answer(self, taken: Sequence[tuple[str, asyncio.Future[T]]]) -> None:
        keys = list(dict.fromkeys(key for key, _ in taken))
        results: Mapping[str, T | Exception]
        try:
            results = await self._send(keys)
        except Exception as error:
            results = dict.fromkeys(keys, error)
        for key, answer in taken:
            if answer.done():
                continue
            if isinstance(result := results[key], Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)
