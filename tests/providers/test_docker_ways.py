"""The ways to an engine and to a registry."""

import asyncio

import pytest
import trustme
from pydantic import ValidationError

from hostler.errors import AdapterError, Misconfigured
from hostler.providers.docker import Docker, images
from hostler.testing.provider_conformance import Harness
from tests.providers.registry import Registry
from tests.services.engines import running_docker
from tests.support import free_port


@pytest.fixture
async def harness(tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
    harness = Harness(Docker, {"kind": "docker"}, tmp_path)
    yield harness
    await harness.close()


@pytest.mark.parametrize("host", ["tcp://engine.invalid:2375", "http://engine.invalid"])
async def test_an_engine_beyond_loopback_needs_tls_or_a_key(harness, host, monkeypatch):
    with pytest.raises(ValidationError, match="plain_http = true"):
        Docker.Config(kind="docker", host=host)
    assert Docker.Config(kind="docker", host=host, plain_http=True)
    assert Docker.Config(kind="docker", host="tcp://127.0.0.1:2375")
    monkeypatch.setenv("DOCKER_HOST", host)
    with pytest.raises(Misconfigured, match="plain_http = true"):
        await harness.provider().list()


@pytest.mark.slow
async def test_an_engine_that_asks_for_a_client_certificate_gets_it(harness, tmp_path):
    ca, stranger = trustme.CA(), trustme.CA()
    files = {name: tmp_path / name for name in ("ca", "stranger", "server", "client")}
    ca.cert_pem.write_to_path(files["ca"])
    stranger.cert_pem.write_to_path(files["stranger"])
    for name in ("server", "client"):
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files[name])

    def having(**keys):
        harness.config = {"kind": "docker", "host": host, "ca_file": files["ca"], **keys}
        return harness.provider()

    client = {"cert_file": files["client"], "key_file": files["client"]}
    host = f"tcp://127.0.0.1:{free_port()}"
    tls = "--tlsverify --tlscacert {ca} --tlscert {server} --tlskey {server}".format(**files)
    with running_docker(flags=f"-H {host} {tls}"):
        assert await having(**client).list() == []
        with pytest.raises(Misconfigured, match="no TLS with"):
            await having(**client, ca_file=files["stranger"]).list()
        with pytest.raises(Misconfigured, match="cannot read ca_file"):
            await having(ca_file=tmp_path / "absent").list()
        with pytest.raises(AdapterError):
            await having().list()


def test_attach_is_refused_where_machines_have_no_network_of_their_own():
    with pytest.raises(ValidationError, match="`attach` joins each machine's own network"):
        Docker.Config(kind="docker", attach=["forge"], network="bridge")


@pytest.mark.parametrize(
    ("image", "inspected", "moves"),
    [
        ("docker.io/library/node:24", {"RepoDigests": ["node@sha256:0"]}, True),
        ("reg.example:5000/ci", {"RepoDigests": ["reg.example:5000/ci@sha256:0"]}, True),
        ("node@sha256:0", {"RepoDigests": ["node@sha256:0"]}, False),
        ("acme/ci", {"RepoDigests": []}, False),
        ("acme/ci", {"RepoDigests": ["node@sha256:0"]}, False),
        ("acme/ci", {"RepoDigests": ["acme/ci@sha256:0"], "Descriptor": {}}, False),
        ("acme/ci", {"RepoDigests": ["acme/ci@sha256:0"], "Parent": "1"}, False),
        ("r.example/ci", {"RepoDigests": ["r.example/ci@0"], "Identity": {"Build": [{}]}}, False),
    ],
)
def test_only_a_tag_that_came_from_its_registry_is_pulled_again(image, inspected, moves):
    assert images.may_move(image, inspected) == moves


@pytest.mark.slow
async def test_a_moved_tag_is_pulled_daily_and_no_create_waits_for_it(harness, container_engine):
    def known():
        return {row["Id"] for row in container_engine.call("GET", "/images/json")}

    async with Registry() as registry:
        keys = {"image": registry.image, "registries": registry.logins}
        harness.config = container_engine.provider_config(**keys)
        del harness.config["pull"]
        provider, before = harness.provider(), known()
        await provider.check()
        (old,) = known() - before
        registry.move_the_tag()
        assert await provider.delete(await harness.create(provider))
        assert not registry.requests  # within its day

        provider._factory.images._fresh_until.clear()
        registry.flowing.clear()
        machine = await harness.running(provider)
        await registry.asked_for_layer.wait()
        registry.flowing.set()
        await asyncio.gather(*provider._factory.images._refreshes.values())
        assert old in known()
        assert await provider.delete(machine)  # the last that used it
        (new,) = known() - before
        assert new != old
    await harness.running(harness.provider())  # with the registry down
