"""A cluster with a real node: containerd, the kubelet and a pod network, with no way out.

The node has namespaces and cgroups of its own, so it changes nothing on the host.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests import own_host
from tests.services import kubernetes_images
from tests.services.kubernetes import BIN, running_cluster, wait_for
from tests.support import kernel_refuses, need, scratch

ADDRESS = "172.31.0.1"  # the node's, at which pods reach the tests' servers
MTU = 1400  # of the pod network, as of an overlay
PLUGINS = Path("/usr/lib/cni")
PATH = "/api/v1/nodes/node"
_POD_NETWORK = {
    "type": "ptp",
    "mtu": MTU,
    "ipam": {"type": "host-local", "subnet": "172.31.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ conf_dir = "{home}/cni", bin_dir = "{plugins}" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "featureGates": {"InPlacePodVerticalScaling": False},  # it crashes without cgroupsPerQOS
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"nodefs.available": "1%"},
    "imageGCHighThresholdPercent": 100,
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


class Node:
    """Pods are placed on it only while it is `open`."""

    def __init__(self, cluster, home):
        self.cluster = cluster
        self.home = home

    def patch(self, **spec):
        self.cluster.call("PATCH", PATH, {"spec": spec})

    def open(self):
        self.patch(taints=None, unschedulable=None)

    def close(self):
        self.patch(taints=[{"key": "not-yet-added", "effect": "NoSchedule"}])

    def is_ready(self):
        conditions = self.cluster.call("GET", PATH)["status"]["conditions"]
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def _service(self, namespace, name):
        return self.cluster.call("GET", f"/api/v1/namespaces/{namespace}/services/{name}")["spec"]

    def route(self, namespace, service):
        """Do kube-proxy's work: send a Service's address to one of its ready endpoints."""
        spec = self._service(namespace, service)
        slices = self.cluster.call(
            "GET",
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
            f"?labelSelector=kubernetes.io/service-name={service}",
        )
        targets = [
            f"{endpoint['addresses'][0]}:{each['ports'][0]['port']}"
            for each in slices["items"]
            for endpoint in each["endpoints"] or ()
            if endpoint["conditions"]["ready"]
        ]
        if targets:
            match = f"-p tcp -d {spec['clusterIP']} --dport {spec['ports'][0]['port']}"
            _run(f"iptables -t nat -I PREROUTING {match} -j DNAT --to-destination {targets[-1]}")
        return targets

    @contextmanager
    def naming(self, namespace, service):
        """Do the cluster DNS's work for one Service."""
        spec = self._service(namespace, service)
        command = (
            f"dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/"
            f" --host-record={service}.{namespace}.svc.cluster.local,{spec['clusterIP']}"
        )
        with subprocess.Popen(command.split(), stderr=subprocess.DEVNULL) as server:
            try:
                yield
            finally:
                server.kill()


def _run(command):
    subprocess.run(command.split(), check=True)


@contextmanager
def _cgroups(name):
    """Yield a new group in each hierarchy, by the hierarchy's mount point."""
    mounts = re.findall(r"(?m)^\S+ (/sys/fs/cgroup\S*) cgroup2? ", Path("/proc/mounts").read_text())
    groups = {mount: Path(mount, name) for mount in mounts}
    try:
        for group in groups.values():
            try:
                group.mkdir()
            except OSError as error:
                kernel_refuses(f"a cgroup: {error}")
            for file in ("cpuset.cpus", "cpuset.mems"):  # empty in a new group of cgroup v1
                with suppress(OSError):
                    (group / file).write_text((group.parent / file).read_text())
        yield groups
    finally:
        wait_for(lambda: all(map(_remove_group, groups.values())))


def _joining(groups):
    """The words that run a command in these groups."""
    lines = "".join(f"mkdir -p {each}; echo $$ >{each}/cgroup.procs\n" for each in groups)
    return "sh", "-ec", f'{lines}exec "$@"', "join"


def _remove_group(group):
    for directory, _, _ in os.walk(group, topdown=False):
        Path(directory).rmdir()
    return True


def _write_files(node):
    home = node.home
    (home / "cni").mkdir()
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [_POD_NETWORK]}
    (home / "cni/pods.conflist").write_text(json.dumps(network))
    settings = _CONTAINERD.format(pause=kubernetes_images.PAUSE, home=home, plugins=PLUGINS)
    (home / "containerd.toml").write_text(settings)
    (home / "kubelet.json").write_text(json.dumps(_KUBELET))
    node.cluster.kubeconfig(home / "kubeconfig", {"token": node.cluster.token})
    kubernetes_images.write(home / "images")


@contextmanager
def running_node():
    """Until it ends, this thread and all that it starts are in the node's network."""
    for program in ("containerd", "ctr", "dnsmasq", "runc", PLUGINS / "ptp"):
        need(shutil.which(program), program)
    with ExitStack() as stack:
        stack.enter_context(own_host.visiting_a_network())
        _run("busybox ip link add node type bridge")
        _run(f"busybox ip address add {ADDRESS}/24 dev node")
        _run("busybox ip link set node up")
        _run("busybox ip route add default dev node")  # to nowhere: the kubelet takes its address
        home = Path(stack.enter_context(scratch("node-")))
        node = Node(stack.enter_context(running_cluster(ADDRESS)), home)
        _write_files(node)
        groups = stack.enter_context(_cgroups(f"hostler-{home.name}"))
        command = [
            *_joining(groups.values()),
            *("unshare", "--cgroup"),
            # Under cgroup v2, only a group with no process of its own passes controllers down.
            *_joining(each / "init" for each in groups.values() if (each / "cgroup.type").exists()),
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"),
            *("sh", Path(__file__).with_suffix(".sh"), BIN),
            *(f"{mount}:{group}" for mount, group in groups.items()),
        ]
        with (home / "log").open("wb") as log:
            env = {"PATH": os.environ["PATH"]}
            process = subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)

        def ready():
            assert process.poll() is None, (home / "log").read_text()[-3000:]
            return node.is_ready()

        wait_for(ready)
        node.close()
        node.route("default", "kubernetes")
        yield node
