import pytest

from hostler.caching import callers
from tests.caching.support import Rig


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(callers, "FRESH_FOR", 0)
    async with Rig(tmp_path) as rig:
        await rig.start()
        yield rig
