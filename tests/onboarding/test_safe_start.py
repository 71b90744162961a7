"""The one line and `init` send no token in clear, and leave no secret in the working directory."""

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.config import load
from hostler.onboarding.state_directory import private_directory
from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from hostler.util.http_client import Http
from tests.onboarding import support
from tests.support import free_port

OFFLINE = "init --offline --token a-token --set forges.main.kind=gitea"


@pytest.fixture
def hostler(tmp_path, monkeypatch):
    async def send(*_):
        pytest.fail("a request was made")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Http, "_send", send)
    monkeypatch.setattr("hostler.cli.commands.run.log_to_stderr", lambda *_, **__: None)
    return lambda words: CliRunner().invoke(main, words.split(), catch_exceptions=False)


@pytest.mark.parametrize("command", ["run", "init", "trace export", "scalesets list"])
def test_an_http_forge_beyond_loopback_is_refused_before_any_request(hostler, command):
    refused = hostler(f"{command} --forge http://git.invalid/acme --token a-token")
    assert refused.exit_code == 2 and "add --plain-http" in refused.stderr


def test_plain_http_to_the_forge_leaves_the_way_to_machines_encrypted(hostler, tmp_path):
    assert hostler(f"{OFFLINE} --forge http://git.invalid/acme --plain-http").exit_code == 0
    config = load(tmp_path / "hostler.toml")
    assert config.forges["main"].plain_http and not config.server.plain_http
    assert config.server.url.startswith("https://")


def test_naming_the_local_provider_allows_it_a_whole_instance(hostler, tmp_path):
    assert (
        hostler(f"{OFFLINE} --forge git.invalid --scope instance --provider local").exit_code == 0
    )
    assert load(tmp_path / "hostler.toml").providers["box"].whole_instance


def test_init_leaves_only_a_config_with_no_secret_in_its_directory(hostler, tmp_path):
    key = "ab" * 32
    assert hostler(f"{OFFLINE} --forge git.invalid/a --set server.state_key={key}").exit_code == 0
    (written,) = tmp_path.iterdir()
    assert "a-token" not in written.read_text() and key not in written.read_text()
    config, private = load(written), private_directory(tmp_path)
    assert (config.server.state, config.server.key.text) == (f"{private}/hostler.db", key)
    assert private.stat().st_mode & 0o777 == 0o700


def test_init_keeps_a_state_and_a_token_that_are_there_already(hostler, tmp_path):
    (tmp_path / "hostler.db").touch()
    (tmp_path / "hostler.token").write_text("old\n")
    assert hostler(f"{OFFLINE} --forge git.invalid/acme --force").exit_code == 0
    assert load(tmp_path / "hostler.toml").server.state == str(tmp_path / "hostler.db")
    assert (tmp_path / "hostler.token").read_text() == "a-token\n"


@pytest.mark.slow
async def test_the_one_line_keeps_its_state_elsewhere_unless_one_is_here(tmp_path):
    (here := tmp_path / "checkout").mkdir()

    async def installation():
        async with support.running(here, *flags) as log:
            assert (await support.hostler(here, "status")).returncode == 0
            assert "BEGIN CERTIFICATE" in (await support.hostler(here, "certificate")).stdout
            return log().partition(" is listening on")[0].split()[-1]

    async with FakeGitea() as forge:
        flags = f"--forge={forge.url}/acme", f"--token={forge.token}", "--provider=local"
        flags += f"--listen={free_port()}", *support.quick_jobs(runner_program(tmp_path))
        first = await installation()
        assert [file.name for file in here.iterdir()] == ["log"]
        for file in private_directory(here).iterdir():  # to where the last release kept them
            file.rename(here / file.name)
        assert await installation() == first
        assert list(private_directory(here).iterdir()) == []


@pytest.mark.parametrize(
    "setting",
    [
        "forges.main.webhook_secret=s3cret",
        "pools.small.secrets.DEPLOY_KEY=s3cret",
        "pools.small.proxy=http://me:s3cret@proxy.invalid",
        'pools.small.registries={"r.invalid"={username="me",password="s3cret"}}',
        "server.tokens.ci.token=s3cret",
        f"server.state=postgresql://me:s3cret@db.invalid/ci --set server.state_key={'ab' * 32}",
    ],
)
def test_init_writes_no_pasted_secret_into_the_config(hostler, tmp_path, setting):
    done = hostler(f"{OFFLINE} --forge git.invalid/acme --set {setting}")
    assert done.exit_code == 0, done.output
    (written,) = tmp_path.iterdir()
    assert "s3cret" not in written.read_text()
    assert "s3cret" in load(written).secrets()
