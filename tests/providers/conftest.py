from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer


@pytest.fixture
async def witness():
    """A server on the host's loopback that notes the paths that machines ask for."""
    paths = []

    async def note(request):
        paths.append(request.path)
        return web.Response(text="seen")

    async with RawTestServer(note) as server:
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.port}", port=server.port, paths=paths)
