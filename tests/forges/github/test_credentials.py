import asyncio

import pytest

from hostler.errors import Misconfigured
from tests.forges.github.stage import key_pair, pool


def minted(stage):
    return sum(exchange.status == 201 for exchange in stage.requests("/access_tokens"))


async def test_each_scope_uses_its_own_installation_of_one_app(stage):
    stage.world.add_repo("rival/app")
    app = stage.app("acme", "rival")
    for scope in ("org:acme", "repo:rival/app"):
        forge = stage.forge(scope=scope, **app)
        await asyncio.gather(*(stage.register(forge) for _ in range(3)))
    assert (
        len({exchange.path for exchange in stage.requests("/access_tokens")}) == minted(stage) == 2
    )
    assert len(stage.world.runners_in("repos/rival/app")) == 3


async def test_a_token_is_renewed_early_and_kept_while_renewal_fails(stage):
    forge = stage.forge(**stage.app())
    await forge.runners()
    stage.clock.advance(2900)
    await forge.runners()
    assert minted(stage) == 1
    stage.clock.advance(200)
    stage.switches.server_errors = 1
    await forge.runners()
    stage.clock.advance(20)
    await forge.runners()
    assert minted(stage) == 2
    assert 401 not in {exchange.status for exchange in stage.requests()}


async def test_an_app_that_is_installed_again_is_found_again(stage):
    forge = stage.forge(**stage.app())
    await forge.runners()
    stage.github.gateway.tokens.clear()
    stage.github.gateway.installations.clear()
    with pytest.raises(Misconfigured, match="App 7 is not installed on org:acme; install it"):
        await forge.runners()
    stage.github.gateway.install("acme")
    assert await forge.runners() == []


async def test_a_revoked_key_is_named_with_its_remedy(stage):
    forge = stage.forge(**stage.app())
    stage.github.gateway.app_keys["7"] = key_pair(1)[1]
    with pytest.raises(Misconfigured, match=r"refuses the key of App 7.*generate another"):
        await forge.check()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [({"app_id": 8}, "check `app_id`"), ({"installation_id": 5}, "correct `installation_id`")],
)
async def test_a_wrong_id_is_named(stage, keys, complaint):
    with pytest.raises(Misconfigured, match=complaint):
        await stage.forge(**stage.app() | keys).check()


@pytest.mark.parametrize("app", [False, True])
@pytest.mark.parametrize(
    ("keys", "permission", "level", "named"),
    [
        ({}, "organization_self_hosted_runners", "read", "Self-hosted runners: write"),
        ({"scope": "repo:acme/app"}, "administration", None, "Administration: write"),
        ({}, "actions", None, "Actions: read"),
    ],
)
async def test_a_missing_permission_is_named(stage, app, keys, permission, level, named):
    forge, gate = stage.forge(**keys, **stage.app() if app else {}), stage.github.gateway
    for account in (gate.user, *gate.installations.values()):
        del account.permissions[permission]
        account.permissions |= {permission: level} if level else {}
    with pytest.raises(Misconfigured, match=named):
        await forge.check()


async def test_reruns_need_the_right_to_write_and_scale_sets_alone_need_none(stage):
    app = stage.app()
    (installation,) = stage.github.gateway.installations.values()
    del installation.permissions["actions"]
    await stage.forge(mode="scale_set", **app).check()
    with pytest.raises(Misconfigured, match="Actions: write"):
        await stage.forge(mode="scale_set", reruns=1, **app).check()


@pytest.mark.parametrize("mode", ["webhook", "scale_set"])
async def test_check_names_a_wrong_scope_or_group_and_makes_nothing(stage, mode):
    with pytest.raises(Misconfigured, match="has org:acne"):
        await stage.forge(mode=mode, scope="org:acne").check()
    with pytest.raises(Misconfigured, match='no runner group "gpus"'):
        await stage.forge(pool("a", "x", runner_group="gpus"), mode=mode).check()
    await stage.forge(mode=mode).check()
    assert not stage.world.runners and not stage.github.scale_sets.sets


async def test_check_names_a_pinned_runner_that_has_expired(stage):
    forge = stage.forge(runner=None, runner_version="2.300.0", runner_sha256="a" * 64)
    await forge.check()
    stage.switches.oldest_version = "2.330.0"
    with pytest.raises(Misconfigured, match=r"runner 2\.300\.0 expired"):
        await forge.check()
