"""A forge from another package exports its history and installs its webhook."""

import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.config import load
from hostler.forges.history import PastJob
from hostler.forges.port import Forge, ForgeConfig
from hostler.guest.launch import Launch
from hostler.settings import Secret

URL = "http://127.0.0.1:1"  # never called
calls = []


class Config(ForgeConfig):
    token: Secret


class Bare(Forge):
    """It has only what `hostler init` needs of any forge."""

    Config = Config

    def offer(self, pool):
        return frozenset(pool.labels)

    def launch(self, runner):
        return Launch("true", "false")

    async def check(self):
        pass

    async def close(self):
        calls.append("close")


class Full(Bare):
    async def history(self, history):
        history.add(1, PastJob(history.since + 1, 30, ("linux",), "7", "acme/app", "build"))
        history.add(2, PastJob(history.since - 1, 30))

    @classmethod
    def cannot_install_webhook(cls, scope):
        return ""

    async def install_webhook(self, url, secret):
        calls.append((url, secret))
        return "Open the firewall."


Bare.__abstractmethods__ = Full.__abstractmethods__ = frozenset()


@pytest.fixture
def hostler(tmp_path, monkeypatch):
    (info := tmp_path / "site" / "smithy-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: smithy\nVersion: 1\n")
    entries = f"[hostler.forges]\nbare = {__name__}:Bare\nfull = {__name__}:Full\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.chdir(tmp_path)
    calls.clear()
    return lambda words: CliRunner().invoke(main, words.split(), catch_exceptions=False)


def init(kind):
    forge = f"--forge={URL} --token=a-long-token --scope=org:acme --set=forges.main.kind={kind}"
    return f"init {forge} --provider=local --labels=linux"


def test_init_installs_a_plugins_webhook_with_the_configs_secret(hostler, tmp_path):
    result = hostler(f"{init('full')} --webhook=https://ci.invalid")
    assert result.exit_code == 0, result.output
    secret = load(tmp_path / "hostler.toml").forges["main"].webhook_secret.get_secret_value()
    assert calls[-2:] == [("https://ci.invalid/hooks/main", secret), "close"]
    assert "Open the firewall." in result.stdout


def test_a_plugins_history_becomes_a_trace(hostler, tmp_path):
    assert hostler(init("full")).exit_code == 0
    calls.clear()
    result = hostler("trace export --forge main -o trace.csv --json")
    assert json.loads(result.stdout)["jobs"] == 1 and calls == ["close"]
    assert (tmp_path / "trace.csv").read_text().endswith(",30,linux,7,acme/app,build\n")


def test_a_plugin_with_neither_is_refused_by_name(hostler):
    refused = hostler(f"{init('bare')} --webhook=https://ci.invalid")
    assert refused.exit_code == 2 and "cannot install a webhook" in refused.stderr
    assert hostler(init("bare")).exit_code == 0
    refused = hostler("trace export --forge main")
    assert refused.exit_code == 2 and 'kind "bare" cannot be exported from' in refused.stderr
