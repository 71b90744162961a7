import pytest
from aiohttp.test_utils import TestServer

from hostler.providers.hetzner import Hetzner, api
from tests.providers.hetzner.fake import TOKEN, Project
from tests.providers.keyed import KeyedHarness
from tests.support import free_port


class HetznerHarness(KeyedHarness):
    runs_scripts = False

    def __init__(self, cloud, url, directory):
        keys = {"token": TOKEN, "endpoint": url, "image": "debian-13", "server_types": "cx23"}
        super().__init__(Hetzner, {"kind": "hetzner", **keys}, directory)
        self.cloud = cloud

    def unreachable(self):
        return {"endpoint": f"http://127.0.0.1:{free_port()}/v1"}

    async def tick(self):
        self.cloud.step()

    async def halt(self, request, ref):
        self.cloud.settle()
        self.cloud.server(request.id)["status"] = "off"


@pytest.fixture
def cloud():
    return Project()


@pytest.fixture
async def harness(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "FIRST_POLL", 0.01)
    async with TestServer(cloud.app) as server:
        made = HetznerHarness(cloud, str(server.make_url("/v1")), tmp_path)
        yield made
        await made.close()
