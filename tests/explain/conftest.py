import pytest

from tests.explain.scene import staged


@pytest.fixture
async def scene(tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.explain.view.CONSOLE_TIMEOUT", 60)
    async with staged(tmp_path) as made:
        yield made
