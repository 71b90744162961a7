import pytest

from tests.explain.scene import staged
from tests.services.chromium import chromium  # noqa: F401


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.explain.view.CONSOLE_TIMEOUT", 60)
    async with staged(tmp_path) as made:
        yield made
