"""A real control plane on loopback: etcd, the API server, the scheduler and some controllers.

It has no node. kubernetes_node.py adds one.
"""

import http.client
import json
import os
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import ROOT, TOOLS, free_port, need, scratch

BIN = TOOLS / "kubernetes/bin"
HELM = TOOLS / "helm/bin/helm"
CHART = ROOT / "deploy/chart"
CONTROLLERS = (
    "garbagecollector,resourcequota,serviceaccount,disruption,root-ca-cert-publisher,"
    "statefulset,deployment,replicaset,endpointslice,persistentvolume-binder"
)
# Every request of a service account, once, as soon as it arrives.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code} {text}")
        self.code = code


def helm(*words, values=None):
    """Run Helm, and return what it prints. It reaches only a cluster that `words` name."""
    need(HELM.exists(), "Helm (scripts/services/helm.sh)")
    with scratch("helm-") as home:
        done = subprocess.run(
            [HELM, *words, *(() if values is None else ("--values", "-"))],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": os.devnull},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise Refused(done.returncode, done.stderr)
    return done.stdout


@cache
def _chart_without_a_server():
    values = {"server": {"enabled": False}}
    return helm("template", "hostler", CHART, "--namespace", "hostlers-own", values=values)


class Cluster:
    """Every call blocks, and is the admin's."""

    def __init__(self, home, address="127.0.0.1"):
        self.home = home
        self.address = address
        self.port = free_port()
        self.url = f"https://{address}:{self.port}"
        self.authority = home / "certs/apiserver.crt"
        self.token = secrets.token_hex(16)

    def call(self, method, path, body=None):
        trust = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection(
            self.address, self.port, timeout=120, context=trust
        )
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        finally:
            connection.close()
        if reply.status >= 400:
            raise Refused(reply.status, text)
        return json.loads(text) if "json" in reply.getheader("Content-Type", "") else text

    def apply(self, document):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        plural = f"{document['kind'].lower()}s".replace("policys", "policies")
        path += f"/{plural}?fieldValidation=Strict"
        return self.call("POST", path, document)

    def add_namespace(self, name, level):
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubeconfig(self, path, user, namespace="default", **cluster):
        """Write one. A key of `cluster` that is None is left out."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority), **cluster}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {k: v for k, v in cluster.items() if v}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
        }
        path.write_text(yaml.safe_dump(document))
        return str(path)


class Namespace:
    """One as the chart makes it, and a kubeconfig that has only those permissions."""

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.name = f"machines-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self.own = f"{self.name}-own"  # hostler's
        self.account = f"system:serviceaccount:{self.own}:hostler"
        cluster.add_namespace(self.own, "restricted")
        text = _chart_without_a_server().replace("hostler-machines", self.name)
        for document in yaml.safe_load_all(text.replace("hostlers-own", self.own)):
            cluster.apply(document)
        account = f"/api/v1/namespaces/{self.own}/serviceaccounts/hostler"
        self.token = cluster.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]
        self.kubeconfig = cluster.kubeconfig(
            directory / "kubeconfig", {"token": self.token}, self.name
        )
        wait_for(lambda: self.call("GET", "serviceaccounts/default"))
        wait_for(lambda: self.may("create", "secrets"))

    def enforce(self, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.cluster.call("PATCH", self.path, {"metadata": {"labels": labels}})

    def call(self, method, path, body=None):
        return self.cluster.call(method, f"{self.path}/{path}", body)

    def may(self, verb, resource):
        asked = {"namespace": self.name, "verb": verb, "resource": resource}
        review = {"spec": {"user": self.account, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.cluster.call("POST", path, review)["status"]["allowed"]

    def names(self, resource):
        return [item["metadata"]["name"] for item in self.call("GET", resource)["items"]]

    def requests(self):
        """What the server's audit log has of our account, as in "list pods"."""
        lines = (self.cluster.home / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if self.account in line)
        return [f"{event['verb']} {event['objectRef']['resource']}" for event in events]

    def provider_config(self, **keys):
        return {"kind": "kubernetes", "kubeconfig": self.kubeconfig, **keys}


@contextmanager
def running_cluster(address="127.0.0.1"):
    """Another `address` is one on a network of the tests' own, where pods reach the server."""
    need((BIN / "kube-apiserver").exists(), "Kubernetes (scripts/services/kubernetes.sh)")
    reconciler = "none" if address == "127.0.0.1" else "lease"  # it refuses loopback endpoints
    with scratch("kube-") as directory, ExitStack() as stack:
        home = Path(directory)
        cluster = Cluster(home, address)

        def spawn(command):
            program, *arguments = command.split()
            with (home / "log").open("ab") as log:
                process = subprocess.Popen(
                    [BIN / program, *arguments], cwd=home, env={}, stdout=log, stderr=log
                )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (home / "accounts.key").write_bytes(key)
        (home / "tokens.csv").write_text(f"{cluster.token},admin,1,system:masters\n")
        (home / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = spawn(
            f"etcd --data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}"
            f" --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}"
            f" --initial-cluster default={peers} --unsafe-no-fsync"
        )
        server = spawn(
            f"kube-apiserver --etcd-servers {clients} --bind-address {address}"
            f" --advertise-address {address} --secure-port {cluster.port} --cert-dir certs"
            f" --endpoint-reconciler-type {reconciler} --token-auth-file tokens.csv"
            " --allow-privileged --kubelet-preferred-address-types InternalIP"
            " --authorization-mode RBAC --service-account-key-file accounts.key"
            " --service-account-signing-key-file accounts.key --service-cluster-ip-range"
            " 10.0.0.0/24 --service-account-issuer https://localhost"
            " --audit-policy-file audit.json --audit-log-path audit.log"
        )

        def ready():
            assert etcd.poll() is server.poll() is None, (home / "log").read_text()[-3000:]
            return cluster.call("GET", "/readyz")

        wait_for(ready)
        cluster.kubeconfig(home / "admin", {"token": cluster.token})
        common = "--kubeconfig admin --leader-elect=false --secure-port 0"
        spawn(f"kube-scheduler {common}")
        spawn(
            f"kube-controller-manager {common} --controllers {CONTROLLERS}"
            f" --root-ca-file {cluster.authority}"
        )
        yield cluster


def wait_for(probe):
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(OSError, Refused):
            if probe():
                return
        time.sleep(0.05)
    raise TimeoutError("the cluster did not get ready")


@pytest.fixture(scope="module")
def kube_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def kube_namespace(kube_cluster, tmp_path):
    namespace = Namespace(kube_cluster, tmp_path)
    yield namespace
    namespace.call("DELETE", "pods?gracePeriodSeconds=0")
