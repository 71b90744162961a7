import pytest

from hostler.server import webhooks
from tests.server.site import serving


@pytest.fixture(autouse=True)
def webhooks_outwait_a_slow_disk(monkeypatch):
    monkeypatch.setattr(webhooks, "COMMIT_TIMEOUT", 60)


@pytest.fixture
async def site(tmp_path):
    async with serving(tmp_path) as both:
        yield both
