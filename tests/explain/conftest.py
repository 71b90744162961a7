import pytest

from tests.explain.scene import staged


@pytest.fixture
async def scene(tmp_path):
    async with staged(tmp_path) as made:
        yield made
