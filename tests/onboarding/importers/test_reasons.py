"""What the report says of a setting that was left out is true of today's config."""

import ast
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.onboarding import importers
from hostler.onboarding.importers import arc, arc_legacy, garm, gitlab_runner, terraform
from hostler.onboarding.importers.result import NO_MATCH, NOT_KNOWN
from tests.onboarding.importers.test_import import fleeting, of

FORMATS = (arc, arc_legacy, garm, gitlab_runner, terraform)


@pytest.fixture(scope="module")
def keys():
    """Every key of the config, in any table."""
    found = set()

    def note(table):
        found.update(table.get("properties", ()))
        return table

    json.loads(CliRunner().invoke(main, ["schema"]).stdout, object_hook=note)
    return found


def test_every_key_that_a_message_recommends_exists(keys):
    files = Path(importers.__file__).parent.glob("*.py")
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    named = set(re.findall(r"`([a-z_]+)`", " ".join(map(str, texts))))
    assert len(named) > 40 and named - keys == set()


def test_no_such_setting_is_said_only_of_named_keys_that_the_config_lacks(keys):
    denied = {
        key
        for each in FORMATS
        for patterns, reason in each.REASONS.items()
        if reason == NO_MATCH
        for key in patterns.split()
    }
    # Check a new one against the whole config, and not only by its name, before you add it.
    assert denied == {
        *("output_limit", "debug_trace_disabled", "clean_git_config", "referees"),
        *("disable_jit_config", "user_agent"),
    }
    assert not denied & keys


def test_a_key_of_hostlers_own_is_never_said_to_be_missing_from_it(keys):
    made = of({"runners": [fleeting("aws", **dict.fromkeys(keys - {"region", "profile"}, "a"))]})
    assert NO_MATCH not in {note["text"] for note in made.report["not_carried"]}


def gitlab(**keys):
    return {"runners": [{"executor": "shell"} | keys]}


def machine(driver, options):
    named = [f"{driver}-{option}=1" for option in options.split()]
    return gitlab(
        executor="docker+machine", machine={"MachineDriver": driver, "MachineOptions": named}
    )


def ones(names):
    return dict.fromkeys(names.split(), 1)


UNMAPPED = {
    "gitlab-runner": gitlab(
        **ones("pre_build_script tls-ca-file builds_dir unhealthy_interval request_concurrency")
    ),
    "its pods": gitlab(
        executor="kubernetes", kubernetes=ones("privileged affinity volumes helper_image host")
    ),
    "EC2": machine("amazonec2", "vpc-id zone spot-price volume-type userdata ssh-user monitoring"),
    "OpenStack": machine("openstack", "auth-url user-data-file config-drive ssh-user tenant-id"),
    "Hetzner": {"runners": [fleeting("hetzner", **ones("user_data user_data_file volume_size"))]},
    "ARC": {"maxRunners": 1} | ones("listenerMetrics githubServerTLS keyVault resourceMeta"),
    "GARM": [{"provider_name": "a"} | ones("priority enable_shell disable_update runner_prefix")],
    "Terraform": {"aws_region": "eu-west-1"}
    | ones(
        "kms_key_arn runner_hook_job_started job_retry ghes_ssl_verify instance_max_spot_price "
        "enable_dynamic_labels disable_runner_autoupdate enable_jit_config runner_placement "
        "enable_runner_workflow_job_labels_check_all additional_github_apps aws_partition "
        "enable_user_data_debug_logging_runner instance_termination_watcher scale_errors"
    ),
}


@pytest.mark.parametrize("name", UNMAPPED)
def test_a_setting_that_hostler_has_in_another_form_gets_a_pointer_to_it(name):
    reasons = {note["place"]: note["text"] for note in of(UNMAPPED[name]).report["not_carried"]}
    assert len(reasons) >= 3
    assert [place for place, text in reasons.items() if text in (NO_MATCH, NOT_KNOWN)] == []


def test_openstacks_volume_and_networks_are_carried_over():
    spec = {"network_names": ["builds"]}
    made = of(
        {"runners": [fleeting("openstack", volume_size=80, volume_type="a", server_spec=spec)]}
    )
    provider = made.config.providers["openstack"]
    assert (provider.volume_size, provider.volume_type) == (80 << 30, "a")
    assert provider.networks == ("builds",)


def test_off_peak_hours_become_a_schedule():
    old = machine("amazonec2", "ami")
    old["runners"][0]["limit"] = 5
    old["runners"][0]["machine"] |= {
        "IdleCount": 3,
        "OffPeakPeriods": ["* * * * * sat,sun *"],
        "OffPeakTimezone": "Europe/Rome",
        "OffPeakIdleCount": 1,
    }
    (pool,) = of(old).pools.values()
    (rule,) = pool.warm.schedule
    assert (pool.warm.min_idle, rule.min_idle, rule.periods) == (3, 1, ("* * * * sat,sun",))
