import asyncio
import gc
import sys
import weakref

import pytest

from hostler.runtime import gc_tuning

LOOK = gc_tuning.YOUNG_INTERVAL * gc_tuning.TICKS_PER_HEAP_CHECK


class Cycle:
    def __init__(self, ballast=0):
        self.itself = self
        self.ballast = [float(number) for number in range(ballast)]


@pytest.mark.looptime
async def test_young_garbage_goes_at_once_and_old_garbage_when_the_heap_has_grown():
    async with gc_tuning.short_pauses():
        young, kept = weakref.ref(Cycle()), Cycle()
        await asyncio.sleep(2 * gc_tuning.YOUNG_INTERVAL)
        assert young() is None

        old, kept = weakref.ref(kept), None
        await asyncio.sleep(3 * LOOK)
        assert old() is not None, "a full collection ran though the heap had not grown"

        kept = Cycle(ballast=sys.getallocatedblocks() // 2)
        await asyncio.sleep(LOOK)
        assert old() is None
    assert gc.isenabled()
