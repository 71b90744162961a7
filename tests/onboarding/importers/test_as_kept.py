"""Settings in the forms in which people keep them: inside releases, resources and HCL."""

import base64
import json
import tomllib

import pytest
import yaml
from click.testing import CliRunner

from hostler.cli import main
from tests.onboarding.importers.test_import import Imported, run

VALUES = {"githubConfigUrl": "https://github.com/acme", "maxRunners": 7, "minRunners": 2}
CHART = "gha-runner-scale-set"


def resource(kind, name, spec, **more):
    return {"apiVersion": "garm.example/v1", "kind": kind, "metadata": {"name": name}} | {
        "spec": spec,
        **more,
    }


def flux(**spec):
    return resource("HelmRelease", "big", {"chart": {"spec": {"chart": CHART}}} | spec)


def argo(**helm):
    return resource("Application", "big", {"source": {"chart": CHART, "helm": helm}})


def config_of(result):
    assert result.exit_code == 0, result.output
    assert "SECRET-" not in result.output
    return tomllib.loads(json.loads(result.stdout)["config"])


def listed(result, kind):
    return "\n".join(f"{n['place']}: {n['text']}" for n in json.loads(result.stdout)[kind])


ENCODED = base64.b64encode(yaml.safe_dump(VALUES | {"maxRunners": 1}).encode()).decode()
GENERATED = argo(valuesObject=VALUES | {"maxRunners": "{{.cap}}"}) | {
    "metadata": {"name": "{{name}}"}
}
RELEASES = {
    "Flux": [flux(values=VALUES)],
    "Flux with a Secret": [
        flux(valuesFrom=[{"kind": "Secret", "name": "s"}], values={"maxRunners": 7}),
        resource("Secret", "s", None, data={"values.yaml": ENCODED}),
    ],
    "Argo with text": [argo(values=yaml.safe_dump(VALUES))],
    "Argo with parameters": [
        argo(parameters=[{"name": key, "value": str(value)} for key, value in VALUES.items()])
    ],
    "Argo with a wrapper chart": [argo(valuesObject={"runners-of-ours": VALUES})],
    "an ApplicationSet": [
        resource(
            "ApplicationSet",
            "all",
            {
                "generators": [{"list": {"elements": [{"name": "big", "cap": 7}]}}],
                "template": GENERATED,
            },
        )
    ],
    "k3s": [resource("HelmChart", "big", {"valuesContent": yaml.safe_dump(VALUES)})],
    "Kustomize": [{"helmCharts": [{"name": CHART, "releaseName": "big", "valuesInline": VALUES}]}],
    "Helmfile": [{"releases": [{"name": "big", "chart": CHART, "values": [VALUES]}]}],
    "a wrapper chart": [{"global": {}, CHART: VALUES | {"runnerScaleSetName": "big"}}],
    "kubectl": [{"kind": "List", "items": [resource("AutoscalingRunnerSet", "big", VALUES)]}],
}


@pytest.mark.parametrize("name", RELEASES)
def test_arcs_values_are_found_wherever_they_are_kept(name, imported):
    made = Imported(imported(*RELEASES[name]))
    pool = made.pools["big"]
    assert (pool.labels, pool.max_machines, pool.warm.min_idle) == (("big",), 7, 2)
    assert pool.image == "ghcr.io/actions/actions-runner:latest"
    assert (made.forges["acme"].scope, made.report["to_do"]) == ("org:acme", [])


def test_terraform_may_install_arcs_chart(imported):
    code = f"""resource "helm_release" "runners" {{
      name   = "big"
      chart  = "{CHART}"
      values = [yamlencode({{ githubConfigUrl = "https://github.com/acme", maxRunners = 1 }})]
      set {{
        name  = "maxRunners"
        value = 7
      }}
    }}"""
    assert config_of(imported(main_tf=code))["pools"]["big"]["max_machines"] == 7


@pytest.mark.parametrize(
    "release",
    [flux(valuesFrom=[{"kind": "ConfigMap", "name": "made"}]), argo(valueFiles=["$v/values.yaml"])],
)
def test_values_from_elsewhere_are_asked_for_and_then_used(release, imported):
    refused = imported(release_yaml=[release])
    assert refused.exit_code == 2 and "give that too" in refused.stderr
    made = config_of(imported(release_yaml=[release], values_yaml=[VALUES]))
    assert [(name, pool["max_machines"]) for name, pool in made["pools"].items()] == [("big", 7)]


def check(tmp_path, text, result):
    (path := tmp_path / "hostler.toml").write_text(text)
    env = dict.fromkeys(json.loads(result.stdout)["environment"], "its-value")
    return CliRunner().invoke(main, ["check", "-c", str(path)], env=env)


@pytest.mark.parametrize(
    "release",
    [
        flux(values=VALUES, valuesFrom=[{"kind": "ConfigMap", "name": "more"}]),
        flux(values={"githubConfigUrl": "https://github.com/acme"}),
        flux(values=VALUES | {"containerMode": {"type": "${MODE}"}}),
        flux(values=VALUES | {"maxRunners": "{{ .Values.cap }}"}),
        flux(values=VALUES | {"githubConfigUrl": "https://github.com/${ORG}"}),
        flux(values=VALUES | {"template": {"spec": {"nodeSelector": {"pool": "$NODE_POOL"}}}}),
    ],
)
def test_what_the_files_do_not_say_fails_the_check_until_it_is_filled_in(
    release, imported, tmp_path
):
    result = imported(release)
    checked = check(tmp_path, json.loads(result.stdout)["config"], result)
    assert checked.exit_code == 2 and "remove the FILL-IN" in checked.stderr
    assert "$" not in str(config_of(result)) and "{{" not in str(config_of(result))


def test_a_guess_passes_the_check_once_its_mark_is_removed(imported, tmp_path):
    result = imported(flux(values={"githubConfigUrl": "https://github.com/acme"}))
    text = json.loads(result.stdout)["config"].replace("FILL-IN", "")
    assert check(tmp_path, text, result).exit_code == 0


@pytest.mark.parametrize("place", ["containers", "initContainers"])
def test_a_pods_own_engine_becomes_one_that_sees_the_jobs_files(place, imported):
    shared = [{"name": "w", "mountPath": "/home/runner/_work"}, {"name": "s", "mountPath": "/run"}]
    runner = {
        "name": "runner",
        "env": [{"name": "DOCKER_HOST", "value": "unix:///run/docker.sock"}],
        "volumeMounts": shared,
    }
    engine = {
        "name": "engine",
        "image": "docker:dind",
        "args": ["dockerd", "--registry-mirror=https://mirror.example.org"],
        "resources": {"limits": {"memory": "8Gi"}},
        "volumeMounts": shared,
    }
    copier = {"name": "copy", "command": ["cp", "-r", "/home/runner/externals/.", "/to"]}
    volumes = [{"name": "w", "emptyDir": {"sizeLimit": "9Gi"}}, {"name": "s", "emptyDir": {}}]
    pod = {"containers": [runner], "initContainers": [copier], "volumes": volumes}
    pod[place].append(engine)
    pool = config_of(imported(flux(values=VALUES | {"template": {"spec": pod}})))["pools"]["big"]
    assert (pool["docker"], pool["registry_mirror"]) == ("private", "https://mirror.example.org")
    assert pool["provider"]["cluster"]["template"]["spec"] == {
        "initContainers": [{"name": "docker", "resources": engine["resources"]}],
        "volumes": [volumes[0] | {"name": "hostler-work"}],
    }


def test_a_volume_that_arcs_chart_would_have_added_is_added(imported):
    runner = {"name": "runner", "volumeMounts": [{"name": "work", "mountPath": "/a/_work"}]}
    result = imported(flux(values=VALUES | {"template": {"spec": {"containers": [runner]}}}))
    template = config_of(result)["pools"]["big"]["provider"]["cluster"]["template"]
    assert template["spec"]["volumes"] == [{"name": "work", "emptyDir": {}}]
    assert "jobs work under /hostler" in listed(result, "changed")


def test_a_runner_deployment_takes_its_counts_and_schedule_from_its_autoscaler(imported):
    runner = {
        "repository": "acme/app",
        "labels": ["big"],
        "resources": {"limits": {"cpu": "4"}},
        "nodeSelector": {"kubernetes.io/arch": "arm64"},
        "env": [{"name": "DATABASE", "value": "SECRET-1"}],
    }
    weekend = {
        "startTime": "2021-05-01T00:30:00+09:00",
        "endTime": "2021-05-03T00:00:00+09:00",
        "recurrenceRule": {"frequency": "Weekly"},
        "minReplicas": 0,
    }
    counts = {"minReplicas": 1, "maxReplicas": 9, "scheduledOverrides": [weekend]}
    made = Imported(
        imported(
            resource("HorizontalRunnerAutoscaler", "a", counts | {"scaleTargetRef": {"name": "b"}}),
            resource("RunnerDeployment", "b", {"template": {"spec": runner}}),
            resource(
                "RunnerSet", "c", {"organization": "acme", "replicas": 3, "dockerEnabled": False}
            ),
        )
    )
    pool, fixed = made.pools["b"], made.pools["c"]
    assert (pool.labels, pool.docker) == (("self-hosted", "linux", "arm64", "big"), "private")
    assert (pool.max_machines, pool.warm.min_idle) == (9, 1)
    (rule,) = pool.warm.schedule
    assert rule.periods == ("30-59 15 * * 5", "* 16-23 * * 5", "* 0-23 * * 6", "* 0-14 * * 7")
    (container,) = pool.provider["cluster"].template["spec"]["containers"]
    assert container["resources"] == runner["resources"]
    assert (fixed.max_machines, fixed.warm.min_idle, fixed.docker) == (3, 3, None)
    assert [forge.scope for forge in made.forges.values()] == ["repo:acme/app", "org:acme"]
    assert [place.rpartition(".")[2] for place in made.places("not_carried")] == ["DATABASE"]


def test_an_autoscaler_with_no_minimum_keeps_one_runner_as_arc_does(imported):
    scaler = {"maxReplicas": 9, "scaleTargetRef": {"name": "b"}}
    made = imported(
        resource("HorizontalRunnerAutoscaler", "a", scaler),
        resource("RunnerDeployment", "b", {"template": {"spec": {"organization": "acme"}}}),
    )
    assert Imported(made).pools["b"].warm.min_idle == 1


def test_garm_operators_pool_takes_its_scope_image_and_forge_from_the_other_resources(imported):
    pool = {
        "githubScopeRef": {"kind": "Repository", "name": "app"},
        "providerName": "cloud",
        "imageName": "usual",
        "flavor": "m1",
        "maxRunners": 4,
        "minIdleRunners": 1,
        "extraSpecs": '{"disk": 50, "api_token": "SECRET-1"}',
        "tags": ["big"],
    }
    made = Imported(
        imported(
            resource("Pool", "p", pool),
            resource("Image", "usual", {"tag": "ubuntu:24.04"}),
            resource("Repository", "app", {"owner": "acme", "credentialsRef": {"name": "c"}}),
            resource("GitHubCredential", "c", {"appId": 12, "endpointRef": {"name": "e"}}),
            resource("GitHubEndpoint", "e", {"baseUrl": "https://git.example.org"}),
        )
    )
    big, (forge,) = made.pools["big"], made.forges.values()
    assert (big.image, big.size, big.max_machines, big.warm.min_idle) == (
        "ubuntu:24.04",
        "m1",
        4,
        1,
    )
    assert big.provider["cloud"].extra_specs == {"disk": 50}
    assert (forge.url, forge.scope, forge.app_id) == (
        "https://git.example.org",
        "repo:acme/app",
        12,
    )


MODULE = """
locals {
  common = { runner_os = "linux", runners_maximum_count = var.large ? 20 : 2 }
}
module "network" { source = "../network" }
module "runners" { // the pools
  source     = "github-aws-runners/github-runner/aws//modules/multi-runner"
  aws_region = var.region
  subnet_ids = module.network.subnets
  github_app = { id = var.app.id, key_base64 = var.app.key }
  tags       = { team = "ci-${var.region}", note = var.hidden }
  multi_runner_config = {
    "big" = {
      matcherConfig = { labelMatchers = [["self-hosted", "big"]] }
      runner_config = merge(local.common, {
        instance_types        = concat(["m7i.large"], var.types)
        userdata_post_install = <<-EOT
          echo SECRET-1
        EOT
      })
    }
  }
}
"""
VARIABLES = """
variable "region" { default = "us-east-1" }
variable "large" { default = false }
variable "types" { default = ["c7i.large"] }
variable "hidden" { sensitive = true }
"""
TFVARS = """region = "eu-west-1"
large  = true
hidden = "SECRET-three"
app = {
  id  = "4711"
  key = "SECRET-two"
}
"""


def test_hcl_is_evaluated_with_its_variables_and_locals(imported):
    result = imported(main_tf=MODULE, variables_tf=VARIABLES, live_tfvars=TFVARS)
    made = config_of(result)
    pool, options = made["pools"]["big"], made["pools"]["big"]["provider"]["aws"]
    assert (pool["max_machines"], options["instance_types"]) == (20, ["m7i.large", "c7i.large"])
    assert (made["forges"]["github"]["app_id"], options["tags"]) == (4711, {"team": "ci-eu-west-1"})
    assert made["providers"]["aws"]["subnets"] == ["FILL-IN"]
    assert "${module.network.subnets}" in listed(result, "to_do")
    assert "var.types: its default is used" in listed(result, "changed")


CALL = {"github_app": {"id": "${var.app}"}, "runners_maximum_count": "${var.cap}"}
PLANNED = {
    "github_app": {"references": ["var.app"]},
    "runners_maximum_count": {"references": ["var.cap"]},
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"module": {"ci": CALL}}),
        'module "ci" {\n github_app = var.app\n runners_maximum_count = max(1, var.cap)\n}',
        "locals {\n a = local.b\n b = local.a\n}\n"
        'module "ci" {\n github_app = local.a\n runners_maximum_count = local.b\n}',
        json.dumps(
            {
                "variables": {"cap": {"value": 5}},
                "configuration": {
                    "root_module": {"module_calls": {"ci": {"expressions": PLANNED}}}
                },
            }
        ),
    ],
    ids=["JSON", "HCL", "a cycle", "a plan"],
)
def test_a_reference_that_cannot_be_resolved_is_left_to_fill_in(text):
    made = config_of(run("-", "--json", text=text))
    assert made["forges"]["github"]["app_id"] == "FILL-IN"
    assert [pool["max_machines"] for pool in made["pools"].values()] == ["FILL-IN"]


def test_a_schedule_that_cannot_be_resolved_is_named_at_the_top():
    text = run("-", text='{"aws_region": "eu-west-1", "pool_config": ["${local.mornings}"]}').stdout
    assert "# FILL-IN: -: pool_config: it holds ${local.mornings}" in text


def test_variables_in_hcl_may_come_through_a_pipe():
    text = 'runners_maximum_count = 4\ngithub_app = {\n  id = "1"\n}\n'
    assert config_of(run("-", "--json", text=text))["pools"]["linux-x64"]["max_machines"] == 4


def test_the_files_of_single_runners_complete_a_module_that_reads_them(imported):
    code = 'module "ci" {\n aws_region = "eu-west-1"\n multi_runner_config = local.read\n}'
    refused = imported(main_tf=code)
    assert refused.exit_code == 2 and "give the YAML file of each runner" in refused.stderr
    runner = {"matcherConfig": {"labelMatchers": [["x"]]}, "runner_config": {"runner_os": "linux"}}
    made = config_of(imported(main_tf=code, big_yaml=[runner]))
    assert (made["pools"]["big"]["labels"][-1], made["providers"]["aws"]["region"]) == (
        "x",
        "eu-west-1",
    )


def test_the_values_of_gitlabs_chart_hold_a_config():
    config = '[[runners]]\n[runners.kubernetes]\nimage = "alpine"\n'
    values = {"gitlabUrl": "https://git.example.org", "runners": {"config": config, "tags": "a,b"}}
    (pool,) = config_of(run("-", "--json", text=yaml.safe_dump(values)))["pools"].values()
    assert (pool["labels"], pool["image"], pool["max_machines"]) == (["a", "b"], "alpine", 10)


DOUBLING = "".join(f"a{n} = [local.a{n + 1}, local.a{n + 1}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('[[provider]]\nname = "cloud"', "garm-cli pool list --format json"),
        ("{{- if .Values.on }}\nkind: RunnerDeployment", "helm template"),
        ("maxRunners: {{ .Values.cap }}", "helm template"),
        ("kind: HorizontalRunnerAutoscaler", "give the RunnerDeployment that it scales"),
        ("replicaCount: 1\nsyncPeriod: 1m", "kubectl get runnerdeployments"),
        ('variable "a" {}', "give the file that has one"),
        ('module "a" {\n b = SECRET-1 2\n}', "line 2, column 15: not valid HCL"),
        ('module "a" {}\n' + "#" * 300_000, "HCL is limited to 256 KiB"),
        pytest.param(f"locals {{\n{DOUBLING}}}", "too large", marks=pytest.mark.slow),
        ("locals {\n a = " + "[" * 2000 + "]" * 2000 + "\n}", "nested more than"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_imported_gets_a_hint(text, hint):
    result = run("-", text=text)
    assert result.exit_code == 2 and hint in result.stderr and "SECRET-" not in result.stderr
