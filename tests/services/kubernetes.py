"""A real control plane on loopback: etcd, the API server, the scheduler and some controllers.

It has no kubelet. tests/providers/kubernetes/node.py plays one.
"""

import http.client
import json
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import ROOT, TOOLS, free_port, need, scratch

BIN = TOOLS / "kubernetes/bin"
CONTROLLERS = "garbagecollector,resourcequota,serviceaccount,disruption"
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


class Cluster:
    """Every call blocks, and is the admin's."""

    def __init__(self, home):
        self.home = home
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = home / "certs/apiserver.crt"
        self.token = secrets.token_hex(16)

    def call(self, method, path, body=None):
        trust = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=120, context=trust)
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
        return json.loads(text) if text.startswith("{") else text

    def apply(self, document):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path += f"/namespaces/{namespace}" if namespace else ""
        plural = f"{document['kind'].lower()}s".replace("policys", "policies")
        path += f"/{plural}?fieldValidation=Strict"
        return self.call("POST", path, document)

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
    """One as deploy/kubernetes makes it, and a kubeconfig that has only those permissions."""

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.name = f"machines-{secrets.token_hex(4)}"
        self.path = f"/api/v1/namespaces/{self.name}"
        self.own = f"{self.name}-own"  # hostler's
        self.account = f"system:serviceaccount:{self.own}:hostler"
        self.deploy("machines.yaml")
        account = f"/api/v1/namespaces/{self.own}/serviceaccounts/hostler"
        self.token = cluster.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]
        self.kubeconfig = cluster.kubeconfig(
            directory / "kubeconfig", {"token": self.token}, self.name
        )
        _wait(lambda: self.call("GET", "serviceaccounts/default"))
        _wait(lambda: self.may("create", "secrets"))

    def deploy(self, file):
        """Under this namespace's names. Returns the documents, by kind."""
        text = (ROOT / "deploy/kubernetes" / file).read_text()
        text = text.replace("hostler-machines", self.name)
        text = text.replace("namespace: hostler\n", f"namespace: {self.own}\n")
        documents = list(yaml.safe_load_all(text))
        for document in documents:
            if (document["kind"], document["metadata"]["name"]) == ("Namespace", "hostler"):
                document["metadata"]["name"] = self.own
            self.cluster.apply(document)
        return {document["kind"]: document for document in documents}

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
def running_cluster():
    with scratch("kube-") as directory, ExitStack() as stack:
        home = Path(directory)
        cluster = Cluster(home)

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
            f"kube-apiserver --etcd-servers {clients} --bind-address 127.0.0.1"
            f" --advertise-address 127.0.0.1 --secure-port {cluster.port} --cert-dir certs"
            " --endpoint-reconciler-type none --token-auth-file tokens.csv --allow-privileged"
            " --authorization-mode RBAC --service-account-key-file accounts.key"
            " --service-account-signing-key-file accounts.key --service-cluster-ip-range"
            " 10.0.0.0/24 --service-account-issuer https://localhost"
            " --audit-policy-file audit.json --audit-log-path audit.log"
        )

        def ready():
            assert etcd.poll() is server.poll() is None, (home / "log").read_text()[-3000:]
            return cluster.call("GET", "/readyz")

        _wait(ready)
        cluster.kubeconfig(home / "admin", {"token": cluster.token})
        common = "--kubeconfig admin --leader-elect=false --secure-port 0"
        spawn(f"kube-scheduler {common}")
        spawn(f"kube-controller-manager {common} --controllers {CONTROLLERS}")
        yield cluster


def _wait(probe):
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(OSError, Refused):
            if probe():
                return
        time.sleep(0.05)
    raise TimeoutError("the cluster did not get ready")


@pytest.fixture(scope="module")
def kube_cluster():
    need((BIN / "kube-apiserver").exists(), "Kubernetes (scripts/services/kubernetes.sh)")
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def kube_namespace(kube_cluster, tmp_path):
    namespace = Namespace(kube_cluster, tmp_path)
    yield namespace
    namespace.call("DELETE", "pods?gracePeriodSeconds=0")
