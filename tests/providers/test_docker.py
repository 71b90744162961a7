import pytest

from hostler.providers.docker import Docker
from hostler.testing.provider_conformance import Harness, ProviderConformance

pytestmark = pytest.mark.slow


class DockerHarness(Harness):
    def unreachable(self):
        return {"host": f"unix://{self.installation.data_dir}/none.sock"}


@pytest.fixture
def harness(container_engine, tmp_path):
    return DockerHarness(Docker, container_engine.provider_config(), tmp_path)


class TestConformance(ProviderConformance):
    pass
