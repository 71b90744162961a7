"""Let a call that creates something at GitHub record it, even if the caller is cancelled."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

FINISH_TIMEOUT = 3.0

T = TypeVar("T")


async def finish_despite_cancel(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`. If the caller is cancelled, first give `work` a few seconds to finish."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=FINISH_TIMEOUT)
        raise
    finally:
        task.cancel()
