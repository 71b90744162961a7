"""What the config makes of `repos`, `secrets`, `allow`, `deny` and reuse."""

import tomllib

import pytest
import trustme

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.reports import RunnerRef
from hostler.errors import ConfigError

GITEA = 'kind = "gitea"\nscope = "org:acme"'
SCALE_SETS = 'kind = "github"\nscope = "org:acme"'
WEBHOOKS = f'{SCALE_SETS}\nwebhook_secret = "hook"'


@pytest.fixture
def setup(tmp_path):
    def make(pool="", forge=GITEA, url='"http://127.0.0.1:8470"'):
        text = f"""
            providers.box = {{kind = "local", url = {url}}}
            [forges.main]
            url = "https://git.example.org"
            token = "forge-token"
            {forge}
            [pools.other]
            labels = "other"
            forges = "main"
            [pools.small]
            labels = "linux"
            forges = "main"
            {pool}
        """
        config = parse(tomllib.loads(text), tmp_path, "hostler.toml")
        return assemble(config, Installation("hostler", "abc123", tmp_path, b"key"))

    return make


@pytest.mark.parametrize(
    ("pool", "forge", "fenced", "dedicates"),
    [
        ("", GITEA, False, False),
        ('repos = "*"', GITEA, False, False),
        ('repos = " Acme/Deploy/, acme/app-*"', GITEA, True, False),
        ("", f'{GITEA}\ndeny = "acme/web"', True, False),
        ("", f'{WEBHOOKS}\nallow = "acme/app"', True, False),
        ("max_uses = 0", GITEA, True, True),
        ("slots = 2", GITEA, True, True),
        ("max_uses = 0\nshare_machines = true", GITEA, False, False),
        ('max_uses = 0\nrepos = "acme"', 'kind = "github"\nscope = "repo:acme/app"', False, False),
    ],
)
def test_a_pool_is_fenced_wherever_a_repository_must_be_kept_out(
    setup, pool, forge, fenced, dedicates
):
    spec = setup(pool, forge).spec.pools["small"]
    assert (bool(spec.fenced), spec.dedicates) == (fenced, dedicates)


@pytest.mark.parametrize(
    ("pool", "forge", "said"),
    [
        ('repos = "acme/app"', SCALE_SETS, r'small.repos: .* scope = "repo:OWNER/NAME"'),
        ("max_uses = 0", SCALE_SETS, "add share_machines = true"),
        ("", f'{WEBHOOKS}\ndeny = "acme/web"\nrunner_group = "ci"', "deny: .* `runner_group`"),
        ('repos = "a/b"', WEBHOOKS.replace("org:", "enterprise:"), 'use scope = "org:NAME"'),
        (
            'repos = "acme/b"\nwarm = {listening = true, min_idle = 1}',
            GITEA,
            "remove warm.listening",
        ),
        ('repos = "acme/web"', 'kind = "gitea"\nscope = "repo:acme/app"', "leaves out acme/app"),
        ("", 'kind = "gitea"\nscope = "repo:acme/app"\ndeny = "acme"', "shuts out acme/app"),
        ("", f'{GITEA}\ndeny = "sandbox"', 'did you mean "acme/sandbox"'),
        ('repos = "other/app-*"', GITEA, "matches no repository of org:acme"),
        ('repos = "acme/app"', f'{GITEA}\ndeny = "*/app"', "is shut out by"),
        ("repos = []", GITEA, "is empty"),
        ('repos = "https://git.example.org/acme/app"', GITEA, 'must be like "acme/app"'),
        ("", f'{GITEA}\ndeny = "repo:acme/web"', 'must be like "acme/app"'),
        ('secrets.KEY = "env:NO_SUCH_VARIABLE"', GITEA, "NO_SUCH_VARIABLE is not set"),
        ('secrets."MY KEY" = "x"', GITEA, "cannot be the name"),
        ('secrets.PATH = "x"', GITEA, "the machine's own variable"),
        ('secrets.KEY = "x"\nenv.KEY = "y"', GITEA, "is in `env` too"),
    ],
)
def test_a_fence_that_would_not_hold_is_refused(setup, pool, forge, said):
    with pytest.raises(ConfigError, match=said):
        setup(pool, forge)


def test_warm_machines_that_cannot_call_home_cannot_be_fenced(setup):
    with pytest.raises(ConfigError, match=r"set server\.url"):
        setup('repos = "acme/app"\nwarm.min_idle = 1', url="false")


def test_secrets_come_only_with_the_pools_own_runners_and_are_redacted_from_output(setup, tmp_path):
    (tmp_path / "deploy.key").write_bytes(b"\xef\xbb\xbffirst-line\r\nsecond-line\r\n")
    made = setup('repos = "acme/deploy"\nsecrets = {DEPLOY_KEY = "file:deploy.key"}')
    credentials, key = {"uuid": "u", "token": "t"}, "first-line\nsecond-line"
    own, other = (
        made.launch("main", RunnerRef("r", p, "1", credentials), "box") for p in ("small", "other")
    )
    assert key in own.script and key in own.secrets and key in made.config.secrets()
    elsewhere = (
        other.script,
        made.downloads("small"),
        made.machine_profile("small", "box").env,
        made.config,
    )
    assert "first-line" not in str(elsewhere)


def test_secrets_with_no_repos_get_a_warning(setup):
    assert "name the repositories in `repos`" in "".join(setup('secrets.K = "v"').config.warnings)
    assert "repos" not in "".join(setup('secrets.K = "v"\nrepos = "*"').config.warnings)


def test_a_forges_private_ca_reaches_the_machines_of_its_pools_once(setup, tmp_path):
    own, forges = (trustme.CA().cert_pem.bytes().decode() for _ in range(2))
    (tmp_path / "forge.pem").write_text(forges)
    (tmp_path / "both.pem").write_text(own + forges)
    made = setup('ca_bundle = "both.pem"', f'{GITEA}\nca_file = "forge.pem"')
    assert made.machine_profile("other", "box").network.ca_bundle == forges
    assert made.machine_profile("small", "box").network.ca_bundle == own + forges
    with pytest.raises(ConfigError, match=r"forges\.main\.ca_file: cannot read .*absent\.pem"):
        setup("", f'{GITEA}\nca_file = "absent.pem"')


def test_a_changed_secret_or_list_replaces_the_machines_that_have_the_old_one(setup):
    def template(pool, forge=GITEA):
        return setup(pool, forge).spec.pools["small"].sources[0].template

    secrets = ("", 'secrets.K = "old"', 'secrets.K = "new"', 'secrets.K = "new"')
    assert len(set(map(template, secrets))) == 3
    shared = "max_uses = 0\nshare_machines = true"
    assert template(shared) != template(shared, f'{GITEA}\ndeny = "acme/web"')
