import os

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.cli.support import service
from hostler.cli.support.options import DEFAULT_CONFIG, default_config, holding_note, server_note

CONFIG = """\
providers.box.kind = "local"
pools.small = {}
server.token = "env:FROM_THE_SERVICE"
server.url = "http://127.0.0.1:8470"
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    (etc := tmp_path / "etc").mkdir()
    monkeypatch.setattr(service, "CONFIG", etc / "hostler.toml")
    monkeypatch.setattr(service, "SECRETS", etc / "secrets.env")
    monkeypatch.setattr(service, "STATE_DIRECTORY", tmp_path / "absent")
    monkeypatch.chdir(tmp_path)
    service.CONFIG.write_text(CONFIG)
    service.SECRETS.write_text("# a comment\nFROM_THE_SERVICE='a-token-that-is-long-enough'\n")

    def check(*words, named=None):
        env = {"HOSTLER_CONFIG": named, "FROM_THE_SERVICE": None}
        return CliRunner().invoke(main, ["check", *words], env=env).output

    return check


def test_the_installed_config_is_the_last_resort_and_brings_its_secrets(check, tmp_path):
    assert f"{service.CONFIG} is valid" in check()
    (tmp_path / "hostler.toml").write_text(CONFIG)
    assert check().startswith("hostler.toml: server.token: ")
    assert check(named="other.toml").startswith("other.toml: no such file")
    assert check("-c", "third.toml", named="other.toml").startswith("third.toml: no such file")


def test_an_install_names_the_state_that_was_tried_out_here(check, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "make_directories", lambda: None)
    monkeypatch.setenv("STATE_DIRECTORY", "trial")
    (tmp_path / "hostler.db").touch()
    said = " ".join(CliRunner().invoke(main, ["init", "--system"]).stderr.split())
    assert f"hostler state restore -c {service.CONFIG} {tmp_path}/hostler.db" in said


def test_a_one_line_start_gives_way_to_a_later_install_once_it_has_stopped(check, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "trial")
    monkeypatch.delenv("HOSTLER_CONFIG")
    (note := server_note()).parent.mkdir(parents=True)
    note.touch()
    assert default_config() == DEFAULT_CONFIG
    os.utime(note, (0, 0))
    assert default_config() == service.CONFIG
    with holding_note():
        assert default_config() == DEFAULT_CONFIG
