"""A pool's keys for its machines: their defaults, and what `check` says of them."""

import json
import subprocess
from dataclasses import replace

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.config import parse
from hostler.config.machine_profile import MachineProfileConfig
from hostler.errors import ConfigError
from hostler.guest import boot
from hostler.guest.bootstrap import preparation
from hostler.guest.launch import Launch
from hostler.guest.machine_profile import MachineProfile
from hostler.providers.port import ProviderTraits
from tests.config.support import config, errors, pool
from tests.e2e.machines.proxy import Proxy

P = "pools.small."
VIRTUAL = ProviderTraits(halt_command="halt")
LOCAL = 'providers.box = {kind = "local", network = "<unset>"}\n'
DOCKER = 'providers.box.kind = "docker"\n'
LOGIN = P + 'registries."ghcr.io" = {username = "ci", password = "sesame"}\n'
GITEA = 'forges.main.kind = "gitea"\n' + P + 'labels = ["node:docker://node:22"]\n'


def test_stock_cloud_images_get_the_recipe_a_user_and_an_engine():
    profile = MachineProfileConfig().machine_profile(replace(VIRTUAL, stock_images=True))
    assert profile == MachineProfile(
        user="runner", sudo=True, recipe=True, docker="private", stock_image=True
    )


@pytest.mark.parametrize(
    ("keys", "sudo", "tools"),
    [
        ({"docker": "host"}, True, ()),
        ({"docker": "none"}, False, ()),
        ({"docker": "runner"}, False, ()),
        ({"docker": "private", "sudo": False}, False, ()),
        ({"docker": "none", "sudo": True}, True, ("sudo",)),
    ],
)
def test_a_job_that_can_become_root_has_sudo_and_only_a_pool_that_asks_insists(keys, sudo, tools):
    profile = MachineProfileConfig(user="ci", **keys).machine_profile(ProviderTraits())
    assert (profile.sudo, profile.tools) == (sudo, tools)


@pytest.mark.parametrize("traits", [ProviderTraits(), VIRTUAL])
def test_any_other_machine_is_left_as_it_is(traits):
    profile = MachineProfileConfig().machine_profile(traits)
    assert replace(profile, recipe_if_needed=False) == MachineProfile()
    assert preparation(profile).script == ""


@pytest.mark.parametrize(
    ("keys", "traits", "runs"),
    [
        ({}, VIRTUAL, True),
        ({"recipe": False}, VIRTUAL, False),
        ({"docker": "private"}, ProviderTraits(), True),
        ({}, ProviderTraits(), False),
        ({}, replace(VIRTUAL, shares_host=True), False),
    ],
)
def test_an_unset_recipe_is_at_hand_on_a_virtual_machine_and_for_an_engine(keys, traits, runs):
    assert MachineProfileConfig(**keys).machine_profile(traits).recipe_if_needed is runs


def test_a_virtual_machine_that_becomes_root_for_the_recipe_runs_no_job_as_root():
    profile = MachineProfileConfig(recipe=True).machine_profile(VIRTUAL)
    assert (profile.becomes_root, profile.user) == (True, "runner")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (LOCAL + P + 'user = "runner"', 'user: machines of "box" are processes on this host'),
        (LOCAL + P + "recipe = true", "recipe: machines of"),
        (LOCAL + P + "sudo = true", "sudo: machines of"),
        (LOCAL + P + 'docker = "private"', 'has no "private" engine; it offers "host"'),
        (P + 'docker = "host"', 'docker: provider "box" has no "host" engine'),
        (P + "sudo = true", "sudo: needs a user"),
        (P + 'registry_mirror = "https://m.example.org"', 'needs docker = "private"'),
        (DOCKER + P + 'docker = "private"', "would change the host's own bridges"),
        (DOCKER + GITEA + P + 'docker = "None"', 'the label "node:docker://node:22" needs an'),
        (DOCKER + "providers.box.cache_size = 20", "write a unit"),
        (GITEA + P + 'forge.main.cache_server = "http://c:1"', "go together"),
        (P + 'docker = "privat"', 'did you mean "private"?'),
        (P + 'user = "a b; id"', "user: must be a user's name"),
        (P + 'env = {"A-B" = "1"}', "cannot be the name of an environment variable"),
        (P + 'env.HOSTLER_LOG = "x"', "env.HOSTLER_LOG: is the guest's own"),
        (P + 'env.HOME = "/h"\n' + LOGIN, "env.HOME: would hide the logins"),
        (P + 'env.DOCKER_CONFIG = "/h"\n' + LOGIN, "env.DOCKER_CONFIG: would hide the logins"),
        (P + "env.A = 1", "env.A: must be text, in quotes"),
        (P + 'setup = "file:none.sh"', "cannot read /etc/hostler/none.sh"),
        (P + 'proxy = "socks5://user:hunter2@p"', "proxy: must be like"),
        (P + 'no_proxy = "http://a"', "must be a host"),
        (P + 'no_proxy = "a"', "no_proxy: does nothing without `proxy`"),
        (P + 'ca_bundle = "/dev/null"', "must hold certificates"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_an_error(change, words):
    (error,) = errors(change)
    assert words in error and "hunter2" not in error


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (DOCKER + GITEA + P + 'docker = "host"', "gives every job root on the server"),
        (DOCKER + GITEA, "docker: is not set, but the label"),
    ],
)
def test_warnings(change, words):
    (warning,) = config(change).warnings
    assert words in warning


def test_only_what_shapes_a_machine_replaces_it():
    def template(change):
        return pool(change).sources[0].template

    assert template(P + 'ready_command = "true"') == template("")
    assert template(P + 'proxy = "http://a:one@p"') == template(P + 'proxy = "http://a:two@p"')
    changes = ("", P + 'setup = "a"', P + 'env.A = ""', P + 'proxy = "p"', P + 'proxy = "q"')
    assert len(set(map(template, changes))) == len(changes)


def test_passwords_are_secrets_in_every_form():
    secrets = config(LOGIN + P + 'proxy = "http://ci:p%40ssword@p"').secrets()
    assert {"sesame", "Y2k6c2VzYW1l", "p%40ssword", "p@ssword"} <= set(secrets)
    assert "Y2k6cEBzc3dvcmQ=" in secrets  # as `curl -v` prints it, in Proxy-Authorization


def test_any_forges_runner_has_the_pools_passwords_redacted_before_they_reach_a_console():
    profile = MachineProfileConfig(proxy="http://ci:hunter2@p").machine_profile(ProviderTraits())
    assert "\nhunter2\n" in boot.one_job(Launch("true", "true"), "", None, profile)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_read_the_same_however_they_were_saved_and_a_key_stays_home(tmp_path, encoding):
    ca = Proxy(tmp_path, {"a.invalid": 0}).ca.read_text()
    texts = {"s.sh": "#!/bin/sh\necho é\n", "b.pem": (tmp_path / "ca.key").read_text() + "\n" + ca}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    small = {"setup": "file:s.sh", "ca_bundle": "b.pem"}
    data = {"server": {"url": "http://127.0.0.1:8470"}, "providers": {"box": {"kind": "local"}}}
    read = parse(data | {"pools": {"small": small}}, tmp_path).pools["small"]
    assert (read.setup, read.ca_bundle) == (texts["s.sh"], ca)
    with pytest.raises(ConfigError, match="over 64 KiB"):
        (tmp_path / "s.sh").write_text("#" * 70_000)
        parse(data | {"pools": {"small": small}}, tmp_path)


def test_the_printed_recipe_follows_a_pool_and_holds_no_secret(tmp_path):
    file = tmp_path / "hostler.toml"
    file.write_text(
        'server.url = "https://h:8470"\nserver.listen = ":8470"\nproviders.box.kind = "docker"\n'
        '[pools.small]\nuser = "ci"\nsudo = true\ndocker = "none"\nproxy = "http://a:hunter2@p"\n'
    )
    run = CliRunner().invoke
    script = json.loads(run(main, f"recipe -c {file} --pool small --json").stdout)["script"]
    assert script.startswith("#!/bin/sh\nuser=ci\nsudo=yes\ndocker=''\n")
    assert "hunter2" not in script
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)  # only parsed
    assert run(main, f"recipe -c {file} --pool big").exit_code == 2
