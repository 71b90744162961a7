import pytest
from pydantic import ValidationError

from hostler.adapters import PoolView
from hostler.forges.github import GitHub
from tests.forges.github.stage import key_pair, pool

USUAL = {"kind": "github", "scope": "org:acme", "token": "ghp_secret"}


def config(**keys):
    return GitHub.Config(**{k: v for k, v in (USUAL | keys).items() if v is not None})


@pytest.mark.parametrize(
    ("url", "api"),
    [
        (None, "https://api.github.com"),
        ("https://WWW.GitHub.com/", "https://api.github.com"),
        ("https://api.github.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://api.acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.example.org:8443", "https://git.example.org:8443/api/v3"),
        ("https://api.example.org/api/v3", "https://api.example.org/api/v3"),
    ],
)
def test_the_api_follows_from_the_web_address(url, api):
    assert config(url=url).api_url == api


def test_scale_sets_are_the_default_unless_there_is_a_webhook_secret():
    assert config().scale_sets
    assert not config(webhook_secret="s").scale_sets
    assert not config(mode="Webhook").scale_sets
    assert config(webhook_secret="s", mode="scale_set").scale_sets


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"scope": "instance"}, "enterprise:SLUG"),
        ({"scope": "repo:acme"}, "repo:OWNER/NAME"),
        ({"scope": "repo:acme/.."}, "repo:OWNER/NAME"),
        ({"url": "https://github.com/acme"}, "is `scope`"),
        ({"token": None}, "set `token`, or"),
        ({"token": None, "app_id": 7}, "private_key"),
        ({"app_id": 7}, "not both"),
        ({"token": None, "app_id": 7, "private_key": "ghp_secret"}, "RSA key"),
        ({"scope": "repo:acme/app", "runner_group": "g"}, "no runner groups"),
        ({"scope": "enterprise:e", "mode": "webhook"}, "cannot be polled"),
        ({"allow": ["acme/app"]}, "cannot apply `allow`"),
        ({"deny": "acme/app", "mode": "scale_set", "webhook_secret": "s"}, "cannot apply `deny`"),
        ({"max_per_owner": 1}, "cannot apply `max_per_owner`"),
        ({"max_per_repo": 1}, "cannot apply `max_per_repo`"),
        ({"runner_version": "2.336.0"}, "go together"),
        ({"runner_version": "latest", "runner_sha256": "a" * 64}, "release number"),
        ({"runner_version": "2.336.0", "runner_sha256": "abc"}, "64 hex"),
        ({"runner_url": "http://127.0.0.1:1"}, "remove `runner_url`"),
    ],
)
def test_a_bad_table_is_refused_with_its_remedy(keys, complaint):
    with pytest.raises(ValidationError, match=complaint) as caught:
        config(**keys)
    assert "ghp_secret" not in str(caught.value)


def test_webhooks_can_be_screened_by_repository():
    assert config(mode="webhook", deny="acme/app", max_per_repo=1).deny == ("acme/app",)


def test_a_key_with_its_line_breaks_spelled_out_is_read():
    assert config(token=None, app_id="Iv23abc", private_key=key_pair()[0].replace("\n", "\\n"))


@pytest.mark.parametrize(
    ("pools", "keys", "complaint"),
    [
        ([pool("a")], {}, "from 1 to 100 labels"),
        ([pool("a", "x,y")], {}, "cannot be a label"),
        ([pool("a", "(no labels)")], {}, "cannot be a label"),
        ([pool("a", "x", scale_set="s")], {}, "needs mode"),
        ([pool("a", "x", runner_group="g")], {"scope": "repo:acme/app"}, "no runner groups"),
        (
            [pool("a", "x", scale_set="s"), pool("b", "y", scale_set="S")],
            {"mode": "scale_set"},
            "b also",
        ),
    ],
)
async def test_a_pool_that_github_cannot_serve_is_refused(stage, pools, keys, complaint):
    with pytest.raises(ValueError, match=complaint):
        stage.forge(*pools, **keys).offer(pools[0])


def test_a_pool_cannot_keep_its_engine_from_jobs(stage):
    with pytest.raises(ValueError, match='set docker = "host"'):
        stage.forge().offer(PoolView("small", ("linux",), docker="runner"))
