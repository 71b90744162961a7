"""The WebSocket protocol for a command's streams, and helpers that both ends use.

The caller sends a JSON text with `command` and `env`, then its input as binary messages, ending
with an empty one. Each binary message from the server begins with one byte, which marks it as
stdout, stderr, or a request for the next piece of input. So input never backs up, and a close
always gets through. The last message is a JSON text with `exit_code`, or `error` and `message`.

A caller that gives its command an id in the query can reconnect, even after hostler restarts. It
then says in the query how many pieces of each stream have arrived, and confirms each piece of
output when asked. Closing the socket does not end such a command; a cancel message does.

A shell begins with a JSON text from each side: `command` and `window`, and then `terminal`, which
says whether it has one. Its caller may also send the texts "interrupt" and "resize ROWS COLUMNS".
"""

import asyncio
import inspect
from collections.abc import Coroutine
from typing import Any

from hostler.leasing.values import Sink

MORE_INPUT, STDOUT, STDERR, CONFIRM = b"\x00", b"\x01", b"\x02", b"\x03"
CONFIRMED, CANCEL = "confirmed", "cancel"  # texts from the caller
INTERRUPT, RESIZE = "interrupt", "resize"  # and from that of a shell
PIECE = 64 * 1024
MAX_MESSAGE = 8 * 1024 * 1024


async def deliver(sink: Sink, data: bytes) -> None:
    if inspect.isawaitable(result := sink(data)):
        await result


async def feeding(feed: Coroutine[Any, Any, None], drain: Coroutine[Any, Any, int]) -> int:
    """Run both, and return the result of `drain`.

    `feed` need not finish, but an error in it ends the command.
    """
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
