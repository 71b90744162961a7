"""A command's streams on a WebSocket, and what both ends of one do with them.

The caller sends a JSON text with `command` and `env`, then its input as binary messages, and an
empty one at the end. A binary message back begins with one byte: it is output of that stream, or
it asks for the next piece of input. So input never backs up, and a close always gets through.
The last message is a JSON text with `exit_code`, or with `error` and `message`.

A caller that names its command in the query can connect again, also to the next hostler. It says
there how many pieces of each stream have arrived, confirms each piece of output when it is asked
to, and ends the command with a message, since a closed socket no longer does.
"""

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any

from hostler.leasing.values import Sink

MORE_INPUT, STDOUT, STDERR, CONFIRM = b"\x00", b"\x01", b"\x02", b"\x03"
CONFIRMED, CANCEL = "confirmed", "cancel"  # texts from the caller
PIECE = 64 * 1024
MAX_MESSAGE = 8 * 1024 * 1024


async def deliver(sink: Sink, data: bytes) -> None:
    if inspect.isawaitable(result := sink(data)):
        await result


async def feeding(feed: Coroutine[Any, Any, None], drain: Coroutine[Any, Any, int]) -> int:
    """The result of `drain`. The input need not end, but an error in it ends the command."""
    feeder, drainer = asyncio.create_task(feed), asyncio.create_task(drain)
    try:
        await asyncio.wait([feeder, drainer], return_when=asyncio.FIRST_COMPLETED)
        if not drainer.done():
            feeder.result()
        return await drainer
    finally:
        feeder.cancel()
        drainer.cancel()
        await asyncio.gather(feeder, drainer, return_exceptions=True)
