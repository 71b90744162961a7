import pytest

from hostler.providers.kubernetes import Kubernetes
from tests.providers.keyed import KeyedHarness
from tests.services.kubernetes_images import JOBS
from tests.support import free_port


class KubernetesHarness(KeyedHarness):
    def __init__(self, namespace, directory):
        super().__init__(Kubernetes, namespace.provider_config(image=JOBS), directory)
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
    harness = KubernetesHarness(kube_namespace, tmp_path)
    yield harness
    await harness.close()
