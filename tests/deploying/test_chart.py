"""What the Helm chart makes of its values. test_real_node.py installs it."""

import base64
import re
import tomllib

import pytest
import yaml

from hostler.config import parse
from tests.providers.support import from_docs
from tests.services.kubernetes import CHART, Refused, helm
from tests.support import ROOT

pytestmark = pytest.mark.slow


def rendered(*changes):
    values = yaml.safe_load(from_docs("start/kubernetes.md", "yaml")[0])
    for change in changes:
        values |= change
    text = helm("template", "hostler", CHART, "--namespace", "hostler", values=values)
    return list(yaml.safe_load_all(text))


def files_of(documents):
    (secret,) = (each for each in documents if each["kind"] == "Secret")
    return {name: base64.b64decode(data).decode() for name, data in secret["data"].items()}


def test_the_chart_has_hostlers_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize("state", ["sqlite", "postgresql"])
def test_the_manuals_values_give_a_config_with_no_warning(tmp_path, state):
    entries = {"forge-token": "any", "state-url": "postgresql://db/x", "state-key": "ab" * 32}
    for name, text in entries.items():
        (tmp_path / name).write_text(text)
    config = files_of(rendered({"state": {"kind": state}}))["hostler.toml"]
    tables = tomllib.loads(config.replace("/etc/hostler-secrets", "."))
    assert parse(tables, tmp_path).warnings == ()


def test_the_manuals_further_values_add_a_privileged_namespace_and_a_rule():
    documents = rendered(yaml.safe_load(from_docs("start/kubernetes.md", "yaml")[1]))
    levels = [[*d["metadata"]["labels"].values()] for d in documents if d["kind"] == "Namespace"]
    assert sorted(levels) == [["baseline"], ["privileged"]]
    policies = [each["spec"] for each in documents if each["kind"] == "NetworkPolicy"]
    assert [each["egress"][-1]["ports"] for each in policies] == [[{"port": 443}]] * 2


@pytest.mark.parametrize(("table", "ports"), [("", [8470]), ("[caches.near]", [8470, 8471])])
def test_machines_can_reach_a_cache_if_there_is_one(table, ports):
    by_kind = {
        each["kind"]: each.get("spec") for each in rendered({"config": f"[pools.a]\n{table}"})
    }
    assert [each["port"] for each in by_kind["Service"]["ports"]] == ports
    assert [each["port"] for each in by_kind["NetworkPolicy"]["egress"][1]["ports"]] == ports


def test_files_reach_hostler_unchanged():
    text = "é {{ .Release.Name }} ${{ secrets.X }}\r\n\t\n"
    assert files_of(rendered({"files": {"pod.yaml": text}}))["pod.yaml"] == text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"config": ""}, "set `config`"),
        ({"config": "[server]\nname = 'a'"}, "put further keys in `server.config`"),
        ({"image": {}}, "set image.repository"),
        ({"state": {"kind": "mysql"}}, "/state/kind"),
        ({"server": {"replica": 2}}, "'replica' not allowed"),
        ({"server": {"replicas": 2}}, "SQLite has no replicas"),
        (
            {"machines": {"namespaces": [{"name": "hostler", "podSecurity": "baseline"}]}},
            "a job could reach hostler's Secrets",
        ),
    ],
)
def test_a_bad_value_is_refused_by_name(change, words):
    with pytest.raises(Refused, match=re.escape(words)):
        rendered(change)
