"""Settings that come in layers, lists and patches: each is applied or named, and never lost."""

import json

import pytest

from tests.onboarding.importers.test_as_kept import (
    CHART,
    VALUES,
    argo,
    config_of,
    flux,
    listed,
    resource,
)

RELEASE = {"name": "big", "chart": CHART, "values": [VALUES]}
K3S = {"chart": CHART, "set": VALUES}
LEGACY = resource("RunnerDeployment", "big", {"template": {"spec": {"organization": "acme"}}})
GENERATORS = [{"list": {"elements": [{"a": 1}]}}, {"git": {"revision": "main"}}]


def pod(**selector):
    return {"template": {"spec": {"nodeSelector": selector}}}


def module(*lines):
    return "\n".join(('module "ci" {', "github_app = { id = 1 }", *lines, "}"))


def application_set(**spec):
    return resource("ApplicationSet", "all", {"template": argo(valuesObject=VALUES)} | spec)


@pytest.mark.parametrize(
    ("documents", "place"),
    [
        ([argo(valuesObject=VALUES, fileParameters=[{"name": "a"}])], "fileParameters"),
        ([resource("HelmChart", "big", K3S | {"valuesSecrets": [{"name": "s"}]})], "valuesSecrets"),
        ([{"releases": [RELEASE | {"secrets": ["s.yaml"]}]}], "secrets"),
        ([{"releases": [RELEASE | {"condition": "ci.enabled"}]}], "condition"),
        ([application_set(generators=GENERATORS)], "generators[2]"),
        ([application_set(templatePatch="spec: {}")], "templatePatch"),
        ([flux(values=VALUES), {"kind": "Kustomization", "patches": [{"path": "p"}]}], "patches"),
        ([VALUES | {"runnerScaleSetName": "$(NAME)"}], "runnerScaleSetName holds"),
        ([VALUES | {"runnerScaleSetName": "__NAME__"}], "runnerScaleSetName holds"),
        ([VALUES | {"runnerScaleSetName": "#{name}#"}], "runnerScaleSetName holds"),
    ],
)
def test_what_the_import_cannot_apply_is_left_to_fill_in(documents, place, imported):
    assert place in listed(imported(*documents), "to_do")


def test_a_patch_changes_its_release_and_makes_no_second_pool(imported):
    patch = flux(values={"maxRunners": 20}, chart={"spec": {"version": "0.12.0"}})
    (pool,) = config_of(imported(patch, flux(values=VALUES)))["pools"].values()
    assert (pool["max_machines"], pool["warm"]["min_idle"]) == (20, 2)


def test_values_are_set_as_helm_sets_them(imported):
    sets = [{"name": "scaleSetLabels", "value": "{a,b}"}, {"name": "minRunners", "value": "null"}]
    release = RELEASE | {"set": sets, "setString": [{"name": "maxRunners", "value": "9"}]}
    result = imported({"releases": [release, RELEASE | {"name": "old", "installed": False}]})
    (pool,) = config_of(result)["pools"].values()
    assert (pool["labels"], pool["max_machines"], pool.get("warm")) == (["big", "a", "b"], 9, None)
    assert "releases[2]: it is not installed" in listed(result, "not_carried")


@pytest.mark.parametrize("key", ["sets", "runners"])
def test_a_wrapper_chart_may_list_its_scale_sets_and_its_other_values_are_named(key, imported):
    sets = [VALUES | {"runnerScaleSetName": name} for name in "ab"]
    result = imported({key: sets, "off": VALUES | {"enabled": False}, "image": "mine"})
    assert list(config_of(result)["pools"]) == ["a", "b"]
    assert ": off: " in (left := listed(result, "not_carried")) and ": image: " in left


def test_no_secret_of_a_release_is_shown(imported):
    path = "template.metadata.annotations.a"
    files = ["https://bot:SECRET-1@git.example/v.yaml?private_token=SECRET-2"]
    result = imported(
        argo(valuesObject=VALUES, valueFiles=files),
        flux(values=VALUES, valuesFrom=[{"kind": "Secret", "name": "s", "targetPath": path}])
        | {"metadata": {"name": "second"}},
        resource("Secret", "s", None, stringData={"values.yaml": "SECRET-3333"}),
        {"kind": "helm_release", "set_sensitive": [{"name": path, "value": "SECRET-4444"}]}
        | RELEASE
        | {"name": "third"},
    )
    assert len(config_of(result)["pools"]) == 3
    assert "the file v.yaml;" in listed(result, "to_do")


def test_values_count_each_time_that_a_release_uses_them(imported):
    values = resource("ConfigMap", "v", None, data={"values.yaml": f"a: {'x' * 50_000}"})
    result = imported(values, flux(valuesFrom=[{"name": "v"} for _ in range(90)]))
    assert result.exit_code == 2 and "larger than the limit of 4 MiB" in result.stderr


@pytest.mark.parametrize("key", ["kubernetes.io/os", "beta.kubernetes.io/os"])
def test_a_scale_set_for_windows_is_left_out(key, imported):
    result = imported(VALUES | pod(**{key: "windows"}))
    assert result.exit_code == 2 and "Linux only" in result.stderr


def test_the_older_controllers_values_give_the_forge(imported):
    values = {
        "githubEnterpriseServerURL": "https://ghe.example",
        "authSecret": {"github_app_id": "5", "github_app_private_key": "SECRET-KEY"},
    }
    controller = flux(values=values, chart={"spec": {"chart": "actions-runner-controller"}})
    forge = config_of(imported(LEGACY, controller))["forges"]["acme"]
    assert (forge["url"], forge["app_id"]) == ("https://ghe.example", 5)


def test_a_whole_number_stays_whole_in_a_text(imported):
    result = imported(main_tf=module('runner_extra_labels = ["c${2 * 2}"]'))
    assert "c4" in config_of(result)["pools"]["c4"]["labels"]


def test_a_module_that_may_be_switched_off_is_named(imported):
    result = imported(main_tf=module("count = var.on ? 1 : 0"))
    assert "module.ci.count" in listed(result, "to_do")


def test_variables_files_rank_as_in_terraform_and_a_clash_is_named(imported):
    code = module("runners_maximum_count = var.cap")
    result = imported(main_tf=code, prod_tfvars="cap = 9", terraform_tfvars="cap = 5")
    assert config_of(result)["pools"]["linux-x64"]["max_machines"] == 9
    assert "terraform.tfvars: cap: " in listed(result, "changed")


def test_an_empty_tag_and_another_shell_of_gitlab_runner_are_not_lost(imported):
    options = '["amazonec2-tags=a,,b,2"]'
    result = imported(
        config_toml='[[runners]]\nexecutor = "docker+machine"\nshell = "pwsh"\n'
        f'machine = {{ MachineDriver = "amazonec2", MachineOptions = {options} }}'
    )
    assert config_of(result)["providers"]["aws"]["tags"] == {"a": "", "b": "2"}
    assert "runners[1].shell" in listed(result, "not_carried")


def test_a_null_in_a_later_layer_removes_a_value(imported):
    values = resource("ConfigMap", "v", None, data={"values.yaml": json.dumps(VALUES)})
    result = imported(values, flux(valuesFrom=[{"name": "v"}], values={"minRunners": None}))
    assert "warm" not in config_of(result)["pools"]["big"]


def test_terragrunts_inputs_are_named_when_they_cannot_be_resolved(imported):
    result = imported(terragrunt_hcl="locals {}\ninputs = merge(local.common, {})")
    assert result.exit_code == 2 and "inputs: the import cannot resolve" in result.stderr
