import pytest

from hostler.testing.standins.gitlab import GitLabStandIn
from tests.gitlab.support import build


@pytest.fixture
async def gitlab():
    async with GitLabStandIn() as server:
        server.project("acme/app")
        yield server


@pytest.fixture
async def forge(gitlab):
    """Makes adapters for the stand-in, and closes them."""
    made = []

    def make(scope="group:acme", **changes):
        made.append(build(**{"url": gitlab.url, "token": gitlab.token, "scope": scope, **changes}))
        return made[-1]

    yield make
    for one in made:
        await one.close()


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def time(self):
        return self.now

    monotonic = time


@pytest.fixture
def clock(monkeypatch):
    """The time that adapters see. It moves only when a test moves it."""
    clock = Clock()
    for module in ("budget", "projects"):
        monkeypatch.setattr(f"hostler.forges.gitlab.{module}.time", clock)
    return clock
