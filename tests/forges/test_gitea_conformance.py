import pytest
from aiohttp import web

from hostler.testing.fakes.gitea import FakeGitea
from hostler.testing.forge_conformance import ForgeConformance
from tests.forges.act import SECRET, FakeGiteaHarness, RealGiteaHarness


class TestFakeGitea(ForgeConformance):
    @pytest.fixture
    async def harness(self, tmp_path):
        async with FakeGitea() as server:
            yield FakeGiteaHarness(server, "org:acme", tmp_path)


@pytest.mark.slow
class TestRealGitea(ForgeConformance):
    @pytest.fixture
    async def harness(self, gitea, serve, tmp_path):
        async def keep(request):
            headers = {name.lower(): value for name, value in request.headers.items()}
            harness.received.append((headers, await request.read()))
            return web.Response()

        harness = RealGiteaHarness(gitea, gitea.new_repo(), tmp_path)
        gitea.add_webhook(harness.settings["scope"], await serve(keep), SECRET)
        return harness
