import asyncio
import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from tests.config.plugin import Barn
from tests.config.support import BASE

REVOKED = BASE.replace("forge-secret", "revoked-secret")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text, *flags):
        (tmp_path / "hostler.toml").write_text(text)
        return CliRunner().invoke(main, ["check", *flags], catch_exceptions=False)

    return check


def barns(**moods):
    return 'providers = "box"\n' + "".join(
        f'[providers.{name}]\nkind = "barn"\nmood = "{mood}"\n' for name, mood in moods.items()
    )


def test_a_valid_config_passes_without_a_call_to_its_forge(check):
    result = check(REVOKED)
    assert result.exit_code == 0
    assert result.output == "hostler.toml is valid: 1 forge, 1 provider, 1 pool\n"


def test_errors_exit_2_with_a_line_each(check):
    result = check(BASE + "slot = 2\ngrace = -1\n")
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 2)


def test_a_warning_is_printed_and_does_not_fail(check):
    result = check(BASE + "max_machines = 0")
    assert result.exit_code == 0
    assert "warning: hostler.toml: pools.small:" in result.stderr


def test_json_reports_errors_too(check):
    result = check(BASE + "grace = -1", "--json")
    assert result.exit_code == 2
    assert json.loads(result.stdout) == {
        "ok": False,
        "errors": ["hostler.toml: pools.small.grace: must not be negative"],
        "warnings": [],
        "live": {},
    }


def test_a_live_check_leaves_no_state(check, tmp_path):
    result = check(BASE, "--live")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1:] == ["forges.main: ok", "providers.box: ok"]
    assert [path.name for path in tmp_path.iterdir()] == ["hostler.toml"]


def test_a_live_check_reports_every_failure_without_the_secret(check):
    result = check(REVOKED + barns(a="down", b="hangs", c="buggy"), "--live", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (1, False)
    reach = "check that it is up, and can be reached from here"
    assert report["live"] == {
        "forges.main": r"the token [secret] was refused\x1b[2J",
        "providers.box": None,
        "providers.a": f"connection refused; {reach}",
        "providers.b": f"no answer in 0.01s; {reach}",
        "providers.c": "its adapter failed: KeyError: 'oops'",
    }


def test_live_checks_run_at_the_same_time(check, monkeypatch):
    monkeypatch.setattr(Barn, "meeting", asyncio.Barrier(2))
    assert check(BASE + barns(a="meets", b="meets"), "--live").exit_code == 0
