"""The real server, runtime, core and store in this process, with fake adapters."""

from contextlib import asynccontextmanager

import aiohttp

from hostler.server.app import serve
from hostler.server.auth.access import api_token
from tests.runtime import fakes
from tests.support import until

SIGNED = {"X-Signature": fakes.HOOK_SECRET}


@asynccontextmanager
async def serving(directory, **tables):
    async with serve(fakes.config(directory, **tables)) as server:
        runtime = server.runtime
        async with aiohttp.ClientSession(server.url) as http:
            # An older read could not undo a hint, but the tests are simpler with none under way.
            await until(lambda: "demand" in runtime.setup.forges["main"].calls, every=0.001)
            yield runtime, http


def bearer(runtime):
    token = api_token(runtime.setup.config.server, lambda: runtime.store.secret)
    return {"Authorization": f"Bearer {token}"}
