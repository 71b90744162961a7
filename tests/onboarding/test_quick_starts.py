"""What `init` and the one line set, so that a job starts soon."""

from math import inf

import pytest
from click.testing import CliRunner

from hostler.adapters import Installation
from hostler.cli import main
from hostler.config import assemble, load


@pytest.fixture
def spec_from(tmp_path, monkeypatch):
    def init(kind, flags):
        words = f"init --offline --token a-token --set forges.main.kind={kind} --forge {flags}"
        assert CliRunner().invoke(main, words.split(), catch_exceptions=False).exit_code == 0
        config = load(tmp_path / "hostler.toml")
        return assemble(config, Installation("hostler", "abc123", tmp_path)).spec

    monkeypatch.chdir(tmp_path)
    return init


@pytest.mark.parametrize(("provider", "slots"), [("docker", 4), ("local", 0)])
def test_a_next_stage_is_started_ahead_only_in_containers(spec_from, provider, slots):
    spec = spec_from("gitea", f"git.invalid/acme --provider {provider}")
    assert spec.pools["small"].warm.next_stage == slots


@pytest.mark.parametrize(
    ("kind", "flags", "at_rest", "at_work"),
    [
        ("gitea", "git.invalid/acme", 5.5, 0.2),
        ("forgejo", "git.invalid/acme", 5, 0.2),
        ("gitea", "git.invalid/acme --set forges.main.poll=5.5s", 5.5, inf),
        ("forgejo", "codeberg.org/acme", 5, inf),
        ("github", "git.invalid/acme", 5, inf),
        ("gitlab", "git.invalid/acme", 5, inf),
    ],
)
def test_only_a_forge_with_no_rate_limit_and_no_poll_of_the_users_is_polled_quickly(
    spec_from, kind, flags, at_rest, at_work
):
    forge = spec_from(kind, flags).forges["main"]
    assert (forge.poll, forge.quick_poll) == (at_rest, at_work)
