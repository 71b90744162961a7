import pytest

from tests.server.site import serving


@pytest.fixture
async def site(tmp_path):
    async with serving(tmp_path) as both:
        yield both
