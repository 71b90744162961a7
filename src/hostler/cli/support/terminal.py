"""Relays this process's standard streams to a remote command, and stops cleanly on signals."""

import asyncio
import os
import select
import signal
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hostler.leasing.streams import PIECE
from hostler.leasing.values import Sink

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


async def standard_input() -> AsyncIterator[bytes]:
    """Yield standard input. A daemon thread reads it, since a file cannot be polled."""
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[bytes] = asyncio.Queue(1)
    room = threading.Semaphore()

    def read() -> None:
        # In the background of a terminal, a read then fails instead of stopping the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        piece = b"."
        while piece and room.acquire():
            try:
                select.select([0], [], [])
                piece = os.read(0, PIECE)
            except OSError:
                piece = b""
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

    threading.Thread(target=read, daemon=True).start()
    while piece := await pieces.get():
        room.release()
        yield piece


def writer(descriptor: int) -> Sink:
    """Return a sink for the descriptor. A slow reader delays the command, but not lease renewal."""

    async def write(data: bytes) -> None:
        while data:
            while not select.select([], [descriptor], [], 0)[1]:
                await asyncio.sleep(0.005)
            data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]

    return write


def until_signalled(work: Coroutine[Any, Any, int], stops: Sequence[int] = STOP_SIGNALS) -> int:
    """Return the work's exit code, or 128 + N once signal N has cancelled it."""

    async def main() -> int:
        task, loop = asyncio.create_task(work), asyncio.get_running_loop()
        caught: list[int] = []

        def stop(number: int) -> None:
            if not caught:  # an impatient second one would cut the cleaning short
                task.cancel()
            caught.append(number)

        for number in stops:
            loop.add_signal_handler(number, stop, number)
        try:
            return await task
        except asyncio.CancelledError:
            return 128 + caught[0]
        except BrokenPipeError:
            return 128 + signal.SIGPIPE

    handlers = {number: signal.getsignal(number) for number in stops}
    try:
        return asyncio.run(main())
    finally:
        for number, handler in handlers.items():  # the loop leaves the defaults
            signal.signal(number, handler)


def run_to_completion(work: Coroutine[Any, Any, T], stops: Sequence[int] = STOP_SIGNALS) -> T:
    """Return the work's result. On a signal, let the work clean up, and then exit."""
    results: list[T] = []

    async def keep() -> int:
        results.append(await work)
        return 0

    if code := until_signalled(keep(), stops):
        raise SystemExit(code)
    return results[0]
