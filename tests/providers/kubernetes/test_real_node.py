"""Against a real kubelet: the provider alone, `hostler run` beside it, and hostler in a pod."""

import asyncio
import secrets
import shlex
from contextlib import suppress
from dataclasses import replace

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.core.reports import Power
from hostler.errors import Misconfigured
from hostler.providers.kubernetes import checks
from hostler.testing.provider_conformance import ProviderConformance
from tests.e2e.project import Project
from tests.providers.kubernetes.support import refusal
from tests.providers.support import from_docs, output_of
from tests.services import kubernetes_images
from tests.services.gitea import program, running_gitea
from tests.services.kubernetes import CHART, Refused, helm
from tests.services.kubernetes_images import BUSYBOX, JOBS, RUNNER
from tests.services.kubernetes_node import ADDRESS, MTU, running_node
from tests.services.postgres import running_postgres
from tests.support import need, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ANY_NODE = {"key": "kubernetes.io/hostname", "operator": "Exists"}


@pytest.fixture(scope="module")
def real_node():
    with running_node() as node:
        yield node


@pytest.fixture(scope="module")
def kube_cluster(real_node):
    return real_node.cluster


@pytest.fixture(scope="module")
def gitea(real_node):
    need(program(), "gitea")
    with running_gitea(host=ADDRESS) as server:
        yield server


@pytest.fixture
def node(real_node):
    """A test that does not ask for it has a cluster with no room."""
    real_node.open()
    yield real_node
    real_node.close()


@pytest.fixture
async def empty_registry(real_node):
    async def answer(_):
        return web.Response(status=404)

    async with RawTestServer(answer) as server:
        yield server


class TestConformance(ProviderConformance):
    @pytest.fixture
    def harness(self, kube, node):
        return kube


async def test_an_unknown_image_is_named_by_check_and_breaks_its_machine(
    kube, node, empty_registry, monkeypatch
):
    monkeypatch.setattr(checks, "PROBE_TIMEOUT", kube.patience)
    image = f"127.0.0.1:{empty_registry.port}/nothing:1"
    box = kube.having(image=image)
    with pytest.raises(Misconfigured, match=f"pool small: .*{image}.*not found"):
        await box.check()
    assert kube.namespace.names("pods") == []
    with pytest.raises(Misconfigured, match=f"pool small: .*{image}.*not found"):
        await kube.with_keys({"shape_images": (image,)}).check()
    machine = await kube.create(box)
    assert "ImagePull" in (await kube.reaches(box, machine, Power.BROKEN)).detail
    assert "not found" in await box.console(machine)


async def test_a_working_machine_cannot_be_evicted_and_a_cordon_dooms_it(kube, node):
    box = kube.provider()
    machine = await kube.running(box)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": machine.id}}
    with pytest.raises(Refused, match=r"429 .*disruption budget"):
        kube.namespace.call("POST", f"pods/{machine.id}/eviction", eviction)
    assert [seen.doomed for seen in await box.list()] == [False]
    node.patch(unschedulable=True)

    async def doomed():
        return (await box.list())[0].doomed

    await kube.until(doomed, "the cordon to show")
    await kube.remove(box, machine)


async def test_the_manuals_template_runs_under_the_restricted_standard(kube, node, tmp_path):
    kube.namespace.enforce("restricted")
    assert "violates PodSecurity" in await refusal(kube.provider().check)
    (tmp_path / "pod.yaml").write_text(from_docs("providers/kubernetes.md", "yaml")[0])
    box = kube.having(template=str(tmp_path / "pod.yaml"))
    await box.check()
    assert (await output_of(kube, box, 'mkdir "$HOSTLER_DIR" && id -u'))[1] == "1000"


async def test_shared_memory_is_larger_than_a_runtimes_64_megabytes(kube, node):
    script = "head -c 80M /dev/zero >/dev/shm/large && echo it fits"
    assert (await output_of(kube, kube.provider(), script))[1] == "it fits"


async def test_the_sidecar_leaves_the_mtu_to_a_template_that_sets_it(kube, node):
    await privileged(kube.namespace)
    settings = {"metadata": {"name": "engine"}, "data": {"daemon.json": '{"mtu": 1300}'}}
    kube.namespace.call("POST", "configmaps", settings)
    mount = {"name": "engine", "mountPath": "/etc/docker/daemon.json", "subPath": "daemon.json"}
    template = {
        "initContainers": [{"name": "docker", "volumeMounts": [mount]}],
        "volumes": [{"name": "engine", "configMap": {"name": "engine"}}],
    }
    kube.pool = replace(kube.pool, docker="private")
    script = "docker network inspect bridge | grep -o 'mtu.*'"
    assert '"1300"' in (await output_of(kube, kube.having(template=template), script))[1]


async def privileged(namespace):
    namespace.enforce("privileged")
    spec = {"hostPID": True, "containers": [{"name": "a", "image": JOBS}]}

    def admitted():
        with suppress(Refused):
            return namespace.call(
                "POST", "pods?dryRun=All", {"metadata": {"name": "a"}, "spec": spec}
            )

    await until(admitted, "the server to learn of the label")


class InPods(Project):
    """Its machines are pods, which share a directory with the test."""

    def __init__(self, gitea, directory, namespace):
        super().__init__(gitea, directory)
        self.namespace, self.runner = namespace, RUNNER
        (self.shared / "ran").chmod(0o666)

    def hostler(self, template=(), provider=(), **options):
        mount = {"name": "shared", "mountPath": str(self.shared)}
        template = {
            "containers": [{"name": "machine", "volumeMounts": [mount]}],
            "volumes": [{"name": "shared", "hostPath": {"path": str(self.shared)}}],
            **dict(template),
        }
        provider = self.namespace.provider_config(image=JOBS, template=template, **dict(provider))
        hostler = super().hostler(forge={"plain_http": True}, provider=provider, **options)
        address = {"listen": f"0.0.0.0:{hostler.port}", "url": f"https://{ADDRESS}:{hostler.port}"}
        hostler.config["server"] |= address
        return hostler

    def pool(self, **keys):
        return super().pool(recipe=False, **keys)  # nothing can be installed in this network

    def pods(self):
        return self.namespace.call("GET", "pods?labelSelector=hostler.machine")["items"]


@pytest.fixture
async def project(gitea, kube_namespace, tmp_path):
    await privileged(kube_namespace)
    return InPods(gitea, tmp_path, kube_namespace)


async def test_agentless_jobs_go_green_and_leave_nothing(project, node):
    async with project.hostler(provider={"url": False}) as hostler:
        await asyncio.gather(hostler.start(), project.push(2, then="! command -v docker"))
        await project.passed(hostler, 2)
        assert [each for each in hostler.warnings() if "lack git node" not in each] == []
        await hostler.until(lambda: not project.namespace.names("secrets"), "the Secrets to go")


async def test_a_job_with_no_root_and_no_client_runs_containers_at_the_pods_mtu(project, node):
    job = f"""
        test "$(id -u)" = 1000
        docker buildx version
        docker import {BUSYBOX} busybox
        docker network create of-the-job
        for network in bridge of-the-job; do
          docker run --network $network -v "$PWD:/job" busybox sh -ec "
            wget -qO- {project.gitea.url}/api/healthz
            cat /sys/class/net/eth0/mtu >>/job/mtu"
        done
        cat mtu >>{project.shared}/mtu
    """
    (project.shared / "mtu").touch()
    (project.shared / "mtu").chmod(0o666)
    as_a_user = {"securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "runAsGroup": 1000}}
    async with project.hostler(as_a_user, pool={"docker": "private"}) as hostler:
        await asyncio.gather(hostler.start(), project.push(then=job))
        await project.passed(hostler, 1)
        assert not [warning for warning in hostler.warnings() if "docker" in warning]
    assert (project.shared / "mtu").read_text().split() == [str(MTU)] * 2


async def test_an_evicted_pod_finishes_its_job_and_keeps_its_engine_meanwhile(project, node):
    namespace = project.namespace
    budget = f"/apis/policy/v1/namespaces/{namespace.name}/poddisruptionbudgets/hostler"
    namespace.cluster.call("DELETE", budget)
    async with project.hostler(pool={"docker": "private"}) as hostler:
        job = f"docker import {BUSYBOX} busybox && docker run busybox true"
        await asyncio.gather(hostler.start(), project.push(held=True, then=job))
        await project.running(hostler, 1)
        (name,) = (pod["metadata"]["name"] for pod in project.pods())
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        namespace.call("POST", f"pods/{name}/eviction", eviction)

        def is_being_stopped():
            events = namespace.call("GET", f"events?fieldSelector=involvedObject.name={name}")
            return "Stopping container machine" in [each["message"] for each in events["items"]]

        await hostler.until(is_being_stopped, "the kubelet's signal")
        await hostler.until(lambda: hostler.logged("machine.draining"), "the drain")
        project.let_go()
        await project.passed(hostler, 1)


async def test_a_pending_pod_stays_until_a_node_comes_and_then_runs_its_job(project, real_node):
    def is_unschedulable():
        return any("Unschedulable" in str(pod["status"]) for pod in project.pods())

    hostler = project.hostler(provider={"poll": "300ms"}, pool={"providers": ["box", "full"]})
    hostler.config["providers"]["full"] = {"kind": "local", "max_machines": 0}
    async with hostler:
        await asyncio.gather(hostler.start(), project.push())
        await hostler.until(is_unschedulable, "the scheduler's refusal")
        lists = project.namespace.requests().count("list nodes")
        await hostler.until(lambda: project.namespace.requests().count("list nodes") > lists + 3)
        real_node.open()
        try:
            await project.passed(hostler, 1)
        finally:
            real_node.close()
        assert len(hostler.logged("machine.creating")) == 1


async def test_a_job_overflows_from_a_cluster_with_no_room(gitea, kube_namespace, tmp_path):
    project = Project(gitea, tmp_path)
    hostler = project.hostler(
        forge={"plain_http": True},
        provider=kube_namespace.provider_config(poll="1h"),
        pool={"providers": ["box", "spare"], "strategy": "ordered"},
    )
    hostler.config["providers"]["spare"] = {"kind": "local"}
    async with hostler:
        await asyncio.gather(hostler.start(), project.push())
        await project.passed(hostler, 1)
        assert any("0/1 nodes are available" in warning for warning in hostler.warnings())


async def test_a_cordon_lets_the_job_finish_and_takes_the_idle_machine(project, node):
    def on_the_node():
        return [pod for pod in project.pods() if "nodeName" in pod["spec"]]

    pool = {"max_machines": 2, "warm": {"min_idle": 1}}
    async with project.hostler(provider={"poll": "500ms"}, pool=pool) as hostler:
        await asyncio.gather(hostler.start(), project.push(held=True))
        await project.running(hostler, 1)
        await hostler.until(lambda: len(hostler.logged("machine.ready")) == 2, "a spare")
        node.patch(unschedulable=True)
        await hostler.until(lambda: len(on_the_node()) == 1, "the idle machine to go")
        project.let_go()
        assert await project.conclusions(hostler, 1) == ["success"]
        await hostler.until(lambda: not on_the_node(), "the node to be empty")


async def test_a_machine_that_never_calls_home_leaves_its_log(project, node):
    busybox = {"image": kubernetes_images.PAUSE, "warm": {"min_idle": 1}}
    async with project.hostler(pool=busybox) as hostler:
        await hostler.start()
        failed = await hostler.until(
            lambda: [e["machine"] for e in hostler.logged(level="warning") if e.get("machine")]
        )

        async def shown():
            return "needs curl" in (await hostler.command("logs", failed[0])).stdout

        await hostler.until(shown, "the console in `hostler logs`")


class Release:
    """The chart, installed as the manual says, with the test's forge and images."""

    def __init__(self, node, gitea):
        self.node, self.cluster, self.gitea = node, node.cluster, gitea
        self.namespace = f"hostler-{secrets.token_hex(3)}"
        self.repo = gitea.new_repo()
        self.values = yaml.safe_load(from_docs("start/kubernetes.md", "yaml")[0])
        self.values["image"] = {"repository": kubernetes_images.HOSTLER}
        machines = {"name": f"{self.namespace}-machines", "podSecurity": "baseline"}
        self.values["machines"] = {"namespaces": [machines]}
        forge = f'"{gitea.url}"\nplain_http = true\npoll = "1s"\nrunner = "{RUNNER}"'
        for theirs, ours in {
            '"https://git.example.org"': forge,
            "org:acme": f"repo:{self.repo}",
            '"hostler-machines"': f'"{machines["name"]}"\nimage = "{JOBS}"',
            "cpu = 2": 'cpu = "500m"',
        }.items():
            assert theirs in self.values["config"]
            self.values["config"] = self.values["config"].replace(theirs, ours)
        self.machines = f"/api/v1/namespaces/{machines['name']}/pods?labelSelector=hostler.machine"
        self.cluster.add_namespace(self.namespace, "restricted")

    def call(self, method, path, body=None):
        return self.cluster.call(method, f"/api/v1/namespaces/{self.namespace}/{path}", body)

    def helm(self, *words, **options):
        admin = self.cluster.home / "admin"
        return helm(*words, "--namespace", self.namespace, "--kubeconfig", admin, **options)

    def install(self, **entries):
        entries = {name.replace("_", "-"): text for name, text in entries.items()}
        entries["forge-token"] = self.gitea.token
        self.call("POST", "secrets", {"metadata": {"name": "hostler"}, "stringData": entries})
        self.upgrade()

    def upgrade(self):
        self.helm("upgrade", "--install", "hostler", CHART, "--wait", values=self.values)

    def log(self):
        names = (pod["metadata"]["name"] for pod in self.call("GET", "pods")["items"])
        return "".join(str(self.call("GET", f"pods/{name}/log")) for name in names)

    def is_routed(self):
        return self.node.route(self.namespace, "hostler")

    def jobs(self, status):
        return self.gitea.jobs(f"repo:{self.repo}", status)

    async def start_a_job(self, run):
        await until(self.is_routed, "the Service's endpoints")
        self.gitea.push_jobs(self.repo, 1, ["ubuntu-latest"], run)

    async def passes(self):
        (job,) = await until(lambda: self.jobs("completed"), "the job to end", every=0.5)
        assert job["conclusion"] == "success"
        await until(lambda: not self.cluster.call("GET", self.machines)["items"], "its pod to go")
        assert self.gitea.token not in self.log() + self.helm("get", "all", "hostler")


@pytest.fixture
def release(node, gitea):
    release = Release(node, gitea)
    yield release
    with suppress(Refused):
        print(release.log())
    release.helm("uninstall", "hostler")


async def test_hostler_runs_from_the_chart_and_a_job_outlives_an_upgrade(release, tmp_path):
    volume = {
        "capacity": {"storage": "5Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(tmp_path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [ANY_NODE]}]}},
    }
    kind = {"apiVersion": "v1", "kind": "PersistentVolume"}
    release.cluster.apply(kind | {"metadata": {"name": release.namespace}, "spec": volume})
    release.install()
    go = shlex.quote(f"{release.gitea.url}/{release.namespace}")  # an organisation's page
    with release.node.naming(release.namespace, "hostler"):
        await release.start_a_job(f"until curl -sfo /dev/null {go}; do sleep 0.5; done")
        await until(lambda: release.jobs("in_progress"), "the job to start", every=0.5)
        release.values["server"] = {"config": 'history = "7d"'}
        release.upgrade()
        await until(release.is_routed, "the new pod's endpoint")
        await until(lambda: "with 1 machine" in release.log(), "the restart", every=1)
        release.gitea.api("POST", "/orgs", {"username": release.namespace})
        await release.passes()


async def test_two_replicas_from_the_chart_serve_a_job_on_postgresql(release):
    release.values["state"] = {"kind": "postgresql"}
    with running_postgres(ADDRESS) as postgres:
        release.install(state_url=f"{postgres.url()}?sslmode=disable", state_key="ab" * 32)
        with release.node.naming(release.namespace, "hostler"):
            await release.start_a_job("true")
            await release.passes()
        assert len(release.is_routed()) == 2
