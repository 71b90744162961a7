import pytest

from hostler.testing.fakes.github import FakeGitHub
from tests.forges.github import schemas
from tests.forges.github.stage import Clock, Stage


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def github(clock):
    """Whatever a test sends it, and whatever it answers, must match the official schemas."""
    async with FakeGitHub(clock) as fake:
        yield fake
    if schemas.FILE.exists():
        schemas.check_traffic(fake)


@pytest.fixture
async def stage(github, clock, tmp_path):
    stage = Stage(github, clock, tmp_path)
    yield stage
    await stage.close()
