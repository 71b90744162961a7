import pytest

from hostler.providers.ec2 import Ec2, rate_limits
from tests.providers.ec2.region import running_region
from tests.providers.keyed import KeyedHarness
from tests.services.ec2 import cut_off_from_aws
from tests.support import free_port


class Ec2Harness(KeyedHarness):
    def __init__(self, region, directory):
        super().__init__(Ec2, region.provider_config(), directory)
        self.region = region

    def unreachable(self):
        return {"endpoint": f"http://127.0.0.1:{free_port()}"}

    async def halt(self, request, ref):
        await self.region.halt(ref)

    async def close(self):
        """A request for prices that arrives while the region shuts down would hold that up."""
        for provider in self._providers:
            for spot in (False, True):
                await provider._prices.market(spot).settle(5)
        await super().close()


@pytest.fixture(autouse=True)
def no_aws(monkeypatch):
    cut_off_from_aws(monkeypatch)
    rate_limits.limiter_for.cache_clear()  # a port may be used twice


@pytest.fixture
async def region(moto):
    async with running_region(moto) as region:
        yield region


@pytest.fixture
async def aws(region, tmp_path):
    harness = Ec2Harness(region, tmp_path)
    yield harness
    await harness.close()
