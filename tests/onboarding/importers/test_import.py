import json
import os
import re
import tomllib
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler.cli import main
from hostler.config import parse
from hostler.errors import ConfigError
from hostler.onboarding.importers.result import _any_private_key

SAMPLES = Path(__file__).parent / "samples"
DATA = {
    "gitlab": tomllib.loads((SAMPLES / "gitlab-runner.toml").read_text()),
    "garm": json.loads((SAMPLES / "garm-pools.json").read_text()),
    "terraform": json.loads((SAMPLES / "terraform.tfvars.json").read_text()),
    "arc": yaml.safe_load((SAMPLES / "arc-values.yaml").read_text()),
}


def run(*arguments, text=None):
    words = ["import", *map(str, arguments)]
    return CliRunner().invoke(main, words, input=text, catch_exceptions=False)


class Imported:
    """What the command printed, loaded as a config once its variables and gaps are filled in."""

    def __init__(self, result):
        assert result.exit_code == 0, result.output
        assert "SECRET-" not in result.output
        self.report = json.loads(result.stdout)
        names = self.report["environment"]
        env = {name: _any_private_key() if "APP_KEY" in name else "its-value" for name in names}
        with patch.dict(os.environ, env):
            filled = re.sub("(?i)fill-in", "filled", self.report["config"])
            self.config = parse(tomllib.loads(filled), Path())
        self.pools, self.forges = self.config.pools, self.config.forges

    def places(self, kind):
        return {note["place"].rpartition(": ")[2] for note in self.report[kind]}


def sample(*names, flags=()):
    return Imported(run(*(SAMPLES / name for name in names), "--json", *flags))


def of(data):
    return Imported(run("-", "--json", text=json.dumps(data, default=str)))


def test_gitlab_runners_become_pools_with_their_limits_and_schedules():
    made = sample("gitlab-runner.toml", flags=["--scope", "group:acme"])
    pool, old = made.pools["builds-large"], made.pools["old"]
    assert (made.forges["gitlab"].scope, made.forges["gitlab"].max_runners) == ("group:acme", 20)
    assert (pool.max_machines, pool.slots, pool.max_uses, pool.heartbeat) == (5, 2, 8, True)
    assert (pool.warm.min_idle, pool.warm.idle_time, pool.env) == (1, 120, {"DOCKER_BUILDKIT": "1"})
    (rule,) = pool.warm.schedule
    assert (rule.periods, rule.min_idle, rule.idle_time) == (
        ("* 8-11,13-17 * * mon-fri",),
        10,
        5400,
    )
    assert pool.forge["gitlab"].cache["s3"]["SecretKey"].get_secret_value() == "its-value"
    assert (old.size, old.uses, old.warm.schedule[0].periods) == (
        "m6i.large", 1, ("* 9-17 * * mon-fri",),
    )  # fmt: skip
    assert made.config.providers[old.provider_names[0]].market == "spot-only"
    assert made.places("changed") == {"runners[1].autoscaler.policy[2].idle_count"}
    assert made.places("to_do") == {
        "pools.builds-large.labels",
        "pools.old.labels",
        "providers.aws.launch_template",
        "server.url",
    }
    assert made.places("not_carried") >= {
        "runners[1].environment.NPM_LOGIN",
        "runners[1].feature_flags.FF_TIMESTAMPS",
        "runners[2].machine.MachineOptions.spot_price",
        "runners[3]",
    }


def fleeting(plugin, **config):
    scaler = {"plugin": plugin, "plugin_config": config, "max_use_count": 1}
    return {"executor": "instance", "autoscaler": scaler}


@pytest.mark.parametrize(
    ("runner", "kind", "shown"),
    [
        ({"executor": "shell"}, "local", "no isolation"),
        ({"executor": "docker", "docker": {"image": "alpine"}}, "docker", 'image = "alpine"'),
        ({"executor": "kubernetes", "kubernetes": {"cpu_limit": "2"}}, "kubernetes", 'cpu = "2"'),
        (
            fleeting(
                "hetznercloud/fleeting-plugin-hetzner:1", token="SECRET-1", server_type="cx22"
            ),
            "hetzner",
            '["cx22"]',
        ),
        (
            fleeting("fleeting-plugin-openstack", server_spec={"flavorRef": "m1"}),
            "openstack",
            '"m1"',
        ),
        (fleeting("googlecloud:latest", name="group"), "garm", "garm-provider-gcp"),
    ],
)
def test_each_executor_and_plugin_gets_a_provider(runner, kind, shown):
    made = of({"concurrent": 3, "runners": [runner]})
    assert [provider.kind for provider in made.config.providers.values()] == [kind]
    assert [pool.max_machines for pool in made.pools.values()] == [3]
    assert shown in made.report["config"]


def test_garms_pools_keep_their_providers_and_a_disabled_one_stays_empty():
    made = sample("garm-pools.json", "garm-config.toml")
    noble = made.pools["noble"]
    assert {name: pool.max_machines for name, pool in made.pools.items()} == {
        "noble": 6, "bookworm": 0, "big-set": 9,
    }  # fmt: skip
    assert (noble.boot_timeout, noble.warm.min_idle, noble.size) == (1200, 2, "default")
    assert noble.provider["lxd_local"].extra_specs == {"extra_packages": ["jq"]}
    assert made.config.providers["lxd_local"].executable == Path("/opt/garm/garm-provider-lxd")
    assert [(f.kind, f.scope, getattr(f, "scale_sets", None)) for f in made.forges.values()] == [
        ("github", "org:acme", False),
        ("gitea", "repo:acme/app", None),
        ("github", "enterprise:big", True),
    ]
    assert made.places("not_carried") >= {"[1].priority", "[1].extra_specs.api_token", "[4]"}


def test_terraforms_variables_become_an_ec2_pool():
    made = sample("terraform.tfvars.json")
    pool = made.pools["large"]
    options, (rule,) = pool.provider["aws"], pool.warm.schedule
    assert (pool.labels, pool.max_machines) == (("self-hosted", "linux", "arm64", "large"), 25)
    assert (options.market, options.disk_size, pool.image[-5:]) == ("spot-first", 80 << 30, "arm64")
    assert (rule.periods, rule.timezone, rule.min_idle) == (
        ("* 8-16 * * mon-fri",),
        "Europe/Rome",
        4,
    )
    assert (made.forges["github"].app_id, made.forges["github"].scope) == (4711, "org:acme")
    assert made.places("not_carried") >= {"idle_config", "userdata_post_install"}
    planned = {"variables": {key: {"value": value} for key, value in DATA["terraform"].items()}}
    assert of(planned).report["config"] == made.report["config"]


def test_each_runner_of_the_multi_runner_module_is_a_pool():
    def entry(label, **keys):
        return {"matcherConfig": {"labelMatchers": [["self-hosted", label]]}, "runner_config": keys}

    runners = {"a": entry("small"), "b": entry("big", runners_maximum_count=-1)}
    made = of({"multi_runner_config": runners | {"c": entry("win", runner_os="windows")}})
    assert [(p.labels[-1], p.max_machines) for p in made.pools.values()] == [
        ("small", 3),
        ("big", 10),
    ]
    assert "pools.b.max_machines" in made.places("to_do")
    assert made.places("not_carried") == {"multi_runner_config.c.runner_config"}


def test_arcs_values_become_a_scale_set_of_pods():
    made = sample("arc-values.yaml")
    pool = made.pools["arc-large"]
    assert (pool.max_machines, pool.warm.min_idle, pool.docker) == (30, 1, "private")
    assert (pool.forge["acme"].scale_set, made.forges["acme"].installation_id) == ("arc-large", 815)
    (runner,) = pool.provider["cluster"].template["spec"]["containers"]
    assert [variable["name"] for variable in runner["env"]] == ["CI_VERBOSE", "NPM_TOKEN"]
    assert runner["env"][1]["valueFrom"] == {"secretKeyRef": {"name": "npm", "key": "token"}}
    assert made.places("not_carried") == {
        "listenerTemplate",
        "template.spec.containers[1].env.DATABASE",
    }


@pytest.mark.parametrize(
    "command",
    [
        "curl -H 'Authorization: Bearer SECRET-a1' https://example.org",
        "git clone https://ci:SECRET-a1@example.org/a.git",
        "login --password SECRET-a1",
        "API_TOKEN=SECRET-a1 ./ready",
        "./ready SECRET-of-the-runner",
    ],
)
def test_a_command_with_a_secret_in_it_is_left_out(command):
    runner = fleeting("aws") | {"token": "SECRET-of-the-runner"}
    runner["autoscaler"]["instance_ready_command"] = command
    left = of({"runners": [runner]}).places("not_carried")
    assert left == {"runners[1].autoscaler.instance_ready_command"}


@pytest.mark.parametrize(
    "name", ["client_secret_value", "password_hash", "SecretKeyBase", "db_pwd", "license_key"]
)
def test_a_secret_is_known_by_its_less_usual_names_too(name):
    plain = {"key_name": "ci", "secret_name": "pull", "token_file": "/run/t", "http_tokens": "on"}
    made = of([DATA["garm"][0] | {"extra_specs": plain | {name: "SECRET-a1"}}])
    assert any(place.endswith(f"extra_specs.{name}") for place in made.places("not_carried"))
    (pool,) = tomllib.loads(made.report["config"])["pools"].values()
    assert [options["extra_specs"] for options in pool["provider"].values()] == [plain]


def test_what_a_terminal_would_act_on_is_spelled_out_and_reads_back_the_same():
    marks = {"note\x9b": "é \x1b[2J \x9b2J \u202e \U000e0041"}
    values = DATA["arc"] | {"template": {"metadata": {"annotations": marks}}}
    text = run("-", text=json.dumps(values)).stdout
    assert text.replace("\n", "").isprintable()
    (pool,) = tomllib.loads(text)["pools"].values()
    assert pool["provider"]["cluster"]["template"]["metadata"]["annotations"] == marks


def test_a_value_that_hostler_refuses_is_left_out_and_listed():
    made = of(DATA["terraform"] | {"subnet_ids": ["the private ones"]})
    assert "subnet_ids" in made.places("not_carried")


def _places(value, at=()):
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in pairs:
        yield (*at, key)
        if isinstance(item, dict | list):
            yield from _places(item, (*at, key))


ODD = [None, True, -1, 0, 1.5, 1e300, "", "a b", '"\n\x1b[2J', "\ud800", [], ["x"], [[]], {"a": {}}]
EVERY_PLACE = [(name, *at) for name, data in DATA.items() for at in _places(data)]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.sampled_from(EVERY_PLACE), st.sampled_from(ODD))
def test_any_odd_value_gives_a_config_that_loads_or_a_clear_error(place, odd):
    holder = data = json.loads(json.dumps(DATA, default=str))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = odd
    result = run("-", "--json", text=json.dumps(data[place[0]]))
    assert "\x1b" not in result.output
    if result.exit_code == 2:
        assert result.stderr.strip() and "SECRET-" not in result.stderr
    else:
        Imported(result)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no settings"),
        ("hello", "give one of these"),
        ('{"github_app": "SECRET-1', "line 1, column 16: not valid JSON"),
        ("token = SECRET-1", "line 1, column 9"),
        ("a: [SECRET-1", "not valid YAML"),
        ('{"a":' * 5000, "nested more than"),
        ("a: &a [*a]", "nested more than"),
        ('{"aws_region": "x", "runners_maximum_count": "many"}', "count: must be a number"),
        ('{"aws_region": "x", "runner_os": "osx"}', "Linux only"),
        ('{"aws_region": "x", "runner_os": "linus"}', 'runner_os: must be "linux"'),
    ],
    ids=lambda text: text[:20],
)
def test_bad_input_exits_2_and_is_not_quoted(text, message):
    result = run("-", text=text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "SECRET-" not in result.stderr


@pytest.mark.parametrize("name", ["gitlab-runner.toml", "garm-pools.json", "arc-values.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(name, encoding):
    text = (SAMPLES / name).read_text()
    assert (
        run("-", text=text.replace("\n", "\r\n").encode(encoding)).output
        == run("-", text=text).output
    )


def test_an_output_file_is_not_replaced_unasked(tmp_path):
    (output := tmp_path / "hostler.toml").write_text("mine")
    assert run(SAMPLES / "arc-values.yaml", "-o", output).exit_code == 2
    assert output.read_text() == "mine"
    assert run(SAMPLES / "arc-values.yaml", "-o", output, "--force").exit_code == 0
    assert "[pools.arc-large]" in output.read_text()


def test_a_risk_that_the_old_settings_took_is_left_for_the_operator_to_allow():
    old = {"runners": [{"url": "http://git.example.org", "executor": "shell"}]}
    flags = "--json", "--scope=instance", "--labels=a"
    report = json.loads(run("-", *flags, text=json.dumps(old)).stdout)
    asked = {"forges.gitlab.plain_http", "providers.local.whole_instance"}
    assert {note["place"] for note in report["to_do"]} == asked
    with patch.dict(os.environ, dict.fromkeys(report["environment"], "its-value")):
        with pytest.raises(ConfigError, match="plain_http"):
            parse(tomllib.loads(report["config"]), Path())
        assert parse(tomllib.loads(report["config"].replace('"FILL-IN"', "true")), Path())
