import pytest

from tests.explain.scene import staged
from tests.services.chromium import chromium  # noqa: F401


@pytest.fixture
async def scene(tmp_path, monkeypatch, patient_polls):
    for name in ("CONSOLE_TIMEOUT", "FORGE_TIMEOUT"):
        monkeypatch.setattr(f"hostler.explain.view.{name}", 60)
    async with staged(tmp_path) as made:
        yield made
