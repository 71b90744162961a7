"""What `hostler check` says without a cluster, and the pods that a config gives."""

import re
import ssl
import tomllib

import pytest

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.sizes import Size
from hostler.errors import ConfigError, Misconfigured
from hostler.providers.kubernetes import manifests
from hostler.providers.port import MachineRequest
from tests.providers.keyed import check_without
from tests.providers.support import from_docs
from tests.services.kubernetes import Cluster

POD = """\
apiVersion: v1
kind: Pod
metadata:
  labels: {team: ci}
spec:
  containers:
    - name: build
      image: example.org/build:1
      env: [{name: A, value: "1"}, {name: B, value: "2"}]
"""


def assembled(directory, keys=(), **pool):
    tables = {
        "server": {"url": "https://hostler.example.org"},
        "providers": {"box": {"kind": "kubernetes", **dict(keys)}},
        "pools": {"small": pool},
    }
    return assemble(parse(tables, directory), Installation("hostler", "abc123", directory))


def pod(directory, keys=(), **pool):
    box = assembled(directory, keys, **pool).providers["box"]
    return manifests.pod("machine", {}, box.config, box.pools["small"])


def test_the_docker_sidecar_is_held_to_the_shape(tmp_path):
    box = assembled(tmp_path, docker="private").providers["box"]
    made = manifests.pod("machine", {}, box.config, box.pools["small"], Size(cpu=0.7, ram=8))
    (sidecar,) = made["spec"]["initContainers"]
    assert {"cpu": "700m", "memory": "8192Mi"}.items() < sidecar["resources"]["limits"].items()


def test_the_manuals_examples_load(tmp_path):
    config = parse(tomllib.loads("".join(from_docs("providers/kubernetes.md", "toml"))), tmp_path)
    assert config.warnings == ()


@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path):
    assert 'pip install "hostler[kubernetes]"' in check_without("lightkube", "kubernetes", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_pools_template_image_and_size_are_laid_over_the_providers(tmp_path, encoding):
    (tmp_path / "pod.yaml").write_text(POD, encoding, newline="\r\n")
    provider = {"template": "pod.yaml", "sizes": {"big": {"cpu": 8, "memory": "32Gi"}}}
    assert pod(tmp_path, provider)["spec"]["containers"][0]["image"] == "example.org/build:1"
    own = {"containers": [{"name": "build", "env": [{"name": "B", "value": "3"}]}]}
    made = pod(tmp_path, provider, image="other:2", size="big", provider={"box": {"template": own}})
    (main,) = made["spec"]["containers"]
    assert (main["image"], made["metadata"]["labels"]) == ("other:2", {"team": "ci"})
    assert [each["value"] for each in main["env"][:2]] == ["1", "3"]
    assert main["resources"]["limits"] == {
        "cpu": "8",
        "memory": "32Gi",
        "ephemeral-storage": "20Gi",
    }
    assert made["metadata"]["annotations"].items() >= manifests.NOT_TO_BE_EVICTED.items()


def test_a_pod_has_limits_and_no_raw_sockets_unless_its_template_says_otherwise(tmp_path):
    (main,) = pod(tmp_path)["spec"]["containers"]
    assert main["resources"] == {
        "requests": {"cpu": "500m", "memory": "2Gi", "ephemeral-storage": "1Gi"},
        "limits": {"cpu": "2", "memory": "4Gi", "ephemeral-storage": "20Gi"},
    }
    assert main["securityContext"] == {"capabilities": {"drop": ["NET_RAW"]}}
    own = {"name": "machine", "resources": {"requests": {"cpu": "4"}}}
    own["securityContext"] = {"capabilities": {"add": ["NET_RAW"]}}
    (main,) = pod(tmp_path, {"template": {"containers": [own]}})["spec"]["containers"]
    assert main["resources"]["limits"].keys() == {"memory", "ephemeral-storage"}
    assert main["securityContext"] == own["securityContext"]


def test_jobs_in_a_private_engine_have_the_pools_size_which_is_reserved_once(tmp_path):
    provider = {"sizes": {"big": {"cpu": 8, "memory": "32Gi"}}}
    spec = pod(tmp_path, provider, size="big", docker="private")["spec"]
    (engine,), (main,) = spec["initContainers"], spec["containers"]
    assert engine["resources"]["limits"] == main["resources"]["limits"]
    assert set(engine["resources"]["requests"].values()) == {"0"}


def test_a_changed_template_file_changes_the_pools_shape(tmp_path):
    def shape(text, **keys):
        (tmp_path / "pod.yaml").write_text(text)
        return (
            assembled(tmp_path, {"template": "pod.yaml", **keys})
            .spec.pools["small"]
            .sources[0]
            .template
        )

    assert shape(POD) == shape(f"# a remark\n{POD}") != shape(POD.replace("build:1", "build:2"))
    assert shape(POD) == shape(POD, schedule_timeout="5m", follow_cordons=True)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("spec:\n  a: [", "line 2, column 7: not valid YAML"),
        (f"{POD}---\n{POD}", "one YAML document"),
        ("kind: Deployment", "not a Deployment"),
        ("spec: {containers: [{image: a}]}", "spec.containers[0] needs a name"),
        ("spec: {containers: {name: a}}", "spec.containers must be a list"),
        ("spec: {containers: [{name: a, command: [b]}]}", 'sets `command` of container "a"'),
        ("metadata: {namespace: a}", "the provider's `namespace`"),
        ("spec: &a {b: *a}", "nested more than 32 deep"),
        ("#" * 300_000, "limit of 256 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_template_is_refused_with_its_place(tmp_path, template, words):
    (tmp_path / "pod.yaml").write_text(template)
    with pytest.raises(ConfigError, match=re.escape(words)):
        assembled(tmp_path, {"template": "pod.yaml"})


@pytest.mark.parametrize(
    ("provider", "pool", "words"),
    [
        ({}, {"size": "big"}, 'no size "big"'),
        ({"sizes": {"big": {"memory": "512m"}}}, {}, "needs a unit of bytes"),
        ({"namespace": "../other"}, {}, "providers.box.namespace"),
        ({"context": "prod"}, {}, "needs a `kubeconfig`"),
        ({}, {"docker": "host"}, "pools.small.docker"),
        ({}, {"warm": {"min_suspended": 1}}, "cannot suspend"),
    ],
)
def test_a_bad_key_is_refused(tmp_path, provider, pool, words):
    with pytest.raises(ConfigError, match=words):
        assembled(tmp_path, provider, **pool)


def test_boot_data_that_no_secret_holds_is_refused(tmp_path):
    box = assembled(tmp_path).providers["box"]
    box.validate(MachineRequest("machine", "small", "#" * 2**20))
    with pytest.raises(Misconfigured, match="a Secret holds at most"):
        box.validate(MachineRequest("machine", "small", "#" * (2**20 + 1)))


@pytest.mark.parametrize(
    ("user", "context", "words"),
    [
        ("{token: hidden", None, "not valid YAML"),
        ("{token: hidden}", "prod", 'no context "prod"; it has test'),
        ("{token: hidden, as: admin}", None, "impersonation"),
        ("{token: [hidden]}", None, "not as kubectl writes it"),
        ("{auth-provider: {name: oidc}}", None, "auth-provider not supported"),
        ("{client-certificate: a.crt, client-key: a.key}", None, "cannot load a certificate"),
    ],
)
async def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, user, context, words):
    (tmp_path / "kubeconfig").write_text(
        "current-context: test\n"
        "contexts: [{name: test, context: {cluster: test, user: test}}]\n"
        "clusters: [{name: test, cluster: {server: 'https://127.0.0.1:1'}}]\n"
        f"users: [{{name: test, user: {user}}}]\n"
    )
    keys = {"kubeconfig": "kubeconfig"} | ({"context": context} if context else {})
    with pytest.raises(Misconfigured, match=f"kubeconfig: .*{words}") as raised:
        await assembled(tmp_path, keys).providers["box"].check()
    assert "hidden" not in str(raised.value)


async def test_a_kubeconfig_with_several_contexts_needs_one_to_be_named(tmp_path):
    (tmp_path / "kubeconfig").write_text(
        "current-context: prod\n"
        "contexts: [{name: ci, context: &c {cluster: a, user: a}}, {name: prod, context: *c}]\n"
        "clusters: [{name: a, cluster: {server: 'https://me:hidden@127.0.0.1:1'}}]\n"
        "users: [{name: a, user: {token: hidden}}]\n"
    )
    with pytest.raises(Misconfigured, match="set the provider's `context` to one of: ci, prod"):
        await assembled(tmp_path, {"kubeconfig": "kubeconfig"}).providers["box"].check()
    box = assembled(tmp_path, {"kubeconfig": "kubeconfig", "context": "ci"}).providers["box"]
    assert (await box.locate())["API server"] == "https://127.0.0.1:1"
    await box.close()


def test_the_guest_is_told_the_templates_grace_period(tmp_path):
    keys = {"template": {"terminationGracePeriodSeconds": 3600}}
    (main,) = assembled(tmp_path, keys).providers["box"]._pod("m", "small")["spec"]["containers"]
    assert {"name": "HOSTLER_GRACE", "value": "3600"} in main["env"]


def test_a_template_may_mount_its_own_shared_memory(tmp_path):
    mount = {"name": "mine", "mountPath": "/dev/shm"}
    keys = {"template": {"containers": [{"name": "machine", "volumeMounts": [mount]}]}}
    assert mount in pod(tmp_path, keys)["spec"]["containers"][0]["volumeMounts"]


async def test_a_ca_that_kubectl_accepts_is_not_held_to_the_strict_rules_of_python_3_13(
    tmp_path, monkeypatch
):
    made = ssl.create_default_context()
    made.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: made)
    path = Cluster(tmp_path).kubeconfig(tmp_path / "kubeconfig", {"token": "any"})
    (tmp_path / "certs").mkdir()
    (tmp_path / "certs/apiserver.crt").touch()
    box = assembled(tmp_path, {"kubeconfig": path}).providers["box"]
    await box.locate()
    await box.close()
    assert made.verify_mode is ssl.CERT_REQUIRED and not made.verify_flags & ssl.VERIFY_X509_STRICT
