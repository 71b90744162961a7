"""Against a real control plane with no node, with only the permissions that the chart grants."""

import asyncio
import base64
import json
import shutil
from contextlib import suppress
from copy import copy
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from hostler.core.reports import MachineRef, Power
from hostler.core.sizes import Size
from hostler.errors import Misconfigured, NoCapacity
from hostler.guest.machine_profile import Network
from hostler.providers.kubernetes import api, checks, credentials, provider
from hostler.providers.kubernetes.config import PodOptions
from hostler.testing.provider_harness import SECRET
from tests.providers.kubernetes.support import refusal
from tests.providers.moving import is_refused, leave_a_machine, starts
from tests.providers.support import program
from tests.services.kubernetes_images import JOBS
from tests.support import until

pytestmark = pytest.mark.slow


async def test_the_role_grants_just_what_check_asks_for(kube):
    namespace = kube.namespace
    (role,) = namespace.cluster.call(
        "GET", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace.name}/roles"
    )["items"]
    granted = {(v, r) for rule in role["rules"] for v in rule["verbs"] for r in rule["resources"]}
    assert granted == set(checks.PERMISSIONS)
    assert not any(namespace.may(verb, "secrets") for verb in ("get", "list", "watch"))
    in_its_own = copy(namespace)
    in_its_own.name = namespace.own
    assert not (in_its_own.may("create", "pods") or in_its_own.may("get", "secrets"))


async def test_check_names_each_permission_that_is_lacking(kube):
    with pytest.raises(Misconfigured, match=r"in namespace default .* create pods, .*pods/log"):
        await kube.having(namespace="default").check()
    allowed = kube.having(namespace=kube.namespace.name)

    async def has_no_advice():
        return not await allowed.advice()

    await until(has_no_advice, "the server to learn of the binding")
    bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    kube.namespace.cluster.call("DELETE", f"{bindings}/{kube.namespace.own}-hostler-cordons")
    box = kube.provider()
    assert "may not list nodes" in (await until(box.advice, "the advice"))[0]
    assert await box.list() == []
    with pytest.raises(Misconfigured, match="may not list nodes;"):
        await kube.having(follow_cordons=True).check()


async def test_machines_are_fenced_off_from_each_other_the_cluster_and_hostlers_account(kube):
    """No network plugin runs here, so the policy is read as the server has stored it."""
    namespace = kube.namespace
    policies = f"/apis/networking.k8s.io/v1/namespaces/{namespace.name}/networkpolicies"
    (policy,) = (each["spec"] for each in namespace.cluster.call("GET", policies)["items"])
    assert (policy["podSelector"], policy["policyTypes"]) == ({}, ["Ingress", "Egress"])
    assert "ingress" not in policy
    blocks = [
        to["ipBlock"] for rule in policy["egress"] if "ports" not in rule for to in rule["to"]
    ]

    def is_open(address):
        def within(*ranges):
            return any(ip_address(address) in ip_network(each) for each in ranges)

        return any(within(each["cidr"]) and not within(*each.get("except", ())) for each in blocks)

    assert is_open("203.0.113.1")
    assert not any(map(is_open, ("169.254.169.254", "fd00:ec2::254", "10.0.0.1", "192.168.0.1")))
    assert "violates PodSecurity" in await refusal(kube.having(template={"hostPID": True}).check)
    assert namespace.names("serviceaccounts") == ["default"]


async def test_a_named_account_gives_jobs_no_token_unless_the_template_asks(kube):
    async def has_a_token(**template):
        box = kube.having(template={"serviceAccountName": "default", **template})
        spec = kube.namespace.call("GET", f"pods/{(await kube.create(box)).id}")["spec"]
        return any("projected" in volume for volume in spec["volumes"])

    assert not await has_a_token()
    (said,) = await kube.having(template={"serviceAccountName": "default"}).advice()
    assert "automountServiceAccountToken: true" in said
    assert await has_a_token(automountServiceAccountToken=True)


async def test_a_wrong_token_and_an_untrusted_server_are_named(kube):
    with pytest.raises(Misconfigured, match="does not accept the credentials") as raised:
        await kube.having(**kube.logging_in({"token": "a-wrong-token"})).check()
    assert "a-wrong-token" not in str(raised.value)
    user = {"token": kube.namespace.token}
    for cluster in ({"certificate-authority": None}, {"tls-server-name": "other.example.org"}):
        with pytest.raises(Misconfigured, match=r"certificate of 127.0.0.1.* is not trusted"):
            await kube.having(**kube.logging_in(user, **cluster)).list()
    named = kube.logging_in(user, **{"tls-server-name": "kubernetes.default.svc"})
    assert await kube.having(**named).list() == []


async def test_a_credential_plugin_logs_in_and_its_failure_is_shown(kube, tmp_path):
    answer = json.dumps({"status": {"token": kube.namespace.token}})
    program(tmp_path / "login", f"[ -n \"$KUBERNETES_EXEC_INFO\" ] && echo '{answer}'")
    plugin = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login"}}
    assert await kube.having(**kube.logging_in(plugin)).list() == []
    program(tmp_path / "login", "echo the session has expired >&2; exit 1")
    with pytest.raises(Misconfigured, match="the session has expired"):
        await kube.having(**kube.logging_in(plugin)).list()


async def test_in_a_pod_the_service_account_is_used_and_its_new_token_read(
    kube, tmp_path, monkeypatch
):
    namespace = kube.namespace
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(namespace.cluster.port))
    inside = kube.having(kubeconfig=None)
    with pytest.raises(Misconfigured, match="not in a pod"):
        await inside.list()
    shutil.copy(namespace.cluster.authority, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text(namespace.name)
    (tmp_path / "token").write_text("expired")
    with pytest.raises(Misconfigured, match="does not accept"):
        await inside.list()
    (tmp_path / "token").write_text(namespace.token)
    assert await inside.list() == []


async def test_check_has_the_server_judge_the_template_and_stores_nothing(kube):
    with pytest.raises(Misconfigured, match=r'pool small: .*unknown field "spec.nodeSelektor"'):
        await kube.having(template={"nodeSelektor": {"a": "b"}}).check()
    with pytest.raises(Misconfigured, match='serviceaccount "nobody" not found'):
        await kube.having(template={"serviceAccountName": "nobody"}).check()
    await kube.provider().check()
    assert kube.namespace.names("pods") == kube.namespace.names("secrets") == []


async def test_a_shape_replaces_the_pools_resources_node_and_image(kube):
    own = {"key": "ci", "operator": "Exists"}
    template = {"nodeSelector": {"kubernetes.io/arch": "amd64", "a": "b"}, "tolerations": [own]}
    sizes = {"usual": {"cpu": "1500m", "memory": "1G"}}
    box = kube.having(template=template, sizes=sizes, size="usual", gpu_resource="amd.com/gpu")
    assert (await box.catalog("small")).default == Size("", 1.5, 1e9 / 2**30, 20, "x64")
    shape = Size(ram=0.5, disk=100, arch="arm64", gpu=2)
    machine, size = await kube.shaped(box, shape, image="example.org/tools:1")
    spec = kube.namespace.call("GET", f"pods/{machine.id}")["spec"]
    (main,) = spec["containers"]
    amounts = {"cpu": "1500m", "memory": "512Mi", "ephemeral-storage": "100Gi", "amd.com/gpu": "2"}
    assert main["resources"] == {"requests": amounts, "limits": amounts}
    assert (main["image"], size) == ("example.org/tools:1", shape._replace(cpu=1.5))
    assert spec["nodeSelector"] == {"kubernetes.io/arch": "arm64", "a": "b"}
    assert {"ci", "amd.com/gpu", "kubernetes.io/arch"} <= {t["key"] for t in spec["tolerations"]}


async def test_the_boot_script_is_only_in_a_secret_that_goes_with_its_pod(kube):
    machine = await kube.create(kube.provider())
    pod = kube.namespace.call("GET", f"pods/{machine.id}")
    assert SECRET not in json.dumps(pod)
    assert not any("projected" in volume for volume in pod["spec"]["volumes"])  # no account's token
    secret = kube.namespace.call("GET", f"secrets/{machine.id}")
    assert SECRET.encode() in base64.b64decode(secret["data"]["boot.sh"])
    kube.namespace.call("DELETE", f"pods/{machine.id}")
    await until(lambda: not kube.namespace.names("secrets"), "the Secret to be collected")


async def test_a_pod_with_no_node_waits_for_one_until_schedule_timeout(kube):
    box = kube.provider()
    machine = await kube.create(box)
    seen = await kube.reaches(box, machine, Power.NO_CAPACITY)
    assert seen.unplaced and "no nodes available" in seen.detail
    seen = await kube.having(schedule_timeout="1h").get(machine)
    assert (seen.power, seen.unplaced) == (Power.STARTING, True)
    seen = await kube.having(schedule_timeout=0).get(machine)
    assert (seen.power, seen.unplaced) == (Power.NO_CAPACITY, False)
    assert await box.delete(machine)


@pytest.mark.parametrize("resource", ["pods", "secrets"])
async def test_a_full_quota_is_no_capacity_and_leaves_no_pod(kube, resource):
    namespace, box = kube.namespace, kube.provider()
    quota = {"metadata": {"name": "cap"}, "spec": {"hard": {resource: "0"}}}
    namespace.call("POST", "resourcequotas", quota)
    await until(lambda: namespace.call("GET", "resourcequotas/cap")["status"], "the count")
    assert "exceeded quota" in await refusal(lambda: kube.create(box), NoCapacity)
    before = namespace.names("pods")
    with pytest.raises(NoCapacity):
        await kube.create(box)
    await box.check()
    assert namespace.names("pods") == before


async def test_a_pod_on_a_lost_node_is_removed_by_force_only_when_overdue(kube, monkeypatch):
    box = kube.having(template={"nodeName": "lost", "terminationGracePeriodSeconds": 3600})
    machine = await kube.create(box)
    assert [await box.delete(machine), await box.delete(machine)] == [False, False]
    assert (await box.get(machine)).power is Power.DELETING
    monkeypatch.setattr("hostler.providers.kubernetes.status.OVERDUE", -3700)
    assert await box.delete(machine)
    assert kube.namespace.names("pods") == []


async def test_a_pod_that_only_has_the_name_or_the_labels_is_never_touched(kube):
    box = kube.provider()
    ours = kube.namespace.call("GET", f"pods/{(await kube.create(box)).id}")["metadata"]
    spec = {"containers": [{"name": "a", "image": JOBS}]}
    for metadata in ({"name": "copy", "labels": ours["labels"]}, {"name": "namesake"}):
        kube.namespace.call("POST", "pods", {"metadata": metadata, "spec": spec})
        assert await box.get(MachineRef(metadata["name"])) is None
        assert await box.delete(MachineRef(metadata["name"]))
    assert [seen.id for seen in await box.list()] == [ours["name"]]
    assert len(kube.namespace.names("pods")) == 3


async def test_a_list_costs_a_call_for_each_page(kube, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 5)
    box = kube.having(follow_cordons=False)
    await asyncio.gather(*(kube.create(box) for _ in range(12)))
    before = len(kube.namespace.requests())
    assert len({seen.id for seen in await box.list()}) == 12
    assert kube.namespace.requests()[before:] == ["list pods"] * 3


async def test_a_watch_goes_on_where_the_server_ended_it(kube, monkeypatch):
    monkeypatch.setattr(api, "WATCH_SECONDS", 1)
    monkeypatch.setattr(provider, "MIN_WATCH_TIME", 0)
    box, named = kube.having(schedule_timeout="1h"), []
    machine = await kube.create(box)
    watching = asyncio.create_task(box.watch(named.append))
    await until(lambda: kube.namespace.requests().count("watch pods") > 1, "a second watch")
    assert named == []
    kube.namespace.call("DELETE", f"pods/{machine.id}")
    assert set(await until(lambda: named, "the watch to tell")) == {machine.id}
    watching.cancel()
    assert kube.namespace.requests().count("list pods") == 1


async def test_a_private_engine_is_a_sidecar_that_holds_no_secret(kube):
    network = Network(
        proxy="http://ci:proxy-password@proxy.example.org:3128",
        ca_bundle="a certificate",
        registry_mirror="https://mirror.example.org",
    )
    own = PodOptions(template={"initContainers": [{"name": "docker", "image": "example.org/dind"}]})
    kube.pool = replace(kube.pool, docker="private", network=network, options=own)
    box = kube.provider()
    assert "private" in box.traits.docker_modes
    assert "privileged" in await refusal(box.check)
    kube.namespace.enforce("privileged")

    async def admitted():
        with suppress(Misconfigured):
            return await kube.create(box)

    machine = await until(admitted, "the server to learn of the label")
    spec = kube.namespace.call("GET", f"pods/{machine.id}")["spec"]
    (engine,), (main,) = spec["initContainers"], spec["containers"]
    assert (engine["image"], engine["restartPolicy"]) == ("example.org/dind", "Always")
    assert "--registry-mirror=https://mirror.example.org" in engine["args"]
    socket = next(each["value"] for each in main["env"] if each["name"] == "DOCKER_HOST")
    assert f"--host={socket}" in engine["args"]
    assert "proxy-password" not in json.dumps(spec) and "privileged" not in main["securityContext"]
    assert engine["resources"]["limits"] == main["resources"]["limits"]
    data = kube.namespace.call("GET", f"secrets/{machine.id}")["data"]
    assert data.keys() == {"boot.sh", "proxy", "ca.pem"}


async def test_another_cluster_or_namespace_in_the_kubeconfig_is_refused(kube, tmp_path):
    user, keys = {"token": kube.namespace.token}, kube.config
    await leave_a_machine(tmp_path, keys | kube.logging_in(user))
    await is_refused(tmp_path, keys | kube.unreachable(), 'API server was "https://127.0.0.1')
    admin = {"token": kube.namespace.cluster.token}
    prod = kube.namespace.cluster.kubeconfig(tmp_path / "another", admin, "prod")
    await is_refused(tmp_path, keys | {"kubeconfig": prod}, 'namespace was .* and is now "prod"')
    by_name = {"server": f"https://localhost:{kube.namespace.cluster.port}"}
    by_name["tls-server-name"] = "127.0.0.1"
    await starts(tmp_path, keys | kube.logging_in(admin, **by_name))


async def test_a_pod_that_another_deletes_runs_on_and_our_own_delete_is_short(kube, monkeypatch):
    def grace():
        return kube.namespace.call("GET", path)["metadata"]["deletionGracePeriodSeconds"]

    box = kube.having(template={"nodeName": "played"})
    machine = await kube.create(box)
    path = f"pods/{machine.id}"
    (main,) = kube.namespace.call("GET", path)["spec"]["containers"]
    report = {"name": main["name"], "image": JOBS, "state": {"running": {}}}
    running = {"phase": "Running", "containerStatuses": [report]}
    kube.namespace.call("PATCH", f"{path}/status", {"status": running})
    kube.namespace.call("DELETE", path)
    seen = await box.get(machine)
    assert (seen.power, seen.doomed, grace()) == (Power.RUNNING, True, 300)
    assert {"name": "HOSTLER_GRACE", "value": "300"} in main["env"]
    with monkeypatch.context() as on_a_lost_node:
        on_a_lost_node.setattr("hostler.providers.kubernetes.status.OVERDUE", -3600)
        assert (await box.get(machine)).power is Power.DELETING
    await box.delete(machine)
    assert ((await box.get(machine)).power, grace()) == (Power.DELETING, 1)
