"""The provider port on the Kubernetes API: a machine is a pod, and a Secret that the pod owns."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import Site
from hostler.errors import AdapterError, OutcomeUnknown, Unavailable
from hostler.providers import sizing
from hostler.providers.kubernetes import checks, manifests, sizes, status
from hostler.providers.kubernetes.api import Api, Exists, Expired, Missing
from hostler.providers.kubernetes.config import KubernetesConfig, PodOptions
from hostler.providers.kubernetes.template import Json
from hostler.providers.port import ConnectInfo, Created, MachineRequest, Provider, ProviderTraits

CONSOLE_LINES = 500
CONSOLE_BYTES = 64 * 1024
MIN_WATCH_TIME = 5.0  # a proxy may end each one at once


class Kubernetes(Provider[KubernetesConfig]):
    Config = KubernetesConfig
    PoolOptions = PodOptions

    def __init__(
        self, name: str, config: KubernetesConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config)
        self._owner_labels = {"hostler.installation": installation.name, "hostler.provider": name}
        self._selector = ",".join(f"{key}={value}" for key, value in self._owner_labels.items())
        self._cordoned: frozenset[str] = frozenset()

    @property
    def traits(self) -> ProviderTraits:
        # The server gives up a request after 60 s, and its reads never lag behind its writes.
        return ProviderTraits(
            horizon=90.0,
            reads_lag=False,
            list_interval=15.0,
            shape_keys=("cpu", "ram", "disk", "arch", "gpu", "image"),
            concurrency=self.config.concurrency,
            timeout=90.0,
            docker_modes=("private",),
            site=self.config.namespace or "",
        )

    def validate(self, request: MachineRequest) -> None:
        self._pod(request.id, request.pool)
        manifests.secret_files(request.boot_script, self._pool(request.pool))

    async def locate(self) -> Site:
        return self._api.site

    async def create(self, request: MachineRequest) -> Created:
        wanted = self._pod(request.id, request.pool, request.shape_image, sizing.to_make(request))
        files = manifests.secret_files(request.boot_script, self._pool(request.pool))
        # The pod comes first and waits for its Secret, so that no Secret is ever without an owner.
        pod = await self._api.create(f"make pod {request.id}", "pods", wanted)
        try:
            await self._make_secret(manifests.secret(pod, files))
        except OutcomeUnknown:
            raise
        except AdapterError as error:
            # Any other error promises that nothing was made.
            if not await self._undo(pod):
                raise OutcomeUnknown(str(error)) from error
            raise
        size = manifests.size_of(wanted, self.config, self._pool(request.pool))
        return Created(str(pod["metadata"]["uid"]), size)

    async def list(self) -> Sequence[Sighting]:
        pods = await self._api.items("list pods", "pods", labelSelector=self._selector)
        if self.config.follow_cordons is not False:
            with suppress(AdapterError):  # `check` names it, and the pods matter more
                nodes = await self._api.items(
                    "list nodes", "/api/v1/nodes", fieldSelector="spec.unschedulable=true"
                )
                self._cordoned = frozenset(node["metadata"]["name"] for node in nodes)
        return [self._sighting(pod) for pod in pods if self._is_ours(pod)]

    async def get(self, machine: MachineRef) -> Sighting | None:
        pod = await self._read(machine)
        return self._sighting(pod) if pod else None

    async def delete(self, machine: MachineRef) -> bool:
        if (pod := await self._read(machine)) is None:
            return True
        return await self._remove(pod, at_once=status.is_overdue(pod, time.time()))

    async def catalog(self, pool: str) -> Catalog:
        return sizes.catalog(manifests.size_of(self._pod("", pool), self.config, self._pool(pool)))

    async def connect_info(self, machine: MachineRef) -> ConnectInfo:
        return ConnectInfo("kubernetes", f"{self._api.namespace}/{machine.id}")

    async def console(self, machine: MachineRef) -> str:
        if (pod := await self._read(machine)) is None:
            return ""
        if container := status.console_container(pod):
            with suppress(Missing):
                return await self._api.tail(
                    f"read the log of pod {machine.id}",
                    f"pods/{machine.id}/log",
                    CONSOLE_BYTES,
                    container=container,
                    tailLines=CONSOLE_LINES,
                )
        return self._sighting(pod).detail

    async def watch(self, changed: Callable[[str], None]) -> None:
        version = ""
        while True:
            # Some clusters refuse a watch that does not go on from a list.
            version = version or await self._catch_up(changed)
            began = time.monotonic()
            try:
                version = await self._follow(version, changed)
            except Expired:
                version = ""
            await asyncio.sleep(began + MIN_WATCH_TIME - time.monotonic())

    async def check(self) -> None:
        await checks.permissions(self._api, bool(self.config.follow_cordons))
        pods = [
            (name, self._pod(f"{self.installation.prefix}-check", name, image))
            for name, pool in self.pools.items()
            for image in ("", *pool.shape_images)
        ]
        for pool, pod in pods:
            await checks.admission(self._api, pool, pod)
        await checks.images(self._api, pods)

    async def advice(self) -> Sequence[str]:
        said = []
        wants_cordons = self.config.follow_cordons is None
        if wants_cordons and not await checks.may(self._api, *checks.FOR_CORDONS):
            said.append(
                "the credentials may not list nodes, so idle machines hold up a node's drain; "
                "bind them to the Helm chart's roles, or set `follow_cordons = false`"
            )
        for name, pool in self.pools.items():
            spec = manifests.template_of(self.config, pool)["spec"]
            if "serviceAccountName" in spec and "automountServiceAccountToken" not in spec:
                said.append(
                    f"jobs of pool {name} get no token of their service account; say in the "
                    "template whether they should, with `automountServiceAccountToken: true` or "
                    "`false`"
                )
        return said

    async def close(self) -> None:
        await self._api.close()

    async def _catch_up(self, changed: Callable[[str], None]) -> str:
        """Report every pod that is ending, and return the resource version to watch from."""
        pods, version = await self._api.snapshot("list pods", "pods", labelSelector=self._selector)
        for pod in pods:
            if self._is_ours(pod) and self._is_ending(pod):
                changed(pod["metadata"]["name"])
        return version

    async def _follow(self, version: str, changed: Callable[[str], None]) -> str:
        """Watch until the server ends the watch, and return the version to continue from."""
        query = {"labelSelector": self._selector, "resourceVersion": version}
        async with aclosing(self._api.events("watch pods", "pods", **query)) as events:
            async for kind, pod in events:
                version = pod["metadata"]["resourceVersion"]
                if kind == "BOOKMARK" or not self._is_ours(pod):
                    continue
                if kind == "DELETED" or self._is_ending(pod):
                    changed(pod["metadata"]["name"])
        return version

    async def _make_secret(self, secret: Json) -> None:
        doing = f"make Secret {secret['metadata']['name']}"
        try:
            await self._api.create(doing, "secrets", secret)
        except Exists as error:  # not ours, so the pod must not boot from it
            raise Unavailable(str(error)) from error
        except OutcomeUnknown as unknown:
            # Its name makes this safe to repeat, and without it the pod would wait in vain.
            try:
                with suppress(Exists):
                    await self._api.create(doing, "secrets", secret)
            except AdapterError as error:
                raise unknown from error

    async def _undo(self, pod: Json) -> bool:
        with suppress(AdapterError):
            return await self._remove(pod, at_once=True)
        return False

    async def _remove(self, pod: Json, at_once: bool) -> bool:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        options["gracePeriodSeconds"] = 0 if at_once else status.OUR_GRACE_PERIOD
        try:
            left = await self._api.call(f"delete pod {name}", "DELETE", f"pods/{name}", options)
        except Missing:
            return True
        metadata = left["metadata"]
        return not (metadata.get("deletionGracePeriodSeconds") or metadata.get("finalizers"))

    async def _read(self, machine: MachineRef) -> Json | None:
        with suppress(Missing):
            pod = await self._api.call(f"read pod {machine.id}", "GET", f"pods/{machine.id}")
            return pod if self._is_ours(pod) else None
        return None

    def _is_ours(self, pod: Json) -> bool:
        """Return whether the pod is ours.

        A copy of one has our labels, but another name than theirs.
        """
        metadata = pod["metadata"]
        owner_labels = self._owner_labels | {status.MACHINE_LABEL: metadata["name"]}
        return owner_labels.items() <= dict(metadata.get("labels", {})).items()

    def _is_ending(self, pod: Json) -> bool:
        seen = self._sighting(pod)
        return seen.doomed or seen.power not in (Power.STARTING, Power.RUNNING)

    def _sighting(self, pod: Json) -> Sighting:
        return status.sighting(pod, time.time(), self.config.schedule_timeout, self._cordoned)

    def _pod(self, machine_id: str, pool: str, image: str = "", shape: Size | None = None) -> Json:
        labels = self._owner_labels | {status.MACHINE_LABEL: machine_id, "hostler.pool": pool}
        view = sizing.with_image(self._pool(pool), image)
        return manifests.pod(machine_id, labels, self.config, view, shape)

    def _pool(self, name: str) -> PoolView:
        return self.pools.get(name) or PoolView(name)
