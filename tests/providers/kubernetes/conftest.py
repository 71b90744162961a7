import pytest

from hostler.providers.kubernetes import Kubernetes
from tests.providers.keyed import KeyedHarness
from tests.providers.kubernetes.node import running_node
from tests.services.engines import IMAGE
from tests.support import free_port


class KubernetesHarness(KeyedHarness):
    def __init__(self, namespace, directory):
        super().__init__(Kubernetes, namespace.provider_config(image=IMAGE), directory)
        self.namespace = namespace
        self.directory = directory

    def logging_in(self, user, **cluster):
        """The config key for another kubeconfig."""
        path, namespace = self.directory / "another", self.namespace
        return {"kubeconfig": namespace.cluster.kubeconfig(path, user, namespace.name, **cluster)}

    def unreachable(self):
        return self.logging_in({"token": "any"}, server=f"https://127.0.0.1:{free_port()}")


@pytest.fixture
async def kube(kube_namespace, tmp_path):
    """A harness on a cluster that has no node."""
    harness = KubernetesHarness(kube_namespace, tmp_path)
    yield harness
    await harness.close()


@pytest.fixture
async def node(kube_namespace, docker_engine, tmp_path):
    """Its containers share the directory `shared`, as a `Project` in `tmp_path` wants."""
    shared = tmp_path / "shared"
    async with running_node(kube_namespace, docker_engine, tmp_path / "pods", shared) as node:
        yield node
