"""The checks of a config that need the cluster: permissions, admission and images."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from hostler.errors import AdapterError, Misconfigured, NoCapacity, Throttled
from hostler.providers.kubernetes import manifests, status
from hostler.providers.kubernetes.api import Api, Missing
from hostler.providers.kubernetes.template import Json

PERMISSIONS = (
    ("create", "pods"),
    ("get", "pods"),
    ("list", "pods"),
    ("watch", "pods"),
    ("delete", "pods"),
    ("get", "pods/log"),
    ("create", "secrets"),
)
FOR_CORDONS = ("list", "nodes")
PROBE_LABEL = "hostler.check"
PROBE_TIMEOUT = 15.0  # a registry refuses at once, so a pull that lasts this long was allowed
PROBE_LIFETIME = 120
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def permissions(api: Api, cordons: bool) -> None:
    wanted = (*PERMISSIONS, FOR_CORDONS) if cordons else PERMISSIONS
    lacking = [" ".join(each) for each in wanted if not await may(api, *each)]
    if lacking:
        raise Misconfigured(
            f"in namespace {api.namespace} the credentials may not {', '.join(lacking)};"
            " add that namespace to the Helm chart's `machines.namespaces`, or grant them yourself"
        )


async def admission(api: Api, pool: str, pod: Json) -> None:
    """Create a pool's pod and Secret as a dry run, so that the server validates them."""
    with suppress(NoCapacity, Throttled):  # a quota is looked at last, and may be full for now
        made = await api.create(f"make a pod for pool {pool}", "pods", pod, dryRun="All")
        secret = manifests.secret(made, {"boot.sh": b":"})
        await api.create(f"make a Secret for pool {pool}", "secrets", secret, dryRun="All")


async def images(api: Api, pods: Iterable[tuple[str, Json]]) -> None:
    """Start a probe pod for each distinct pod, since only a node can tell if an image exists."""
    await _remove_old_probes(api)
    probes: dict[str, tuple[str, Json]] = {}
    for pool, pod in pods:
        probe = manifests.probe(pod, {PROBE_LABEL: "image"}, PROBE_LIFETIME)
        probes.setdefault(repr(probe), (pool, probe))
    found = await asyncio.gather(*(_try(api, *each) for each in probes.values()))
    if any(found):
        raise Misconfigured("; ".join(filter(None, found)))


async def may(api: Api, verb: str, what: str) -> bool:
    """Return whether the credentials may use this verb on this resource."""
    resource, _, subresource = what.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": subresource}
    if resource != "nodes":
        asked["namespace"] = api.namespace
    body = {"spec": {"resourceAttributes": asked}}
    review = await api.create("ask for our permissions", _REVIEWS, body)
    return bool(review["status"]["allowed"])


async def _try(api: Api, pool: str, probe: Json) -> str:
    """Run one probe, and return why its image cannot be pulled, or ""."""
    try:
        pod = await api.create("try an image", "pods", probe)
    except AdapterError:
        return ""  # a quota or a policy that refuses the probe says nothing of the image
    path, deadline = f"pods/{pod['metadata']['name']}", time.monotonic() + PROBE_TIMEOUT
    try:
        while time.monotonic() < deadline:
            if problem := status.bad_image(pod):
                return f"pool {pool}: {problem}"
            if status.has_its_images(pod) or status.has_no_node(pod):
                break
            await asyncio.sleep(0.2)
            pod = await api.call("try an image", "GET", path)
    except Missing:
        pass
    finally:
        await _discard(api, pod)
    return ""


async def _remove_old_probes(api: Api) -> None:
    """Remove the probes of a check that was killed."""
    for pod in await api.items("list pods", "pods", labelSelector=f"{PROBE_LABEL}=image"):
        if status.seconds_since(pod["metadata"]["creationTimestamp"], time.time()) > PROBE_LIFETIME:
            await _discard(api, pod)


async def _discard(api: Api, pod: Json) -> None:
    with suppress(AdapterError):
        path = f"pods/{pod['metadata']['name']}"
        await api.call("remove a probe", "DELETE", path, gracePeriodSeconds=0)
