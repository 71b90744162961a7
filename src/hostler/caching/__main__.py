"""The service as hostler runs it. Its input is the path of hostler's socket, and then the token.

It ends when its input does, and so with hostler, however that ends.
"""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import aiohttp

from hostler.caching.link import Link
from hostler.caching.protocol import Token
from hostler.caching.service import Service
from hostler.errors import Misconfigured


async def _run(socket: str, token: Token) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket)) as session:
        link = Link(session, "http://hostler", token)
        task = asyncio.create_task(Service(link, lambda _: None).run())
        loop = asyncio.get_running_loop()

        def end() -> None:
            loop.remove_reader(sys.stdin)
            task.cancel()

        loop.add_reader(sys.stdin, end)
        with suppress(asyncio.CancelledError, Misconfigured):
            await task


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # as sent to a whole group
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)  # hostler's decisions go first
    asyncio.run(_run(input(), Token.parse(input())))
    os._exit(0)  # a thread may still wait for a slow store
