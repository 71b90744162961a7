"""Build the pods and Secrets that hostler creates. No I/O."""

import base64
import re
from collections.abc import Mapping

from hostler.adapters import PoolView
from hostler.core.sizes import Size
from hostler.errors import Misconfigured
from hostler.providers.clouds import for_pool
from hostler.providers.kubernetes import sidecar, sizes
from hostler.providers.kubernetes.config import KubernetesConfig, PodOptions
from hostler.providers.kubernetes.template import Json, merged

GRACE_PERIOD = 300  # for a job to finish, when another than hostler deletes its pod
MAX_SECRET_BYTES = 1024 * 1024
# It names the container that runs the guest, whatever a webhook puts before it.
MAIN_CONTAINER = "kubectl.kubernetes.io/default-container"
NOT_TO_BE_EVICTED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# The request and the limit of each resource that neither a size nor the template names.
BUILT_IN_SIZE = {
    "cpu": ("500m", "2"),
    "memory": ("2Gi", "4Gi"),
    "ephemeral-storage": ("1Gi", "20Gi"),
}
_WORK = {"name": "hostler-work", "mountPath": "/hostler"}
_BOOT = {"name": "hostler-boot", "mountPath": "/hostler-boot", "readOnly": True}
_SHARED_MEMORY = {"name": "hostler-shm", "mountPath": "/dev/shm"}
# What decides where a pod runs, whether it is let in, and whether it can pull.
_OF_A_PROBE = (
    "affinity",
    "hostUsers",
    "imagePullSecrets",
    "nodeName",
    "nodeSelector",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccountName",
    "tolerations",
)
_OF_ITS_CONTAINERS = ("name", "image", "imagePullPolicy", "resources", "securityContext")


def pod(
    name: str,
    labels: Mapping[str, str],
    config: KubernetesConfig,
    pool: PoolView,
    shape: Size | None = None,
) -> Json:
    """Return a machine's pod. What `shape` states replaces the pool's size and the template's.

    Many may read pods, so its secrets are in the Secret of the same name.
    """
    template = template_of(config, pool)
    main = _main_container(template)
    defaults: Json = {
        "metadata": {"annotations": NOT_TO_BE_EVICTED},
        "spec": {
            # An account may be named only for its pull secrets, or for a cloud's identity.
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": GRACE_PERIOD,
        },
    }
    image = pool.image or config.image or main.get("image")
    if pool.needs_root and not image:
        defaults["spec"]["securityContext"] = {"runAsUser": 0}
    container: Json = {
        "name": main["name"],
        "image": image or pool.usual_image,
        "command": ["/bin/sh", f"{_BOOT['mountPath']}/boot.sh"],
        "env": [{"name": "HOSTLER_DIR", "value": f"{_WORK['mountPath']}/guest"}],
        "volumeMounts": [_WORK, _BOOT],
    }
    grace = template["spec"].get("terminationGracePeriodSeconds", GRACE_PERIOD)
    container["env"].append({"name": "HOSTLER_GRACE", "value": str(grace)})
    if size := pool.size or config.size:
        container["resources"] = dict.fromkeys(("requests", "limits"), _size(size, config))
    defaults["spec"]["volumes"] = [{"name": _WORK["name"], "emptyDir": {}}]
    if pool.docker == "private":
        defaults = merged(defaults, {"spec": sidecar.spec(name, pool.network, _WORK)})
        container = sidecar.with_client(container)
    if not any(each["mountPath"] == "/dev/shm" for each in main.get("volumeMounts", ())):
        # A runtime gives 64 MB, which browsers outgrow. This one counts towards the memory limit.
        volume = {"name": _SHARED_MEMORY["name"], "emptyDir": {"medium": "Memory"}}
        defaults["spec"]["volumes"].append(volume)
        container["volumeMounts"].append(_SHARED_MEMORY)
    items = [{"key": "boot.sh", "path": "boot.sh"}]
    # The mode is open because the image's user may be anyone.
    files = {"secretName": name, "defaultMode": 0o444, "items": items}
    ours = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": dict(labels),
            "annotations": {MAIN_CONTAINER: main["name"]},
        },
        "spec": {
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": _BOOT["name"], "secret": files}],
        },
    }
    made = merged(merged(defaults, template), ours)
    if shape:
        gpus = for_pool(config, pool).gpu_resource
        stated = dict.fromkeys(("requests", "limits"), sizes.resources(shape, gpus))
        sized = {"containers": [{"name": main["name"], "resources": stated}]}
        made = merged(made, {"spec": sized | sizes.placement(made["spec"], shape, gpus)})
    bounds = _bounds(_named(made["spec"]["containers"], main["name"]), BUILT_IN_SIZE)
    made = merged(made, {"spec": {"containers": [bounds]}})
    if pool.docker != "private":
        return made
    # A job works in one container or the other, so its size is reserved once and allowed in both.
    limits = _named(made["spec"]["containers"], main["name"])["resources"]["limits"]
    inherited = {name: ("0", limits[name]) for name in BUILT_IN_SIZE if name in limits}
    bounds = _bounds(_named(made["spec"]["initContainers"], sidecar.NAME), inherited)
    return merged(made, {"spec": {"initContainers": [bounds]}})


def size_of(made: Json, config: KubernetesConfig, pool: PoolView) -> Size:
    """Return the size of a pod that `pod` has built."""
    main = _named(made["spec"]["containers"], made["metadata"]["annotations"][MAIN_CONTAINER])
    return sizes.size_of(made["spec"], main, for_pool(config, pool).gpu_resource)


def template_of(config: KubernetesConfig, pool: PoolView) -> Json:
    """Return the provider's pod template, with the pool's merged over it."""
    own = pool.options.template if isinstance(pool.options, PodOptions) else {}
    return merged(merged({"metadata": {}, "spec": {}}, config.template), own)


def _named(containers: list[Json], name: str) -> Json:
    return next(each for each in containers if each["name"] == name)


def _bounds(container: Json, size: Mapping[str, tuple[str, str]]) -> Json:
    """Return the limits to merge into a container, so that it cannot harm its neighbours."""
    given = container.get("resources", {})
    named = {*given.get("requests", ()), *given.get("limits", ())}
    rest = {name: amounts for name, amounts in size.items() if name not in named}
    resources = {
        "requests": {name: request for name, (request, _) in rest.items()},
        "limits": {name: limit for name, (_, limit) in rest.items()},
    }
    bounds: Json = {"name": container["name"], "resources": resources}
    security = container.get("securityContext", {})
    if isinstance(security, dict) and not security.get("privileged"):
        capabilities = security.get("capabilities", {})
        # With raw sockets a job could answer for another's address.
        if isinstance(capabilities, dict) and not re.search("NET_RAW|ALL", str(capabilities)):
            drop = capabilities.get("drop", [])
            drop = [*drop, "NET_RAW"] if isinstance(drop, list) else drop  # the server names it
            bounds["securityContext"] = {"capabilities": {"drop": drop}}
    return bounds


def secret_files(boot_script: str, pool: PoolView) -> dict[str, bytes]:
    texts = {"boot.sh": boot_script}
    if pool.docker == "private":
        texts |= {"proxy": pool.network.proxy, "ca.pem": pool.network.ca_bundle}
    files = {name: text.encode() for name, text in texts.items() if text}
    if (size := sum(map(len, files.values()))) > MAX_SECRET_BYTES:
        raise Misconfigured(
            f"the boot data is {size} bytes, and a Secret holds at most {MAX_SECRET_BYTES}"
        )
    return files


def secret(owner: Json, files: Mapping[str, bytes]) -> Json:
    """Return the Secret for a pod. The pod owns it, so the cluster deletes both together."""
    name, uid, labels = (owner["metadata"][key] for key in ("name", "uid", "labels"))
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {key: value for key, value in labels.items() if key.startswith("hostler.")},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}],
        },
        "immutable": True,
        "data": {key: base64.b64encode(data).decode() for key, data in files.items()},
    }


def probe(machine: Json, labels: Mapping[str, str], lifetime: int) -> Json:
    """Return a pod that pulls a machine's images where the machine would, and does nothing else."""
    spec = machine["spec"]
    containers = [
        {key: each[key] for key in _OF_ITS_CONTAINERS if key in each}
        | {"command": ["/bin/sh", "-c", ":"]}
        for each in (*spec["containers"], *spec.get("initContainers", ()))
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "hostler-check-", "labels": dict(labels)},
        "spec": {key: spec[key] for key in _OF_A_PROBE if key in spec}
        | {
            "containers": containers,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": lifetime,
            "automountServiceAccountToken": False,
        },
    }


def _main_container(template: Json) -> Json:
    containers: list[Json] = template["spec"].get("containers") or [{"name": "machine"}]
    name = template["metadata"].get("annotations", {}).get(MAIN_CONTAINER, containers[0]["name"])
    if (main := next((each for each in containers if each["name"] == name), None)) is None:
        raise Misconfigured(f'the template has no container "{name}", which {MAIN_CONTAINER} names')
    for key in ("command", "args", "restartPolicy"):
        if key in main:
            raise Misconfigured(
                f'the template sets `{key}` of container "{name}", where hostler starts its guest;'
                " remove it, and use the pool's `setup` for work that comes first"
            )
    return main


def _size(name: str, config: KubernetesConfig) -> dict[str, str]:
    if name not in config.sizes:
        known = f"it has {', '.join(config.sizes)}" if config.sizes else "it has none"
        example = f'sizes."{name}" = {{ cpu = 2, memory = "4Gi" }}'
        raise Misconfigured(f'no size "{name}": {known}; give the provider {example}')
    return config.sizes[name]
