import pytest

from hostler.providers.local import Local
from hostler.testing.provider_conformance import Harness, ProviderConformance

pytestmark = pytest.mark.slow


@pytest.fixture
def harness(tmp_path):
    return Harness(Local, {"kind": "local"}, tmp_path)


class TestConformance(ProviderConformance):
    pass
