"""The Kubernetes provider: each machine is a pod. Start with `provider.py`.

The boot script is in a Secret that the pod owns, so the cluster deletes both together.

- `manifests.py`, `template.py`: build the pod from hostler's defaults and the user's template.
- `sidecar.py`, `sidecar.sh`: the Docker engine beside the guest.
- `status.py`: read a pod's status as a machine's state.
- `checks.py`: permissions, admission and images, for `check`.
- `api.py`, `credentials.py`: calls to the API server, and the kubeconfig.
"""

from hostler.providers.kubernetes.provider import Kubernetes

__all__ = ["Kubernetes"]
