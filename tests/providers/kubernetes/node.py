"""Plays a kubelet: it runs the main container of each pod that the scheduler binds to it.

Containers are unprivileged and share the host's loopback. It knows one image. In place of the
Docker sidecar there is a socket that only tells a version.
"""

import asyncio
import base64
import secrets
import ssl
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from tests.services.engines import PATH
from tests.services.kubernetes import Refused
from tests.support import free_port

ROOM = {"cpu": "8", "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": "110"}


class Node:
    def __init__(self, namespace, engine, directory, shared):
        self.name = f"node-{secrets.token_hex(4)}"
        self.namespace = namespace
        self.engine = engine
        self.directory = directory
        self.shared = shared
        self.socket = engine.socket.with_name(self.name)  # where the path is short enough
        self.containers = {}  # by the pod's name and the container's
        self.leaving = False

    async def call(self, method, path, body=None):
        return await asyncio.to_thread(self.namespace.call, method, path, body)

    async def docker(self, method, path, body=None):
        return await asyncio.to_thread(self.engine.call, method, path, body)

    def patch(self, body):
        self.namespace.cluster.call("PATCH", f"/api/v1/nodes/{self.name}", body)

    def join(self, port):
        status = {
            "capacity": ROOM,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name}}
        self.namespace.cluster.apply(node | {"status": status})
        self.patch({"spec": {"taints": None}})  # a new node is tainted until it is ready

    async def serve_log(self, request):
        container = self.containers[request.match_info["pod"], request.match_info["container"]]
        query = f"stdout=1&stderr=1&tail={request.query.get('tailLines', 'all')}"
        text = await self.docker("GET", f"/containers/{container}/logs?{query}")
        return web.Response(text=str(text).replace("\r", ""))

    async def work(self):
        while not self.leaving:
            pods = await self.call("GET", f"pods?fieldSelector=spec.nodeName={self.name}")
            await asyncio.gather(*map(self._tend, pods["items"]))
            names = {pod["metadata"]["name"] for pod in pods["items"]}
            for key in [key for key in self.containers if key[0] not in names]:
                await self.remove(key)
            await asyncio.sleep(0.1)

    async def _tend(self, pod):
        name, main = pod["metadata"]["name"], pod["spec"]["containers"][0]
        key = name, main["name"]
        with suppress(Refused):  # the pod has gone, or its Secret has not come
            if "deletionTimestamp" in pod["metadata"]:
                await self.remove(key)
                await self.call("DELETE", f"pods/{name}?gracePeriodSeconds=0")
            elif pod["status"]["phase"] in ("Pending", "Running"):
                phase, state = await self._run(pod, main, key)
                known = pod["status"].get("containerStatuses", [{}])[0].get("state", {})
                if known.keys() != state.keys():
                    await self.call("PATCH", f"pods/{name}/status", status(main, phase, state))

    async def _run(self, pod, main, key):
        if main["image"] != self.engine.image:
            message = f'failed to pull and unpack image "{main["image"]}": not found'
            return "Pending", {"waiting": {"reason": "ErrImagePull", "message": message}}
        if key not in self.containers:
            await self._start(pod, main, key)
        state = (await self.docker("GET", f"/containers/{self.containers[key]}/json"))["State"]
        if state["Running"]:
            return "Running", {"running": {}}
        phase, reason = ("Failed", "Error") if state["ExitCode"] else ("Succeeded", "Completed")
        return phase, {"terminated": {"exitCode": state["ExitCode"], "reason": reason}}

    async def _start(self, pod, main, key):
        home = self.directory / pod["metadata"]["uid"]
        binds = [*self.engine.volumes, *(f"{path}:{path}" for path in self.shared)]
        volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
        for mount in main.get("volumeMounts", ()):
            await self._fill(home / mount["name"], volumes[mount["name"]])
            mode = "ro" if mount.get("readOnly") else "rw"
            binds.append(f"{home / mount['name']}:{mount['mountPath']}:{mode}")
        for sidecar in pod["spec"].get("initContainers", ()):
            hosts = [arg for arg in sidecar["args"] if arg.startswith("--host=unix://")]
            shared = [m["mountPath"] for m in sidecar["volumeMounts"] if m in main["volumeMounts"]]
            paths = (host.removeprefix("--host=unix://") for host in hosts)
            binds += [f"{self.socket}:{path}" for path in paths if path.startswith(tuple(shared))]
        security = pod["spec"].get("securityContext", {}) | main.get("securityContext", {})
        container = {
            "Image": main["image"],
            "Cmd": main["command"],
            "Env": [f"PATH={PATH}", *(f"{e['name']}={e['value']}" for e in main.get("env", ()))],
            "User": str(security.get("runAsUser", "")),
            "Tty": True,  # so that the log comes as plain text
            "HostConfig": {
                "NetworkMode": "host",
                "Binds": binds,
                "CapDrop": security.get("capabilities", {}).get("drop", []),
                "ReadonlyRootfs": security.get("readOnlyRootFilesystem", False),
            },
        }
        self.containers[key] = (await self.docker("POST", "/containers/create", container))["Id"]
        await self.docker("POST", f"/containers/{self.containers[key]}/start")

    async def _fill(self, directory, volume):
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o777)
        if source := volume.get("secret"):
            data = (await self.call("GET", f"secrets/{source['secretName']}"))["data"]
            for item in source["items"]:
                (directory / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
                (directory / item["path"]).chmod(source["defaultMode"])

    async def remove(self, key):
        if container := self.containers.pop(key, None):
            await self.docker("DELETE", f"/containers/{container}?force=1")


def status(container, phase, state):
    """The patch by which a kubelet reports a pod of one container."""
    running = "running" in state
    report = {"name": container["name"], "image": container["image"], "state": state}
    report |= {"ready": running, "restartCount": 0, "imageID": ""}
    ready = {"type": "Ready", "status": str(running)}
    return {"status": {"phase": phase, "containerStatuses": [report], "conditions": [ready]}}


async def tell_version(_):
    return web.json_response({"Version": "28.0.0"})


@asynccontextmanager
async def running_node(namespace, engine, directory, *shared):
    node, port, cluster = Node(namespace, engine, directory, shared), free_port(), namespace.cluster
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", node.serve_log)
    app.router.add_get("/{version}/version", tell_version)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.authority, cluster.authority.with_suffix(".key"))
    server = web.AppRunner(app, shutdown_timeout=0)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", port, ssl_context=tls).start()
    await web.UnixSite(server, node.socket).start()
    node.join(port)
    working = asyncio.create_task(node.work())
    try:
        yield node
    finally:
        # Cancelled, it would lose the id of a container that its thread goes on to create.
        node.leaving = True
        await asyncio.wait([working])
        cluster.call("DELETE", f"/api/v1/nodes/{node.name}")
        await asyncio.gather(*map(node.remove, list(node.containers)))
        await server.cleanup()
        working.result()
