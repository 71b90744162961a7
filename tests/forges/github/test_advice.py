from dataclasses import replace

import pytest

from hostler.forges.github import GitHub
from hostler.forges.github.advice import on_settings
from hostler.guest.machine_profile import Network
from tests.forges.github.stage import SMALL, pool


async def advice(stage, *pools, **keys):
    forge = stage.forge(*pools, **keys)
    await forge.check()
    return await forge.advice()


@pytest.mark.parametrize(
    ("url", "label", "shared"),
    [
        ("https://github.com", "Ubuntu-Latest", True),
        ("https://github.com:443", "ubuntu-24.04-arm", True),
        ("https://big.ghe.com", "macos-15", True),
        ("https://github.com", "ubuntu-mine", False),
        ("https://github.com", *GitHub.usual.labels, False),
        ("https://github.example.org", "ubuntu-latest", False),
    ],
)
def test_a_label_of_hosted_runners_is_named_where_there_are_any(url, label, shared):
    config = GitHub.Config(kind="github", url=url, scope="org:acme", token="token")
    assert [label in said for said in on_settings(config, pool("p", "x", label))] == [True] * shared


async def test_an_address_in_no_proxy_is_named(stage):
    network = Network(proxy="http://proxy.invalid", no_proxy=(".corp", "10.0.0.0/8"))
    (said,) = await advice(stage, replace(SMALL, network=network))
    assert "ignores 10.0.0.0/8 in" in said


async def test_a_group_that_refuses_public_repositories_is_named_if_there_is_one(stage):
    assert await advice(stage) == []
    stage.world.public.add("acme/app")
    (said,) = await advice(stage)
    assert '"Default" of org:acme refuses public repositories' in said
    stage.world.queue(["linux"])
    assert stage.take(await stage.register(stage.forge())) is None
    assert await advice(stage, scope="repo:acme/app") == []
    stage.world.groups[1].allows_public = True
    assert await advice(stage) == []


async def test_only_a_group_in_use_is_named_for_admitting_some(stage):
    stage.world.add_group("few", refuses=["acme/app"]).workflows = ("acme/app/ci.yml@main",)
    assert await advice(stage) == []
    repositories, workflows = await advice(stage, runner_group="Few")
    assert "only some repositories" in repositories and "only some workflows" in workflows


@pytest.mark.parametrize(("version", "is_known"), [("2.336.0", True), ("2.400.0", False)])
async def test_downloads_with_no_digest_are_named_unless_hostler_has_it(stage, version, is_known):
    stage.github.release_runner(version)
    assert await advice(stage, runner=None) == []
    stage.switches.digests = False
    said = await advice(stage, runner=None)
    assert ["`runner_sha256`" in each for each in said] == [True] * (not is_known)
