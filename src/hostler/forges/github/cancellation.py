"""Calls that make something at GitHub, which must be on record before they are given up."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

FINISH_TIMEOUT = 3.0

T = TypeVar("T")


async def finish_despite_cancel(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`. If cancelled, first give it a moment to finish."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=FINISH_TIMEOUT)
        raise
    finally:
        task.cancel()
