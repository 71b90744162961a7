"""Turn a shape's size into a pod's resources and placement, and read a pod's size. No I/O."""

from math import ceil, inf

from hostler.core.sizes import GB, Arch, Catalog, Size
from hostler.providers import sizing
from hostler.providers.kubernetes.config import QUANTITY
from hostler.providers.kubernetes.template import Json

ARCH_LABEL = "kubernetes.io/arch"
MAX_GPUS = 64
_NODE_ARCHES: dict[Arch, str] = {"x64": "amd64", "arm64": "arm64"}
_UNITS = {
    "m": 0.001,
    **{unit: 1000.0**power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": 1024.0**power for power, unit in enumerate("KMGTPE", 1)},
}


def resources(size: Size, gpu_resource: str) -> dict[str, str]:
    """Return the amount of each resource that the size states."""
    amounts = {
        "cpu": size.cpu and f"{ceil(round(size.cpu * 1000, 6))}m",
        "memory": size.ram and f"{sizing.in_bytes(size.ram) >> 20}Mi",
        "ephemeral-storage": size.disk and f"{sizing.in_bytes(size.disk) >> 20}Mi",
        gpu_resource: size.gpu,
    }
    return {name: str(amount) for name, amount in amounts.items() if amount}


def placement(spec: Json, size: Size, gpu_resource: str) -> Json:
    """Return what to merge into a pod's spec, so that it gets a node of the size's kind.

    Clouds taint their GPU nodes with the resource's name, and GKE its arm64 nodes with the label.
    """
    changes: Json = {}
    taints = [{"key": gpu_resource, "operator": "Exists"}] if size.gpu else []
    if size.arch:
        changes["nodeSelector"] = {ARCH_LABEL: _NODE_ARCHES[size.arch]}
        taints.append({"key": ARCH_LABEL, "value": _NODE_ARCHES[size.arch]})
    if taints:
        ours = [taint | {"effect": "NoSchedule"} for taint in taints]
        changes["tolerations"] = [*spec.get("tolerations", ()), *ours]
    return changes


def size_of(spec: Json, container: Json, gpu_resource: str) -> Size:
    """Return the container's limits, or its request for a resource that has no limit."""
    given = container["resources"]
    amounts = {name: _number(text) for name, text in (given["requests"] | given["limits"]).items()}
    selector = spec.get("nodeSelector")
    return Size(
        cpu=amounts.get("cpu", 0),
        ram=amounts.get("memory", 0) / GB,
        disk=amounts.get("ephemeral-storage", 0) / GB,
        arch=sizing.arch_of(str(selector.get(ARCH_LABEL))) if isinstance(selector, dict) else "",
        gpu=int(amounts.get(gpu_resource, 0)),
    )


def catalog(default: Size) -> Catalog:
    """Return a catalogue with no limits, since a node autoscaler may add a node of any size."""
    return Catalog(
        default, limits=tuple(Size("", inf, inf, inf, a, MAX_GPUS) for a in _NODE_ARCHES)
    )


def _number(quantity: object) -> float:
    """Return a quantity's value, or 0 for one that the API server will refuse."""
    if not (match := QUANTITY.fullmatch(str(quantity).strip())):
        return 0.0
    return float(match[1]) * _UNITS[match[2]] if match[2] in _UNITS else float(match[0])
