"""When the process collects cyclic garbage. A program that embeds hostler decides for itself.

Python's own schedule counts allocations less frees. While guests' connections come and go that
stays near zero, so the young generation grows to the size of the fleet; and its full collections
stop the loop for a third of a second at 10,000 machines, mostly to find nothing.
"""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

YOUNG_INTERVAL = 0.25
TICKS_PER_HEAP_CHECK = 240
GROWTH = 1.25  # of the heap since its last full collection, at which it is worth another


class Collector:
    def __init__(self) -> None:
        self._ticks = 0
        self._least_blocks = 0  # since the last full collection; 0 until the first look

    def tick(self) -> None:
        self._ticks += 1
        gc.collect(1)
        if self._ticks % TICKS_PER_HEAP_CHECK == 0:
            self._check_heap()

    def _check_heap(self) -> None:
        blocks = sys.getallocatedblocks()
        if not blocks or blocks > GROWTH * self._least_blocks > 0:  # some allocators do not count
            gc.collect()
            self._least_blocks = sys.getallocatedblocks()
        else:
            self._least_blocks = min(blocks, self._least_blocks or blocks)


@asynccontextmanager
async def short_pauses() -> AsyncIterator[None]:
    """Collect the young often, and everything only once the heap has grown."""
    loop, collector = asyncio.get_running_loop(), Collector()
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(YOUNG_INTERVAL, tick)
        collector.tick()

    gc.disable()
    gc.freeze()  # the imports, which stay for good
    timer = loop.call_later(YOUNG_INTERVAL, tick)
    try:
        yield
    finally:
        timer.cancel()
        gc.unfreeze()
        gc.enable()
