"""The Kubernetes provider's keys."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from hostler.providers.kubernetes.template import read_template
from hostler.providers.port import ProviderConfig
from hostler.settings import Duration, FilePath, Settings

QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE]\d+)?", re.ASCII)
_MIN_BYTES = 2**20


def _resources(table: object) -> dict[str, str]:
    if not isinstance(table, dict) or not table:
        raise ValueError('must be a table such as { cpu = 2, memory = "4Gi" }')
    amounts = {name: str(amount).strip() for name, amount in table.items()}
    for name, amount in amounts.items():
        if not (match := QUANTITY.fullmatch(amount)):
            raise ValueError(f'{name} must be a Kubernetes quantity, such as 2, "500m" or "4Gi"')
        # Kubernetes reads "512m" as half a byte.
        too_few = match[2] in (None, "m") and float(match[1]) < _MIN_BYTES
        if name in ("memory", "ephemeral-storage") and too_few:
            raise ValueError(f'{name} needs a unit of bytes, as in "512Mi" or "4Gi"')
    return amounts


class PodOptions(Settings):
    """What the provider sets for all its pods, and a pool may add to."""

    # A file is read with the config, so that a change in it replaces idle machines.
    template: Annotated[dict[str, Any], BeforeValidator(read_template)] = Field(
        default_factory=dict, repr=False
    )
    """A pod template: the path of a YAML file, or a table. A pool's is merged over the
    provider's."""
    gpu_resource: str = Field(default="nvidia.com/gpu", pattern=r"^[a-z0-9.-]+/[\w.-]+$")
    """The extended resource that a shape's `gpu` asks for."""


class KubernetesConfig(ProviderConfig, PodOptions):
    kubeconfig: FilePath | None = None
    """The path of a kubeconfig of up to 4 MiB. hostler does not read `KUBECONFIG` or
    `~/.kube/config` by itself. Default: the service account of hostler's own pod."""
    context: str | None = Field(default=None, min_length=1)
    """The context in `kubeconfig`. It is required if the file has several, since `kubectl` changes
    the current one. Default: the file's current context."""
    namespace: str | None = None
    """The namespace for machines' pods. Default: the context's, or that of hostler's own pod."""
    image: str | None = None
    """The image for pools that set no `image`. Its entrypoint is not run. Default: the template's,
    or else the default image for the pool's forge."""
    size: str | None = None
    """The entry of `sizes` for pools that set no `size`. Default: built-in requests and limits."""
    sizes: dict[str, Annotated[dict[str, str], BeforeValidator(_resources)]] = Field(
        default_factory=dict
    )
    """Named sets of resources, such as `{ small = { cpu = 2, memory = "4Gi" } }`. Each value is
    both the request and the limit."""
    # A change in an excluded key replaces no machine.
    schedule_timeout: Duration | None = Field(default=None, exclude=True)
    """How long a pod may wait for a node before hostler takes the cluster to be full. A node
    autoscaler acts only on a waiting pod. The wait does not count towards `boot_timeout`. Default:
    `"10m"`, and no wait while the pool has room on another provider."""
    follow_cordons: bool | None = Field(default=None, exclude=True)
    """Drain the machines on a cordoned node. Default: `true` if hostler may list nodes."""
    concurrency: int = Field(default=16, ge=1, le=256, exclude=True)
    """The most API calls of one kind at once, up to 256. A create takes two requests, so 16 make at
    most 8 pods a second where admission takes 2 s. Raise it if admission webhooks are slow."""

    @field_validator("context")
    @classmethod
    def _in_a_kubeconfig(cls, context: str | None, info: ValidationInfo) -> str | None:
        if context and info.data.get("kubeconfig", "invalid, and reported") is None:
            raise ValueError("needs a `kubeconfig`")
        return context

    @field_validator("namespace")
    @classmethod
    def _dns_label(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise ValueError('must be at most 63 lower-case letters and digits, with "-" between')
        return name
