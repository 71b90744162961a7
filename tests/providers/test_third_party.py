"""The provider in docs/internals/writing-a-provider.md, installed as its author would ship it."""

import asyncio
import importlib
import tomllib

import pytest

from hostler import Scaler
from hostler.testing.provider_conformance import Harness, ProviderConformance
from tests.e2e.harness import Hostler
from tests.leasing.support import output
from tests.providers.support import from_docs

SOURCE = from_docs("internals/writing-a-provider.md", "python")[0]


@pytest.fixture
def crate(tmp_path, monkeypatch):
    groups = tomllib.loads(from_docs("internals/writing-a-provider.md", "toml")[-1])["project"][
        "entry-points"
    ]
    ((group, entries),) = groups.items()
    (info := tmp_path / "site" / "hostler_crate-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: hostler-crate\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\ncrate = {entries['crate']}\n")
    (info.parent / "hostler_crate.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(info.parent)
    return importlib.import_module("hostler_crate").Crate


def keys(engine, host=None):
    return {
        "kind": "crate",
        "image": engine.image,
        "command": ["docker", "-H", host or engine.host],
    }


def test_it_has_under_100_lines():
    assert len(SOURCE.splitlines()) < 100


@pytest.mark.slow
class TestConformance(ProviderConformance):
    test_watch_names_a_machine_that_stops = None

    @pytest.fixture
    def harness(self, crate, docker_engine, tmp_path):
        harness = Harness(crate, keys(docker_engine), tmp_path)
        harness.unreachable = lambda: keys(docker_engine, f"unix://{tmp_path}/none.sock")
        return harness


@pytest.mark.slow
async def test_a_config_finds_it_by_its_kind_and_a_command_runs_on_it(
    crate, docker_engine, tmp_path
):
    site = Hostler(tmp_path, providers={"box": keys(docker_engine)}, pools={"small": {}})
    site.config["server"]["url"] = site.url  # its image has no curl, which TLS takes
    async with site:
        site.prepare()
        async with Scaler.open(site.path) as scaler, asyncio.timeout(240):
            await (pool := scaler.pool("small")).acquire("mine")
            assert await output(pool, "mine", "ls /tmp/boot.sh") == "/tmp/boot.sh\n"


async def test_a_provider_that_a_suites_own_fixture_made_can_be_restarted(crate, tmp_path):
    harness = Harness(crate, {"kind": "crate", "image": "a"}, tmp_path)
    own = harness.make("mine", harness.installation, {})
    assert (await harness.restart(own)).name == "mine"
