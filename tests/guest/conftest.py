import pytest

from tests.guest.world import Box, Server


@pytest.fixture
async def server():
    server = Server()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
def home(server):
    return server.home


@pytest.fixture(params=["dash", "busybox"])
async def box(request, tmp_path):
    box = Box(tmp_path, request.param)
    yield box
    await box.power_off()
    if box.console.exists():
        print(box.console.read_text(errors="replace"))


@pytest.fixture
async def guest(box, server):
    await box.ready(server)
    return box
