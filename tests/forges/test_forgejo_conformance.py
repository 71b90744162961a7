import pytest

from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.forge_conformance import ForgeConformance
from tests.forges.act import ForgejoHarness


class TestFakeForgejo(ForgeConformance):
    @pytest.fixture(params=["handles", "counting"])
    async def harness(self, request, tmp_path):
        async with FakeForgejo(handles=request.param == "handles") as server:
            yield ForgejoHarness(server, "org:acme", tmp_path)
