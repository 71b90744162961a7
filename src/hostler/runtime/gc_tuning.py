"""Schedules Python's cyclic garbage collector, to keep its pauses short in a large fleet.

Python's own schedule counts allocations minus frees. While guests' connections come and go, that
count stays near zero, so the young generation grows to the size of the fleet. Its full collections
then stop the loop for a third of a second at 10,000 machines, and mostly find nothing.

Only `hostler run` uses this. A program that embeds hostler keeps its own schedule.
"""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

YOUNG_INTERVAL = 0.25
TICKS_PER_HEAP_CHECK = 240
GROWTH = 1.25  # a full collection runs once the heap has grown by this factor


class Collector:
    def __init__(self) -> None:
        self._ticks = 0
        self._least_blocks = 0  # smallest heap since the last full collection; 0 at first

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
    """Collect the young generations often, and the whole heap only once it has grown."""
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
