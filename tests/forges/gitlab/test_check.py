import re
from dataclasses import replace

import pytest
from aiohttp import web
from pydantic import ValidationError

from hostler.config import load
from hostler.errors import Misconfigured
from hostler.testing.fakes.gitlab.world import DEVELOPER, MAINTAINER, OWNER
from tests.forges.gitlab.support import build, pool, registered
from tests.support import ROOT

SOUND = {"url": "http://127.0.0.1:1", "token": "t", "scope": "instance"}


@pytest.mark.parametrize(
    ("scope", "roles", "scopes", "remedy"),
    [
        ("group:acme", {"acme": OWNER}, ["read_api"], "scope `api`"),
        ("group:acme", {"acme": OWNER}, ["read_repository"], "scope `api`"),
        ("group:acme", {"acme": MAINTAINER}, ["api"], "Owner role in acme"),
        ("project:acme/app", {"acme": DEVELOPER}, ["api"], "Maintainer role in acme/app"),
        ("instance", {"acme": OWNER}, ["api"], "administrator"),
        ("group:acme", {"other": OWNER}, ["api"], "no group acme that this token can see"),
        ("project:acme/typo", None, ["api"], "no project acme/typo"),
    ],
)
async def test_a_token_that_cannot_do_the_work_is_told_why(
    gitlab, forge, scope, roles, scopes, remedy
):
    adapter = forge(scope, token=gitlab.add_user(roles, scopes).token)
    with pytest.raises(Misconfigured, match=remedy):
        await adapter.check()
    assert all(request.startswith("GET") for request in gitlab.requests)
    with pytest.raises(Misconfigured, match=remedy):
        await registered(adapter)


async def test_a_token_revoked_while_we_run_is_named(gitlab, forge):
    adapter = forge()
    await adapter.demand()
    gitlab.users.clear()
    with pytest.raises(Misconfigured, match="expired or revoked"):
        await adapter.demand()


@pytest.mark.parametrize("status", [200, 404])
async def test_another_kind_of_server_is_named(gitlab, forge, status):
    gitlab.intercept = lambda _: web.Response(status=status, text="<html>Sign in</html>")
    with pytest.raises(Misconfigured, match="does not answer as GitLab"):
        await forge().check()


async def test_a_server_that_is_too_old_is_named(gitlab, forge):
    gitlab.version = (15, 11)
    with pytest.raises(Misconfigured, match=r"15\.11 .* too old"):
        await forge().check()


async def test_a_project_with_ci_turned_off_is_named(gitlab, forge):
    gitlab.project("acme/app").jobs_enabled = False
    with pytest.raises(Misconfigured, match="acme/app has CI/CD turned off"):
        await forge("project:acme/app").check()


async def test_the_url_of_the_api_and_a_numeric_scope_work_too(gitlab, forge):
    job = gitlab.add_job("acme/app")
    adapter = forge(f"group:{gitlab.group('acme').id}", url=f"{gitlab.url}/api/v4/")
    await adapter.check()
    assert [report.id for report in (await adapter.demand()).jobs] == [str(job.id)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("repo:acme/app.git", "project:acme/app"),
        (" Project: /acme/team/app/ ", "project:acme/team/app"),
        ("GROUP:Acme", "group:Acme"),
        ("Instance", "instance"),
    ],
)
def test_a_scope_is_read_as_people_write_it(written, meant):
    adapter = build(**SOUND | {"scope": written})
    assert adapter.config.scope == meant
    assert adapter.traits.single_repo == meant.startswith("project")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scope": "org:acme"}, "group:PATH"),
        ({"scope": "project:app"}, "project:GROUP/NAME"),
        ({"scope": "group:a/../b"}, "group:PATH"),
        ({"scope": "group:a?b"}, "group:PATH"),
        ({"scope": "instance:x"}, "instance"),
        ({"runner_version": "latest"}, "whole version"),
        ({"runner_sha256": {"mips": "0" * 64}}, "x64"),
        ({"runner_sha256": {"x64": "abc"}}, "64 hex"),
    ],
)
def test_a_bad_key_is_refused_with_the_remedy(change, cause):
    with pytest.raises(ValidationError, match=cause):
        build(**SOUND | change)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"docker": {"Volumes": "/cache"}}, "volumes must be a list"),
        ({"cache": {"s3": {"SecretKey": "env:NOT_SET_ANYWHERE"}}}, "s3.SecretKey: .* is not set"),
        ({"cache": {"a": {"b": {"c": {"d": {"e": 1}}}}}}, "nested too deeply"),
        ({"cache": {"Path": None}}, "Path must be text"),
    ],
)
def test_bad_pool_options_are_refused_with_the_remedy(options, cause):
    with pytest.raises(ValidationError, match=cause):
        pool("linux", **options)


def test_the_manuals_example_loads_and_its_secrets_are_known_to_the_log(tmp_path, monkeypatch):
    secrets = {"GITLAB_TOKEN": "glpat-one", "CACHE_ID": "cache-two", "CACHE_KEY": "cache-three"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    blocks = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/forges/gitlab.md").read_text(), re.DOTALL
    )
    path = tmp_path / "hostler.toml"
    path.write_text("".join(blocks) + '[providers.box]\nkind = "local"\n')
    assert set(secrets.values()) <= set(load(path).secrets())


@pytest.mark.parametrize(
    ("docker", "options", "cause"),
    [
        (None, {"image": "debian"}, "need executor"),
        ("runner", {"executor": "shell"}, 'set executor = "docker"'),
        ("runner", {"docker": {"Privileged": True}}, 'docker.privileged .* docker = "private"'),
        ("runner", {"docker": {"volumes": ["/cache", "/:/host"]}}, "docker.volumes"),
        (
            "runner",
            {"docker": {"network_mode": "host", "cap_add": ["ALL"]}},
            "mode, docker.cap_add",
        ),
    ],
)
def test_a_pool_whose_executor_cannot_do_as_it_says_is_refused(docker, options, cause):
    with pytest.raises(ValueError, match=cause):
        build(**SOUND).offer(replace(pool("linux", **options), docker=docker))


@pytest.mark.parametrize(
    ("docker", "table"),
    [
        ("runner", {"privileged": False, "volumes": ["/cache", "/data:ro"], "shm_size": 1}),
        ("host", {"privileged": True, "volumes": ["/srv:/srv"]}),
    ],
)
def test_settings_that_give_no_more_than_the_pool_does_are_taken(docker, table):
    small = replace(pool("linux", executor="docker", docker=table), docker=docker)
    assert "linux" in build(**SOUND).offer(small)


async def test_instance_runners_that_could_take_untagged_jobs_are_named(gitlab, forge):
    untagged = forge(pools=[pool(run_untagged=True)])
    shared = gitlab.add_runner(None)
    assert await untagged.advice() == []
    gitlab.assign(shared)  # which brings it online
    (advice,) = await untagged.advice()
    assert "compute minutes" in advice and await forge().advice() == []
